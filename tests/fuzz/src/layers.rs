//! Container images: layers under digests that fit them, and the documents that list them.

use std::fs;

use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use sealroom_util::Sha256Digest;
use serde_json::json;
use tar::EntryType::{self, Directory, Link, Regular, Symlink};

use crate::{Target, gzip, split_selector, with_selector};

const BLOCK: usize = 512;

fn tar(members: &[(EntryType, &str, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (kind, path, data) in members {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(*kind);
        header.set_mode(0o755);
        header.set_size(if *kind == Regular { data.len() as u64 } else { 0 });
        match kind {
            Link | Symlink => builder.append_link(&mut header, path, str::from_utf8(data).unwrap()),
            _ => builder.append_data(&mut header, path, *data),
        }
        .unwrap();
    }
    builder.into_inner().unwrap()
}

fn lower() -> Vec<u8> {
    tar(&[
        (Directory, "a", b""),
        (Regular, "a/b", b"lower"),
        (Symlink, "up", b"../.."),
        (Symlink, "top", b"/"),
    ])
}

/// What `docker save` would write, with `stored` above a valid layer.
fn saved(stored: &[u8], plain: &[u8]) -> Vec<u8> {
    let ids = [&lower(), plain].map(|layer| format!("sha256:{}", Sha256Digest::of(layer)));
    let config = json!({ "os": "linux", "architecture": "amd64", "config": { "Env": ["A=b"] }, "rootfs": { "type": "layers", "diff_ids": ids } });
    let manifest =
        json!([{ "Config": "config.json", "RepoTags": ["a:b"], "Layers": ["1.tar", "2.tar"] }]);
    tar(&[
        (Regular, "manifest.json", manifest.to_string().as_bytes()),
        (Regular, "config.json", config.to_string().as_bytes()),
        (Regular, "1.tar", &lower()),
        (Regular, "2.tar", stored),
    ])
}

/// Few mutations of a header would get past its checksum.
fn with_checksums_fixed(archive: &[u8]) -> Vec<u8> {
    let mut archive = archive.to_vec();
    for block in
        archive.as_chunks_mut::<BLOCK>().0.iter_mut().filter(|it| it[257..].starts_with(b"ustar"))
    {
        let mut header = tar::Header::from_byte_slice(block).clone();
        header.set_cksum();
        *block = *header.as_bytes();
    }
    archive
}

fn unpack(archive: &[u8]) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("archive");
    let entry = folder.path().join("entry");
    fs::write(&source, archive).and_then(|()| fs::create_dir(&entry)).unwrap();
    let is_unpacked = sealroom_image_build::unpack_container(&source, &entry).is_ok();
    assert!(fs::read_dir(&folder).unwrap().count() == 2 && fs::read(source).unwrap() == archive);
    assert!(fs::read_dir(entry).unwrap().count() <= 1 + 2 * usize::from(is_unpacked));
    is_unpacked
}

fn upper() -> Vec<u8> {
    let long = "long/".repeat(30);
    tar(&[
        (Link, "twin", b"a/b"),
        (Regular, "up/archive", b"upper"),
        (Regular, "a/.wh.c", b""),
        (Regular, "b/.wh..wh..opq", b""),
        (Directory, "etc", b""),
        (Regular, "etc/passwd", b"root:x:0:0::/:/bin/sh\n"),
        (Symlink, &long, b"top/a"),
    ])
}

pub(crate) const LAYERS: Target = Target {
    name: "layers",
    run: |input| match split_selector(input, 3) {
        (0, layer) => {
            let layer = with_checksums_fixed(layer);
            unpack(&saved(&layer, &layer))
        }
        (1, compressed) => unpack(&saved(compressed, &upper())),
        (_, archive) => unpack(&with_checksums_fixed(archive)),
    },
    seeds: || {
        let layer = upper();
        vec![
            with_selector(0, &layer),
            with_selector(1, gzip(&layer)),
            with_selector(1, compress_to_vec(&layer[..], CompressionLevel::Fastest)),
            with_selector(2, saved(&layer, &layer)),
        ]
    },
};
