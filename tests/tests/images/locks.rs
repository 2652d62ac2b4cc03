//! What a lock file pins, and what happens when the world moves on.

use std::fs;

use sealroom_formats::Sha256Digest;
use sealroom_tests::Run;

use crate::project::Project;

#[test]
fn locked_refuses_each_difference_and_writes_nothing() {
    for (from, to, part) in [
        ("\"bash\",", "\"bash\", \"bc\",", "packages"),
        ("cloud-amd64", "amd64", "packages"),
        ("[kernel]", "files.'/a'.text = ''\n[kernel]", "files"),
        ("[kernel]", "python.requirements = ['six']\n[kernel]", "Python requirements"),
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

#[test]
fn wheels_are_pinned_with_their_dependencies_and_stay_so() {
    let project = Project::new();
    let publish = |words: &[&str]| {
        Run::start(project.command("python3").args(["-c", MAKE_WHEEL]).args(words), b"")
            .finish()
            .ok()
    };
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
