//! Sealroom's own kernel.

use std::fs;

use sealroom_tests::{Run, built, repository};

use crate::project::Project;

/// A project with a copy of the kernel's recipe.
fn with_recipe() -> Project {
    let project = Project::new();
    assert!(
        project
            .command("cp")
            .arg("-r")
            .arg(repository("igvm/kernel"))
            .arg("recipe")
            .status()
            .unwrap()
            .success()
    );
    project
}

#[test]
fn a_kernel_that_its_record_does_not_describe_is_refused() {
    let project = with_recipe();
    project.image("kernel recipe --locked --out kernel").ok();
    let mut kernel = fs::read(project.path("kernel")).unwrap();
    assert!(kernel == fs::read(built("guest/kernel")).unwrap());
    kernel.push(0);
    fs::write(project.path("kernel"), kernel).unwrap();
    project.image("build app.toml --kernel kernel --out out").fails("of its record, found");
}

#[test]
fn what_would_fail_after_compiling_is_refused_before() {
    let project = with_recipe();
    // The cache has nothing for this recipe.
    project.edit("recipe/build.sh", |_| "exit 1".to_owned());
    project.image("kernel recipe --locked --out absent/kernel").fails("absent/kernel");
    project.image("kernel recipe --locked --out recipe").fails("is a directory");
    fs::create_dir(project.path("a b")).unwrap();
    let mut compile = project.command(built("sealroom"));
    compile.args("image kernel recipe --locked --out kernel".split(' '));
    Run::start(compile.env("TMPDIR", project.path("a b")), b"").finish().fails("set TMPDIR");
    fs::remove_file(project.path("recipe/config")).unwrap();
    project.image("kernel recipe --locked --out kernel").fails("recipe/config");
}

#[test]
#[ignore = "it unpacks Linux's source, so `make soak` runs it"]
fn an_option_that_does_not_take_effect_is_named() {
    let project = with_recipe();
    project.edit("recipe/config", |text| text + "CONFIG_SEV_GUESTS=y\n");
    project.image("kernel recipe --locked --out kernel").fails("CONFIG_SEV_GUESTS=y, found n");
}

#[test]
#[ignore = "it compiles Linux, so `make soak` runs it"]
fn the_kernel_compiles_to_the_same_bytes_in_another_folder() {
    let project = with_recipe();
    // A new file is a new input, so the cache has nothing.
    fs::write(project.path("recipe/note"), project.path("").display().to_string()).unwrap();
    let mut compile = project.command(built("sealroom"));
    let compiled =
        compile.args("image kernel recipe --locked --out kernel".split(' ')).output().unwrap();
    let messages = String::from_utf8_lossy(&compiled.stderr);
    assert!(compiled.status.success() && messages.contains("Compiling the kernel"), "{messages}");
    assert!(fs::read(project.path("kernel")).unwrap() == fs::read(built("guest/kernel")).unwrap());
}
