//! `sealroom image sign` and `verify`. An image's index is its `image.json`.

use std::fs::{self, File};
use std::process::Command;

use sealroom_identity::PrivateKey;
use sealroom_image::{FIXED_FILES, Image, Platform};
use sealroom_reference::Signed;
use serde_json::Value;

use crate::parts;
use crate::recipe::{Recipe, USUAL};
use crate::scene::Scene;

const SIGN: &str = "image sign a --key key --name app --version 1";
const VERIFY: &str = "image verify a --signer key.pub";

/// A scene with the signed image `a`.
fn signed() -> Scene {
    let scene = Scene::new();
    USUAL.build(&scene, "a");
    for command in ["image keygen --out key", SIGN, VERIFY] {
        scene.run(command).exits(0);
    }
    scene
}

fn edit_index(scene: &Scene, edit: impl FnOnce(&mut Value)) {
    let mut index = serde_json::from_slice(&fs::read(scene.path("a/image.json")).unwrap()).unwrap();
    edit(&mut index);
    scene.write("a/image.json", index.to_string());
}

/// Signs `a` trusting its index, as a careless or dishonest signer could.
fn sign_unchecked(scene: &Scene) {
    let image = Image::open(&scene.path("a")).unwrap();
    image.verify_files().unwrap();
    let key = PrivateKey::load(&scene.path("key")).unwrap();
    let old = fs::read(scene.path("a/reference.cose")).unwrap();
    let mut values =
        Signed::verify(&old, std::slice::from_ref(key.public())).unwrap().values().clone();
    values.image_id = image.id();
    values.files = image.files().map(|(name, _, digest)| (name.to_owned(), digest)).collect();
    for digest in &mut values.digests {
        digest.measurement = image.measure(digest.platform, digest.vcpus).unwrap();
    }
    scene.write("a/reference.cose", values.sign(&key).unwrap());
}

#[test]
fn pages_that_pin_other_files_are_refused_though_the_index_agrees() {
    for (platforms, complaint) in [
        (&[Platform::Snp][..], "snp-1.igvm: expected the kernel, initrd and root"),
        (&Platform::ALL, "initrd: expected the measured"),
    ] {
        let scene = signed();
        Recipe { init: "another", ..USUAL }.build(&scene, "b");
        let other: Value =
            serde_json::from_slice(&fs::read(scene.path("b/image.json")).unwrap()).unwrap();
        for (platform, vcpus) in platforms.iter().flat_map(|it| [(it, 1), (it, 2)]) {
            let name = platform.igvm_file(vcpus);
            fs::copy(scene.path("b").join(&name), scene.path("a").join(&name)).unwrap();
            let files = other["files"].as_array().unwrap();
            let file = files.iter().position(|file| file["name"] == name).unwrap();
            let variant = file - FIXED_FILES.len();
            edit_index(&scene, |index| {
                index["files"][file] = files[file].clone();
                index["variants"][variant] = other["variants"][variant].clone();
            });
        }
        scene.run(SIGN).exits(1).notes(complaint);
        sign_unchecked(&scene);
        scene.run(VERIFY).exits(3).notes(complaint);
    }
}

#[test]
fn a_changed_file_is_a_mismatch_and_an_unreadable_one_is_not() {
    let scene = signed();
    for name in ["image.json", "reference.cose", "snp-2.igvm"].into_iter().chain(FIXED_FILES) {
        let path = scene.path("a").join(name);
        let aside = scene.path("aside");
        fs::rename(&path, &aside).unwrap();
        scene.run(VERIFY).exits(2).notes(&format!("{name}: No such file"));
        assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
        scene.run(VERIFY).exits(2).notes(&format!("{name}: expected a regular file"));
        if name != "reference.cose" {
            scene.run(SIGN).exits(1).notes(&format!("{name}: expected a regular file"));
        }
        fs::rename(aside, path).unwrap();
    }
    parts::change(&scene.path("a/sbom.json"), |bytes| bytes.push(b' '));
    scene.run(VERIFY).exits(3).notes("sbom.json: expected");
}

#[test]
fn a_vast_file_is_not_hashed_even_if_the_index_gives_its_size() {
    for (name, status, complaint) in
        [("root.img", 3, "the measured size"), ("sbom.json", 2, "limit")]
    {
        let scene = signed();
        File::create(scene.path("a").join(name)).unwrap().set_len(1 << 40).unwrap();
        let file = FIXED_FILES.iter().position(|it| *it == name).unwrap();
        edit_index(&scene, |index| index["files"][file]["size"] = (1_u64 << 40).into());
        scene.run(VERIFY).exits(status).notes(complaint);
        scene.run(SIGN).exits(1).notes(complaint);
    }
}
