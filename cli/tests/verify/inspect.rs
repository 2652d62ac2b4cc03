//! Showing and comparing reports.

use sealroom_fake_amd::{Guest, Model, Product};
use serde_json::json;

use crate::scene::{Scene, guest};

#[test]
fn inspect_decodes_each_field_and_says_that_nothing_was_verified() {
    let scene = Scene::new();
    scene
        .run("inspect changed.bin")
        .exits(0)
        .prints("Nothing here was verified")
        .prints("policy.debug");
    let shown = scene.run("inspect changed.bin --json").exits(0).json();
    assert_eq!(shown["verified"], false);
    for (field, value) in [
        ("/measurement", json!("ab".repeat(48))),
        ("/policy/smt", json!(true)),
        ("/policy/debug", json!(false)),
        ("/platform_info/alias_check", json!(true)),
        ("/launch_tcb/microcode", json!(250)),
        ("/cpuid", json!("19/11/1")),
        ("/committed_firmware", json!("1.58.1")),
    ] {
        assert_eq!(shown["claims"].pointer(field), Some(&value), "{field}");
    }
    scene.run("inspect vcek.der").exits(2).notes("found a certificate");
}

#[test]
fn inspect_finds_the_tcb_layout_of_a_version_2_report() {
    for product in [Product::Genoa, Product::Turin] {
        let scene = Scene::of(Model { product, ..Model::default() });
        scene.write("old.bin", scene.chip.sign_edited(&guest(), |report| report[0] = 2));
        let shown = scene.run("inspect old.bin --json").json();
        assert_eq!(shown["claims"]["product"], json!(null));
        assert_eq!(shown["claims"]["reported_tcb"]["snp"], 200);
    }
}

#[test]
fn diff_lists_exactly_the_fields_that_differ() {
    let scene = Scene::new();
    let mut padded = scene.chip.sign(&guest());
    scene.write("same.hex", hex::encode(padded));
    scene.run("diff report.bin same.hex").exits(0).prints("the same");

    padded[0x400] = 1;
    scene.write("padded.bin", padded);
    scene.write("debug.bin", scene.chip.sign(&Guest { policy: 0xb0000, ..guest() }));
    scene.run("diff report.bin debug.bin").exits(1).prints("policy.debug\n  - off\n  + on");
    for (other, expected) in [
        ("debug.bin", &["policy.bits", "policy.debug", "signature", "sha256"][..]),
        ("padded.bin", &["format_faults", "sha256"]),
    ] {
        let found = scene.run(&format!("diff report.bin {other} --json")).exits(1).json();
        let fields: Vec<_> =
            found["differences"].as_array().unwrap().iter().map(|each| &each["field"]).collect();
        assert_eq!(fields, expected);
    }
    scene.run("diff report.bin absent.bin").exits(2).notes("absent.bin");
}
