//! A base that another tool made: this machine's dash and its libraries, packed by umoci.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use sealroom_tests::{Run, Stack, eventually, repository};

fn run(stack: &Stack, program: &str, arguments: &[&str]) -> String {
    let mut command = Command::new(program);
    Run::start(command.args(arguments).current_dir(stack.folder()), b"").finish().ok()
}

/// Adds a layer with what `change` does to the root.
fn add_layer(stack: &Stack, bundle: &str, change: impl FnOnce(&Path)) {
    run(stack, "umoci", &["unpack", "--rootless", "--image", "layout:v1", bundle]);
    change(&stack.folder().join(bundle).join("rootfs"));
    run(stack, "umoci", &["repack", "--image", "layout:v1", bundle]);
}

fn make_layout(stack: &Stack) {
    run(stack, "umoci", &["init", "--layout", "layout"]);
    run(stack, "umoci", &["new", "--image", "layout:v1"]);
    add_layer(stack, "lower", |root| {
        let libraries = run(stack, "ldd", &["/bin/dash"]);
        let libraries = libraries.split_whitespace().filter_map(|word| word.strip_prefix('/'));
        for file in libraries.chain(["bin/dash"]) {
            fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
            fs::copy(Path::new("/").join(file), root.join(file)).unwrap();
        }
        symlink("dash", root.join("bin/sh")).unwrap();
        fs::hard_link(root.join("bin/dash"), root.join("bin/twin")).unwrap();
        fs::create_dir(root.join("data")).unwrap();
        fs::write(root.join("data/gone"), "lower\n").unwrap();
        fs::write(root.join("data/kept"), "lower\n").unwrap();
    });
    add_layer(stack, "upper", |root| {
        fs::remove_file(root.join("data/gone")).unwrap();
        fs::write(root.join("data/new"), "upper\n").unwrap();
    });
    let settings = ["--config.env=A=image", "--config.env=B=image", "--config.user=0"];
    run(stack, "umoci", &[&["config", "--image", "layout:v1"], &settings[..]].concat());
}

/// Builds from the base at `path`, and returns the image's folder.
fn build(stack: &Stack, name: &str, path: &str) -> String {
    let default = fs::read_to_string(repository("igvm/images/default.toml")).unwrap();
    let (without_base, _) = default.split_once("[base.debian]").unwrap();
    let text = format!(
        "entry = ['sh', '-c', 'echo $A $B >/tmp/entered']\n\
         environment.B = 'manifest'\n\
         {without_base}[base.oci]\npath = '{path}'\ntag = 'v1'\n"
    );
    let manifest = stack.path(&format!("{name}.toml"));
    let image = stack.path(name);
    fs::write(&manifest, text).unwrap();
    stack.run(&["image", "build", &manifest, "--out", &image]).ok();
    image
}

#[test]
fn an_image_from_umoci_boots_and_runs() {
    let stack = Stack::up();
    make_layout(&stack);
    let image = build(&stack, "image", "layout");
    stack.run(&["workload", "create", "work", "--image", &image]).ok();
    let id = stack.create("work").ok();

    assert_eq!(stack.sh(&id, "echo /data/* /data/.wh*").ok(), "/data/kept /data/new /data/.wh*");
    assert_eq!(stack.sh(&id, "twin -c 'read line </data/new; echo $line'").ok(), "upper");
    let user = "while read key id _; do [ $key != Uid: ] || echo $id; done </proc/self/status";
    assert_eq!(stack.sh(&id, user).ok(), "0");
    let entered = eventually("the entry command runs", || {
        Some(stack.sh(&id, "read line </tmp/entered; echo $line").ok()).filter(|it| !it.is_empty())
    });
    assert_eq!(entered, "image manifest");

    run(&stack, "tar", &["-czf", "layout.tar.gz", "-C", "layout", "."]);
    let from_archive = build(&stack, "again", "layout.tar.gz");
    let measure = |image| stack.run(&["image", "measure", image]).ok();
    assert_eq!(measure(&from_archive), measure(&image));
}
