//! Assembling, opening and verifying an image's folder.

mod parts;

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use parts::change;
use sealroom_image::Platform::{Simulated, Snp};
use sealroom_image::{INDEX_FILE, Image, ImageError, Index, Parts, Platform, assemble};
use sealroom_util::Sha256Digest;
use serde_json::{Value, json};
use tempfile::TempDir;

/// Assembles the usual parts after `edit` has changed them.
fn build(edit: impl FnOnce(&mut Parts)) -> (TempDir, Result<Image, ImageError>) {
    let folder = TempDir::new().expect("a temporary folder");
    let mut parts = parts::write(folder.path());
    edit(&mut parts);
    let image = assemble(&parts, &folder.path().join("out"));
    (folder, image)
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, ImageError>, reason: &str) {
    let message = result.expect_err(reason).to_string();
    assert!(message.contains(reason), "{message:?} lacks {reason:?}");
}

#[test]
fn the_same_parts_give_the_same_image() {
    let (_a, first) = build(|_| {});
    let (_b, second) = build(|parts| {
        parts.vcpus = vec![1, 2, 2];
        parts.command_line = " root_hash=abc\r\n".to_owned();
    });
    let image = first.unwrap();
    assert_eq!(image.id(), second.unwrap().id());
    let index = fs::read(image.folder().join(INDEX_FILE)).unwrap();
    assert_eq!(image.id(), Sha256Digest::of(&index));
    assert_eq!(fs::read_dir(image.folder()).unwrap().count(), 10);
    assert_eq!(image.files().count(), 9);
    image.verify_files().unwrap();
}

#[test]
fn an_image_can_be_assembled_over_its_own_parts() {
    let (folder, elsewhere) = build(|_| {});
    let in_place = assemble(&parts::write(folder.path()), folder.path()).unwrap();
    assert_eq!(in_place.id(), elsewhere.unwrap().id());
}

#[test]
fn every_input_and_variant_has_its_own_digest() {
    let edits: [fn(&mut Parts); 6] = [
        |_| {},
        |parts| change(&parts.stub, |bytes| bytes[100] ^= 1),
        |parts| change(&parts.stub, |bytes| *bytes.last_mut().unwrap() ^= 1),
        |parts| change(&parts.kernel, |bytes| *bytes.last_mut().unwrap() ^= 1),
        |parts| change(&parts.initrd, |bytes| bytes[0] ^= 1),
        |parts| parts.command_line.push('d'),
    ];
    let mut digests = BTreeSet::new();
    for edit in edits {
        let (_folder, image) = build(edit);
        for platform in Platform::ALL {
            digests.extend(image.as_ref().unwrap().measurements(platform).unwrap());
        }
    }
    assert_eq!(digests.len(), edits.len() * 4);
}

#[test]
fn unusable_parts_are_named() {
    let refused = |edit: fn(&mut Parts), reason| assert_refused(build(edit).1, reason);
    refused(|p| p.vcpus.clear(), "vCPU counts");
    refused(|p| p.vcpus.push(0), "vCPU counts");
    refused(|p| p.vcpus.push(65), "vCPU counts");
    refused(|p| change(&p.stub, |bytes| bytes[7] ^= 1), "boot stub");
    refused(|p| change(&p.stub, |bytes| bytes.push(0)), "boot stub");
    refused(|p| change(&p.kernel, Vec::clear), "bzImage");
    refused(|p| change(&p.kernel, |b| b[0x202] = 0), "bzImage");
    refused(|p| change(&p.kernel, |b| b[0x206] = 0x0d), "found 0x020d");
    refused(|p| change(&p.kernel, |b| b[0x236] = 0), "64-bit");
    refused(|p| change(&p.kernel, |b| b[0x25b] = 2), "load address");
    refused(|p| change(&p.kernel, |b| b[0x263] = 0xff), "the limit");
    refused(|p| p.root.push("absent"), "absent");
    refused(|p| p.command_line.push('\0'), "printable");
    refused(|p| p.command_line = "x".repeat(2000), "at most 2047");
    refused(|p| p.command_line += " sealroom.platform=snp", "each variant");
}

#[test]
fn verifying_finds_a_changed_file_or_launch_digest() {
    let verify = |name: &str, edit: &dyn Fn(&mut Vec<u8>)| {
        let (_folder, image) = build(|_| {});
        let folder = image.unwrap().folder().to_owned();
        change(&folder.join(name), edit);
        Image::open(&folder).unwrap().verify_files()
    };
    for name in ["kernel", "initrd", "root.img", "snp-2.igvm"] {
        assert_refused(verify(name, &|bytes| bytes[9] ^= 1), "expected SHA-256");
        assert_refused(verify(name, &|bytes| bytes.push(0)), "bytes, found");
    }
    let lie = |bytes: &mut Vec<u8>| {
        let mut index: Value = serde_json::from_slice(bytes).unwrap();
        index["variants"][0]["measurement"] = json!("00".repeat(48));
        *bytes = index.to_string().into_bytes();
    };
    assert_refused(verify(INDEX_FILE, &lie), "launch digest");
}

#[test]
fn verifying_neither_hashes_a_file_of_another_size_nor_opens_a_pipe() {
    let (_folder, image) = build(|_| {});
    let image = image.unwrap();
    let root = image.folder().join("root.img");
    fs::File::create(&root).unwrap().set_len(1 << 40).unwrap();
    assert_refused(image.verify_files(), "found 1099511627776");
    fs::remove_file(&root).unwrap();
    assert!(Command::new("mkfifo").arg(root).status().unwrap().success());
    assert_refused(image.verify_files(), "expected a regular file");
}

#[test]
fn measuring_reads_the_igvm_file_and_minds_its_variant() {
    let (_a, image) = build(|_| {});
    let (_b, other) = build(|parts| parts.command_line.push('d'));
    let image = image.unwrap();
    let other = other.unwrap();
    let replace = |from: &str, to: &str| {
        fs::copy(other.folder().join(from), image.folder().join(to)).unwrap();
    };
    replace("snp-1.igvm", "snp-1.igvm");
    let digest = other.measure(Snp, 1).unwrap();
    assert_eq!(image.measure(Snp, 1).unwrap(), digest);
    replace("simulated-1.igvm", "snp-1.igvm");
    assert_refused(image.measure(Snp, 1), "found the simulated one");
    replace("snp-2.igvm", "snp-1.igvm");
    assert_refused(image.measure(Snp, 1), "found the snp one with 2");
    assert_refused(image.measure(Simulated, 3), "only with [1, 2]");
}

#[test]
fn an_index_lists_only_its_own_files() {
    let (_folder, image) = build(|_| {});
    let text = fs::read_to_string(image.unwrap().folder().join(INDEX_FILE)).unwrap();
    let clean = Index::parse(text.as_bytes()).unwrap();
    let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(Index::parse(saved.as_bytes()).unwrap(), clean);

    for (pointer, value, reason) in [
        ("/version", json!(2), "expected version 1, found 2"),
        ("/files/0/name", json!("../kernel"), "expected the files"),
        ("/files/1/name", json!("kernel"), "expected the files"),
        ("/files/2/size", json!(u64::MAX), "at most"),
        ("/files/2/sha256", json!("abc"), "hex digits"),
        ("/files/2", json!({ "mode": 1 }), "unknown field"),
        ("/variants", json!([]), "vCPU counts"),
        ("/variants/1/vcpus", json!(65), "vCPU counts"),
        ("/variants/1/vcpus", json!(1), "each variant once"),
        ("/variants/0/platform", json!("tdx"), "found \"tdx\""),
    ] {
        let mut index: Value = serde_json::from_str(&text).unwrap();
        *index.pointer_mut(pointer).unwrap() = value;
        assert_refused(Index::parse(index.to_string().as_bytes()), reason);
    }
    let padded = text + &" ".repeat(64 << 10);
    assert_refused(Index::parse(padded.as_bytes()), "limit");
}
