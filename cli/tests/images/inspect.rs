//! `sealroom image inspect`. A pin is the hash of a kernel, initrd or root that a measured page
//! holds.

use std::fs;

use sealroom_util::Sha256Digest;
use serde_json::json;
use sha2::{Digest, Sha384};

use crate::parts;
use crate::recipe::{Recipe, USUAL};
use crate::scene::Scene;

#[test]
fn the_pages_shown_are_all_that_the_digest_is_made_of() {
    let scene = Scene::new();
    USUAL.build(&scene, "a");
    let shown = scene.run("image inspect a --platform snp --vcpus 2 --json").exits(0).json();
    let pages = shown["pages"].as_array().unwrap();
    let mut digest = vec![0; 48];
    for page in pages {
        assert_ne!(page["role"], "unknown");
        let kinds = [("normal", 1), ("vmsa", 2), ("secrets", 5), ("cpuid", 6)];
        let (_, kind) = kinds.into_iter().find(|(name, _)| page["type"] == *name).unwrap();
        let address = u64::from_str_radix(&page["address"].as_str().unwrap()[2..], 16).unwrap();
        digest.extend(page["sha384"].as_str().map_or(vec![0; 48], |it| hex::decode(it).unwrap()));
        digest.extend([0x70, 0, kind, 0, 0, 0, 0, 0].into_iter().chain(address.to_le_bytes()));
        digest = Sha384::digest(digest).to_vec();
    }
    let measured = scene.run("image measure a --platform snp --vcpus 2 --json").exits(0).json();
    for report in [&shown, &measured] {
        assert_eq!(report["measurement"], hex::encode(&digest));
        assert_eq!(report["measured_bytes"], pages.len() * 4096);
    }
}

#[test]
fn the_pins_come_from_the_pages_and_not_from_the_files() {
    let scene = Scene::new();
    USUAL.build(&scene, "a");
    let inspect = || scene.run("image inspect a --json").exits(0);
    let before = inspect().json();
    for file in ["kernel", "initrd"] {
        let bytes = fs::read(scene.path("a").join(file)).unwrap();
        let pin = json!({ "size": bytes.len(), "sha384": hex::encode(Sha384::digest(&bytes)) });
        assert_eq!(before["pins"][file], pin);
    }
    let root_hash = before["pins"]["root"]["root_hash"].as_str().unwrap();
    assert!(before["command_line"].as_str().unwrap().ends_with(root_hash));
    assert_eq!(before["files_match"], true);
    scene.run("image inspect a").prints("boot plan: pins kernel, initrd").prints(root_hash);

    parts::change(&scene.path("a/kernel"), |bytes| bytes[9] ^= 1);
    let after = inspect().notes("kernel: expected the measured SHA-384").json();
    assert_eq!((&after["pins"], &after["files_match"]), (&before["pins"], &json!(false)));
    scene.run("image inspect a").prints("DO NOT ALL MATCH");
}

#[test]
fn files_are_listed_on_request() {
    let scene = Scene::new();
    USUAL.build(&scene, "a");
    let files = &scene.run("image inspect a --files --json").exits(0).json()["files"];
    assert_eq!(files["initrd"]["/init"]["sha256"], json!(Sha256Digest::of(b"an attester")));
    assert_eq!(files["root"]["/tool"]["sha256"], json!(Sha256Digest::of(b"a tool")));
    scene.run("image inspect a --files").prints("/sh  0777 0:0 time 0 link to tool");
    parts::change(&scene.path("a/root.img"), |bytes| bytes[9] ^= 1);
    scene.run("image inspect a --files").exits(2).notes("expected the measured root hash");
}

#[test]
fn what_is_no_sound_image_is_refused() {
    let scene = Scene::new();
    scene.run("image inspect absent").exits(2).notes("image.json: No such file");
    USUAL.build(&scene, "a");
    scene.run("image inspect a --vcpus 3").exits(2).notes("only with [1, 2]");

    Recipe { init: "another", ..USUAL }.build(&scene, "b");
    fs::copy(scene.path("b/snp-2.igvm"), scene.path("a/snp-2.igvm")).unwrap();
    scene.run("image inspect a").exits(2).notes("snp-2.igvm: expected the kernel, initrd and root");

    for change_parts in
        [(|parts| parts.command_line.clear()) as fn(&mut sealroom_image::Parts), |parts| {
            parts.command_line = format!("{0} {0}", parts.command_line)
        }]
    {
        Recipe { change_parts, ..USUAL }.build(&scene, "c");
        scene.run("image inspect c").exits(2).notes("expected one sealroom.root=");
    }
}
