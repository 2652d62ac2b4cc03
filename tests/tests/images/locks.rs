//! What a lock file pins, and what happens when the archives change.

use std::fs;

use sealroom_tests::{Run, built};
use sealroom_util::Sha256Digest;

use crate::project::Project;

#[test]
fn locked_refuses_each_difference_and_writes_nothing() {
    for (from, to, part) in [
        ("\"curl\",", "\"curl\", \"bc\",", "packages"),
        ("[base.", "kernel.package = 'linux-image-amd64'\n[base.", "packages"),
        ("[base.", "files.'/a'.text = ''\n[base.", "files"),
        ("[base.", "python.requirements = ['six']\n[base.", "Python requirements"),
    ] {
        let project = Project::new();
        let lock = project.read("app.lock");
        project.edit("app.toml", |text| text.replace(from, to));
        project.image("build app.toml --out out --locked").fails(&format!("the manifest's {part}"));
        assert!(project.read("app.lock") == lock && !project.path("out").exists());
    }
    let project = Project::new();
    fs::remove_file(project.path("app.lock")).unwrap();
    project.image("build app.toml --out out --locked").fails("app.lock is missing");
}

#[test]
fn a_lock_reads_as_people_save_it_and_its_faults_are_named() {
    let project = Project::new();
    project.edit("app.lock", |text| format!("\u{feff}{}", text.replace('\n', "\r\n")));
    assert_eq!(project.image("lock app.toml --json").json()["changed"], false);
    project.edit("app.lock", |text| text.replacen("\"debian/pool/", "\"other/pool/", 1));
    project.image("lock app.toml").fails("in Debian's pool");
    project.edit("app.lock", |text| text.replacen("version = 1", "version = 2", 1));
    project.image("lock app.toml").fails("expected lock version 1, found 2");
}

#[test]
fn a_vanished_package_is_named_and_a_snapshot_server_has_it() {
    let project = Project::new();
    // Unlike any that an earlier run left in the cache.
    let content = project.path("").display().to_string();
    project.edit("app.lock", |text| {
        let digest = Sha256Digest::of(content.as_bytes());
        let (before, after) = text.split_once("pinned_at = ").unwrap();
        format!(
            "{before}pinned_at = \"2025-02-03T04:05:06Z\"\n{}\n[[debian.tools]]\nname = 'gone'\n\
             version = '1'\npath = 'debian/pool/gone_1_all.deb'\nbytes = 1\nsha256 = '{digest}'\n",
            after.split_once('\n').unwrap().1
        )
    });
    project.image("build app.toml --out out").fails("Debian no longer has gone 1. Name a snapshot");
    // This mirror has no lists to pin from.
    let repinned =
        project.image("build app.toml --out out --repin-vanished").fails("package lists");
    assert!(repinned.contains("warning: Debian no longer has gone 1. Pinning anew"), "{repinned}");

    let offer = |content: &str| {
        let path = "/old/archive/debian/20250203T040506Z/pool/gone_1_all.deb";
        project.server.lock().unwrap().files.insert(path.to_owned(), content.into());
        project.image(&format!("lock app.toml --snapshot {}/old", project.url))
    };
    offer("something else").fails("cannot download gone 1");
    offer(&content).ok();
}

const MAKE_WHEEL: &str = r#"
import os, sys, zipfile
name, version, *needs = sys.argv[1:]
os.makedirs("wheels", exist_ok=True)
with zipfile.ZipFile(f"wheels/{name}-{version}-py3-none-any.whl", "w") as wheel:
    info = f"{name}-{version}.dist-info"
    head = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    wheel.writestr(f"{info}/METADATA", head + "".join(f"Requires-Dist: {it}\n" for it in needs))
    wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
    wheel.writestr(f"{name}.py", f"FOLDER = {os.getcwd()!r}")
"#;

/// A source package whose build, which needs no other package, leaves the file `ran`.
const MAKE_SOURCE: &str = r#"
import pathlib, shutil
source = pathlib.Path("leaf-1")
source.mkdir()
(source / "pyproject.toml").write_text(
    "[build-system]\nrequires = []\nbuild-backend = 'setup'\nbackend-path = ['.']\n")
(source / "setup.py").write_text(f"open({str(pathlib.Path('ran').absolute())!r}, 'w')")
shutil.make_archive("leaf-1", "gztar", ".", "leaf-1")
print(pathlib.Path.cwd().as_uri())
"#;

fn python(project: &Project, script: &str, words: &[&str]) -> String {
    Run::start(project.command("python3").args(["-c", script]).args(words), b"").finish().ok()
}

#[test]
fn a_wheel_cannot_have_pip_build_or_fetch_from_an_address() {
    let project = Project::new();
    let folder = python(&project, MAKE_SOURCE, &[]);
    python(&project, MAKE_WHEEL, &["leaf", "1"]);
    project.edit("app.toml", |text| text + "[python]\nrequirements = ['top']\n");
    for address in [
        format!("{folder}/leaf-1.tar.gz"),
        format!("{folder}/leaf-1"),
        format!("{}/leaf-1-py3-none-any.whl", project.url),
    ] {
        python(&project, MAKE_WHEEL, &["top", "1", &format!("leaf @ {address}")]);
        let outcome = project.image("lock app.toml");
        assert!(!project.path("ran").exists(), "{address} was built");
        outcome.fails("found an address for leaf");
    }
    assert_eq!(project.server.lock().unwrap().requests, [""; 0]);

    // An address that only an unused extra needs does no harm.
    let unused = format!("leaf @ {folder}/leaf-1.tar.gz ; extra == 'more'");
    python(&project, MAKE_WHEEL, &["top", "1", &unused]);
    project.image("lock app.toml").ok();
}

#[test]
fn a_pip_that_cannot_be_guarded_is_not_run() {
    let project = Project::new();
    fs::create_dir_all(project.path("other/pip")).unwrap();
    fs::write(project.path("other/pip/__init__.py"), "").unwrap();
    fs::write(project.path("other/pip/__main__.py"), "print('{\"install\": []}')").unwrap();
    project.edit("app.toml", |text| text + "[python]\nrequirements = ['top']\n");
    let mut lock = project.command(built("sealroom"));
    lock.args(["image", "lock", "app.toml"]).env("PYTHONPATH", project.path("other"));
    Run::start(&mut lock, b"").finish().fails("pip._internal");
}

#[test]
fn a_source_folder_may_hold_the_lock_and_the_image() {
    let project = Project::new();
    project.edit("app.toml", |text| text + "[files.'/app']\nsource = '.'\n");
    let id = |flags| project.image(&format!("build app.toml --json {flags}")).json()["id"].clone();
    let first = id("--out built/image");
    assert_eq!(project.image("lock app.toml --json").json()["changed"], false);
    assert_eq!(id("--out built/image --locked"), first);
}

#[test]
fn wheels_are_pinned_with_their_dependencies_and_stay_so() {
    let project = Project::new();
    let publish = |words: &[&str]| python(&project, MAKE_WHEEL, words);
    publish(&["top", "1", "leaf", "absent; python_version < '3.11'"]);
    publish(&["leaf", "1"]);
    project.edit("app.toml", |text| text + "[python]\nrequirements_file = 'needs.txt'\n");
    fs::write(project.path("needs.txt"), "missing").unwrap();
    project.image("lock app.toml").fails("No matching distribution found for missing");
    fs::write(project.path("needs.txt"), "\u{feff}Top # ours\r\n").unwrap();
    project.image("lock app.toml").ok();
    let lock = project.read("app.lock");
    assert!(lock.contains("leaf-1-py3") && !lock.contains("file://"));

    publish(&["leaf", "2"]);
    publish(&["leaf", "1", "changed"]);
    project.image("build app.toml --out out").fails("cannot download leaf 1");
    fs::remove_file(project.path("wheels/leaf-1-py3-none-any.whl")).unwrap();
    project.image("build app.toml --out out").fails("cannot download leaf 1");
    assert_eq!(project.read("app.lock"), lock);
}
