//! `sealroom image diff`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use sealroom_image::Parts;
use serde_json::{Value, json};

use crate::parts;
use crate::recipe::{Recipe, USUAL, seal};
use crate::scene::{Run, Scene};

/// Compares the usual image with `other`. Returns the JSON output, and the run that printed text.
fn diff(other: Recipe) -> (Value, Run) {
    let scene = Scene::new();
    USUAL.build(&scene, "a");
    other.build(&scene, "b");
    (scene.run("image diff a b --json").exits(1).json(), scene.run("image diff a b").exits(1))
}

fn with_parts(change_parts: fn(&mut Parts)) -> (Value, Run) {
    diff(Recipe { change_parts, ..USUAL })
}

fn column(list: &Value, key: &str) -> Vec<Value> {
    list.as_array().unwrap().iter().map(|item| item[key].clone()).collect()
}

fn parts_that_differ(report: &Value) -> Vec<&str> {
    ["kernel", "initrd", "root"].into_iter().filter(|part| !report[part].is_null()).collect()
}

#[test]
fn what_is_not_measured_makes_no_difference() {
    let scene = Scene::new();
    USUAL.build(&scene, "a");
    Recipe { change_parts: |parts| parts.sbom = b"[]".into(), ..USUAL }.build(&scene, "b");
    scene.run("image diff a b").exits(0).prints("the same launch digests");
    assert_eq!(scene.run("image diff a b --json").json()["same"], true);
}

#[test]
fn a_changed_root_is_traced_to_its_files() {
    let change_tree = |tree: &Path| {
        parts::change(&tree.join("etc/motd"), |text| text[9000] = b'j');
        fs::remove_file(tree.join("etc/hosts")).unwrap();
        fs::write(tree.join("new\x1b[2J"), "").unwrap();
        fs::remove_file(tree.join("sh")).unwrap();
        symlink("\x1b[2J", tree.join("sh")).unwrap();
        fs::set_permissions(tree.join("tool"), PermissionsExt::from_mode(0o4755)).unwrap();
    };
    let (report, text) = diff(Recipe { change_tree, ..USUAL });
    assert_eq!(parts_that_differ(&report), ["root"]);
    assert_eq!(column(&report["pages"], "role"), ["command line"]);
    assert_eq!(report["command_line"], json!([]));
    let files = &report["root"]["files"];
    assert_eq!(column(files, "path"), ["/etc/hosts", "/etc/motd", "/new\x1b[2J", "/sh", "/tool"]);
    assert_eq!(column(files, "change"), ["removed", "changed", "added", "changed", "changed"]);
    assert!(!text.prints("changed /etc/motd").prints("+ 4755 0:0").stdout.contains('\x1b'));
}

#[test]
fn a_changed_initrd_is_traced_to_its_file() {
    let (report, text) = diff(Recipe { init: "an imposter", ..USUAL });
    assert_eq!(parts_that_differ(&report), ["initrd"]);
    assert_eq!(column(&report["pages"], "role"), ["boot plan"]);
    text.prints("changed /init");
}

#[test]
fn a_changed_kernel_stub_or_command_line_is_named() {
    let (report, text) = with_parts(|it| parts::change(&it.kernel, |bytes| bytes[9000] ^= 1));
    assert_eq!(parts_that_differ(&report), ["kernel"]);
    text.prints("The kernel differs");

    let (report, text) = with_parts(|it| parts::change(&it.stub, |bytes| bytes[5000] ^= 1));
    assert_eq!(column(&report["pages"], "address"), ["0x104000"]);
    text.prints("boot stub");

    let (report, text) = with_parts(|it| it.command_line.push_str(" init=/bin/sh"));
    assert!(parts_that_differ(&report).is_empty());
    text.prints("The command line differs in snp-1, snp-2").prints("=snp init=/bin/sh");
}

#[test]
fn other_vcpu_counts_are_a_difference() {
    let (report, text) = with_parts(|parts| parts.vcpus = vec![1, 4]);
    assert_eq!(report["pages"], json!([]));
    (text.prints("snp-1 is the same").prints("snp-2 is only in the first"))
        .prints("snp-4 is only in the second");
}

#[test]
fn a_difference_that_no_file_explains_says_so() {
    diff(Recipe { mkfs_option: "-Enoinline_data", ..USUAL }).1.prints("stored in another way");
    let (report, text) = with_parts(|parts| {
        fs::write(&parts.initrd, "compressed").unwrap();
        fs::write(&parts.root, [7; 8192]).unwrap();
        seal(parts);
    });
    assert!(report["root"]["unlisted"].as_str().unwrap().contains("not a readable EROFS"));
    text.prints("cannot be listed in the second image: not a plain cpio archive");
}

#[test]
fn a_folder_whose_files_are_not_the_measured_ones_is_an_error() {
    let scene = Scene::new();
    USUAL.build(&scene, "a");
    let flip_first: fn(&mut Vec<u8>) = |bytes| bytes[0] ^= 1;
    for (file, damage, complaint) in [
        ("kernel", flip_first, "the measured SHA-384"),
        ("initrd", flip_first, "the measured SHA-384"),
        ("initrd", |bytes| bytes.push(0), "the measured size"),
        ("root.img", flip_first, "the measured root hash"),
        ("root.img", |bytes| *bytes.last_mut().unwrap() ^= 1, "its data's hash tree"),
        ("root.img", |bytes| bytes.truncate(4096), "the measured size"),
    ] {
        USUAL.build(&scene, "b");
        parts::change(&scene.path("b").join(file), damage);
        for order in ["a b", "b a"] {
            let run = scene.run(&format!("image diff {order}")).exits(2);
            run.notes(&format!("b/{file}: expected {complaint}"));
        }
    }
}

#[test]
fn a_pipe_or_an_endless_root_is_refused_at_once() {
    let scene = Scene::new();
    for file in ["image.json", "snp-1.igvm", "kernel", "root.img"] {
        USUAL.build(&scene, "a");
        let path = scene.path("a").join(file);
        fs::remove_file(&path).unwrap();
        assert!(Command::new("mkfifo").arg(path).status().unwrap().success());
        scene.run("image diff a a").exits(2).notes("expected a regular file");
    }
    let change_parts = |parts: &mut Parts| {
        parts.command_line = format!("sealroom.root=4000000000:{}", "0".repeat(64));
    };
    Recipe { change_parts, ..USUAL }.build(&scene, "a");
    scene.run("image diff a a").exits(2).notes("root.img: larger than the limit");
}
