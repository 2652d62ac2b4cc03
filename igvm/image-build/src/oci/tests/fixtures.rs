//! Makes images, sound or not, and unpacks them.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use ruzstd::encoding::CompressionLevel;
use sealroom_util::Sha256Digest;
use serde_json::{Value, json};
pub(super) use tar::EntryType::{self, Directory, Link, Regular, Symlink};
use tempfile::TempDir;

use crate::oci::limits::Limits;
use crate::oci::{Source, TREE, fill, pin};
use crate::tree::Tree;

pub(super) const INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub(super) const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub(super) const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
pub(super) const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";

/// A kind, a path, and the content or target.
pub(super) type Entry<'a> = (EntryType, &'a str, &'a str);

/// Names go in unchecked, and long ones in GNU's way.
pub(super) fn append(tar: &mut Vec<u8>, kind: EntryType, path: &str, data: &[u8]) {
    let is_link = matches!(kind, Link | Symlink);
    let (content, target) = if is_link { (&[][..], data) } else { (data, &[][..]) };
    let mut header = tar::Header::new_gnu();
    let old = header.as_old_mut();
    for (field, text, long) in [
        (&mut old.name, path.as_bytes(), EntryType::GNULongName),
        (&mut old.linkname, target, EntryType::GNULongLink),
    ] {
        match field.get_mut(..text.len()) {
            Some(field) => field.copy_from_slice(text),
            None => append(tar, long, "././@LongLink", text),
        }
    }
    header.set_entry_type(kind);
    header.set_mode(if content.starts_with(b"#!") { 0o4700 } else { 0o600 });
    header.set_size(content.len() as u64);
    header.set_cksum();
    tar.extend(header.as_bytes().iter().chain(content));
    tar.resize(tar.len().next_multiple_of(512), 0);
}

pub(super) fn tar(entries: &[Entry<'_>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for &(kind, path, text) in entries {
        append(&mut bytes, kind, path, text.as_bytes());
    }
    bytes
}

pub(super) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub(super) fn zstd(bytes: &[u8]) -> Vec<u8> {
    ruzstd::encoding::compress_to_vec(bytes, CompressionLevel::Fastest)
}

pub(super) fn config(layers: &[Vec<u8>]) -> Value {
    let ids: Vec<_> = layers.iter().map(|it| format!("sha256:{}", Sha256Digest::of(it))).collect();
    json!({"os": "linux", "architecture": "amd64", "rootfs": {"type": "layers", "diff_ids": ids}})
}

/// A test's folder, with a layout in it.
pub(super) struct Layout(pub(super) TempDir);

impl Layout {
    pub(super) fn empty() -> Self {
        let layout = Self(tempfile::tempdir().unwrap());
        layout.write("oci-layout", br#"{"imageLayoutVersion": "1.0.0"}"#);
        layout
    }

    pub(super) fn of(layers: &[Vec<u8>]) -> Self {
        Self::with(&config(layers), layers)
    }

    pub(super) fn with(config: &Value, stored: &[Vec<u8>]) -> Self {
        let layout = Self::empty();
        layout.list(&[layout.manifest(config, stored)]);
        layout
    }

    pub(super) fn folder(&self) -> PathBuf {
        self.0.path().join("layout")
    }

    pub(super) fn write(&self, name: &str, bytes: &[u8]) {
        let path = self.folder().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    pub(super) fn blob(&self, media_type: &str, bytes: &[u8]) -> Value {
        let digest = Sha256Digest::of(bytes);
        self.write(&format!("blobs/sha256/{digest}"), bytes);
        json!({"mediaType": media_type, "digest": format!("sha256:{digest}"), "size": bytes.len()})
    }

    pub(super) fn document(&self, media_type: &str, document: &Value) -> Value {
        self.blob(media_type, document.to_string().as_bytes())
    }

    pub(super) fn manifest(&self, config: &Value, stored: &[Vec<u8>]) -> Value {
        let layers: Vec<_> = stored.iter().map(|it| self.blob(LAYER, it)).collect();
        self.document(MANIFEST, &json!({"config": self.document(CONFIG, config), "layers": layers}))
    }

    pub(super) fn list(&self, manifests: &[Value]) {
        self.write("index.json", json!({"manifests": manifests}).to_string().as_bytes());
    }

    /// Puts `bytes` in a file beside the layout.
    pub(super) fn beside(&self, bytes: &[u8]) -> PathBuf {
        let path = self.0.path().join("archive");
        fs::write(&path, bytes).unwrap();
        path
    }

    pub(super) fn packed(&self) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        builder.append_dir_all(".", self.folder()).unwrap();
        builder.into_inner().unwrap()
    }

    pub(super) fn unpack(&self) -> Result<Vec<String>, String> {
        unpack_from(&self.folder(), None, &Limits::PRODUCTION)
    }
}

/// What the image adds to an empty one.
pub(super) fn unpack_from(
    path: &Path,
    tag: Option<&str>,
    limits: &Limits,
) -> Result<Vec<String>, String> {
    let source = Source { path: path.to_owned(), tag };
    let entry = tempfile::tempdir().unwrap();
    pin(&source)
        .and_then(|pinned| fill(entry.path(), &source, &pinned, limits))
        .map_err(|error| error.to_string())?;
    let tree = Tree::open(entry.path().join(TREE));
    let is_ours = |path: &Path| {
        let mut ours =
            ["/.cargo", "/etc", "/var"].iter().chain(&sealroom_guest_contract::MOUNT_POINTS);
        ours.any(|folder| path.starts_with(folder))
    };
    let members = tree.list("/").unwrap().into_iter().filter(|(path, _)| !is_ours(path));
    let line = |(path, kind): (PathBuf, fs::FileType)| {
        let place = tree.locate_unfollowed(&path).unwrap();
        let path = path.display();
        if kind.is_dir() {
            format!("{path}/")
        } else if kind.is_symlink() {
            format!("{path} -> {}", fs::read_link(place).unwrap().display())
        } else {
            format!("{path} = {}", fs::read_to_string(place).unwrap())
        }
    };
    Ok(members.map(line).collect())
}

/// Unpacks an image of these layers, lowest first.
pub(super) fn stack(layers: &[&[Entry<'_>]]) -> Result<Vec<String>, String> {
    Layout::of(&layers.iter().map(|entries| tar(entries)).collect::<Vec<_>>()).unpack()
}

#[track_caller]
pub(super) fn assert_refused(result: Result<Vec<String>, String>, complaint: &str) {
    let error = result.unwrap_err();
    assert!(error.contains(complaint), "expected {complaint:?} in: {error}");
}

/// A GNU sparse file: a hole of `hole` bytes, then `end`.
pub(super) fn sparse(hole: u64) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.set_path("sparse").unwrap();
    header.set_entry_type(EntryType::GNUSparse);
    header.set_mode(0o644);
    header.set_size(3);
    let gnu = header.as_gnu_mut().unwrap();
    gnu.set_real_size(hole + 3);
    gnu.sparse[0].set_offset(hole);
    gnu.sparse[0].set_length(3);
    header.set_cksum();
    [header.as_bytes(), &b"end"[..]].concat()
}
