//! The root disk: the base and the manifest's files as EROFS, then the hash tree.

use std::fs::{self, File};
use std::io::{self, Read};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use sealroom_formats::Sha256Digest;
use sealroom_formats::file::{Cause, FileError};
use sealroom_guest_boot::contract::VerityRoot;
use serde::Serialize;

use crate::cache::{self, Store};
use crate::debian::{self, Pins};
use crate::error::{AtPath, BuildError, invalid};
use crate::manifest::{self, Content, GuestPath, Manifest};
use crate::tree::{self, Tree};
use crate::{Progress, tool, verity};

const RECIPE: [&str; 2] = [include_str!("root.rs"), verity::RECIPE];

const MAX_FILE_BYTES: u64 = 4 << 30;

const EROFS_OPTIONS: [&str; 6] = [
    // The disk shrinks by almost half, and what a guest spends on LZ4 it saves on hashing.
    "-zlz4hc",
    // No owner, attribute, time or chance of the build machine's.
    "--all-root",
    "-x-1",
    // 2025-01-01, since zip files cannot hold a time before 1980.
    "-T1735689600",
    "-U00000000-0000-0000-0000-000000000000",
    "--quiet",
];

const DISK: &str = "root.img";
const VERITY: &str = "verity.json";

pub(crate) struct Root {
    pub(crate) disk: PathBuf,
    pub(crate) verity: VerityRoot,
}

/// One of the manifest's files, pinned by its digest.
#[derive(Serialize)]
pub(crate) struct AddedFile<'a> {
    path: &'a GuestPath,
    executable: bool,
    sha256: Sha256Digest,
    #[serde(skip)]
    origin: Origin<'a>,
}

enum Origin<'a> {
    Text(&'a str),
    File(PathBuf),
}

impl Root {
    pub(crate) fn obtain(
        store: &Store<'_>,
        pins: &Pins,
        files: &[AddedFile<'_>],
    ) -> Result<Self, BuildError> {
        let inputs = (RECIPE, debian::RECIPE, &pins.root, &pins.tools, files);
        let entry = store.entry("roots", &inputs, |entry| make(store, pins, files, entry))?;
        let (data_blocks, hash): (NonZeroU32, _) = cache::read_record(&entry.join(VERITY))?;
        Ok(Self { disk: entry.join(DISK), verity: VerityRoot { data_blocks, hash } })
    }
}

fn make(
    store: &Store<'_>,
    pins: &Pins,
    files: &[AddedFile<'_>],
    entry: &Path,
) -> Result<(), BuildError> {
    let base = debian::base_tree(store, &pins.root)?;
    let tools = debian::tool_tree(store, &pins.tools)?;
    store.report(Progress::WritingRoot);
    let tree = Tree::create(entry.join("tree")).at(entry)?;
    tree.add_tree(&base).at(tree.folder())?;
    for file in files {
        file.add_to(&tree)
            .map_err(|cause| BuildError::AddFile { path: file.path.as_str().to_owned(), cause })?;
    }

    let disk = entry.join(DISK);
    let mut mkfs = debian::command_from(&tools, "/usr/bin/mkfs.erofs")?;
    tool::run(
        mkfs.args(EROFS_OPTIONS).arg(&disk).arg(tree.folder()),
        "make the root's file system",
    )?;
    fs::remove_dir_all(tree.folder()).at(tree.folder())?;

    let file = File::options().read(true).write(true).open(&disk);
    let root = file.and_then(|mut file| verity::append_hash_tree(&mut file)).at(&disk)?;
    cache::write_record(&entry.join(VERITY), &(root.data_blocks, root.hash))
}

impl<'a> AddedFile<'a> {
    pub(crate) fn read_all(manifest: &'a Manifest) -> Result<Vec<Self>, BuildError> {
        let read = |(path, file): (_, &'a manifest::File)| {
            let (sha256, origin) = match &file.content {
                Content::Text(text) => (Sha256Digest::of(text.as_bytes()), Origin::Text(text)),
                Content::Source(source) => {
                    let source = manifest.folder.join(source);
                    (hash_source(&source)?, Origin::File(source))
                }
            };
            Ok(Self { path, executable: file.executable, sha256, origin })
        };
        manifest.document.files.iter().map(read).collect()
    }

    fn add_to(&self, tree: &Tree) -> io::Result<()> {
        let (folder, name) = tree::split(Path::new(self.path.as_str()))?;
        let path = tree.resolve(folder)?.join(name);
        // A link may lead to where the manifest's path could not.
        manifest::require_visible(&path).map_err(invalid)?;
        match &self.origin {
            Origin::Text(text) => tree.add_file(&path, text.as_bytes(), self.executable)?,
            Origin::File(source) => {
                tree.add_file(&path, File::open(source)?.take(MAX_FILE_BYTES), self.executable)?;
            }
        }
        // Otherwise the cache would keep this root under the digest of other content.
        if Sha256Digest::of_reader(File::open(tree.locate(&path)?)?)? != self.sha256 {
            return Err(invalid("its source changed during the build"));
        }
        debian::forget_bytecode(tree, &path)
    }
}

fn hash_source(source: &Path) -> Result<Sha256Digest, BuildError> {
    // Opening a pipe could wait for ever, and a device could have no end.
    let metadata = source.metadata().at(source)?;
    if !metadata.is_file() {
        return Err(invalid("expected a regular file")).at(source);
    }
    if metadata.len() > MAX_FILE_BYTES {
        return Err(FileError::new(source, Cause::TooLarge(MAX_FILE_BYTES)).into());
    }
    File::open(source).and_then(Sha256Digest::of_reader).at(source)
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    fn project(files: &str) -> (TempDir, Manifest, Tree) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("image.toml");
        fs::write(
            &path,
            format!("{}\n[files]\n{files}", include_str!("../../images/default.toml")),
        )
        .unwrap();
        fs::write(folder.path().join("app"), "one").unwrap();
        let tree = Tree::create(folder.path().join("tree")).unwrap();
        (folder, Manifest::read(&path).unwrap(), tree)
    }

    #[test]
    fn a_source_is_found_beside_the_manifest_and_must_not_change() {
        let (folder, manifest, tree) = project("'/opt/app' = { source = 'app' }");
        let before = AddedFile::read_all(&manifest).unwrap();
        before[0].add_to(&tree).unwrap();
        assert_eq!(fs::read(tree.locate("/opt/app").unwrap()).unwrap(), b"one");

        fs::write(folder.path().join("app"), "two").unwrap();
        assert!(before[0].add_to(&tree).unwrap_err().to_string().contains("changed"));
        let after = AddedFile::read_all(&manifest).unwrap();
        assert_ne!(serde_json::to_value(before).unwrap(), serde_json::to_value(after).unwrap());
    }

    #[test]
    fn a_source_must_be_a_regular_file_within_the_limit() {
        for (source, complaint) in
            [("absent", "No such file"), ("/dev/null", "regular file"), ("huge", "limit")]
        {
            let (folder, manifest, _) = project(&format!("'/a' = {{ source = '{source}' }}"));
            File::create(folder.path().join("huge")).unwrap().set_len(MAX_FILE_BYTES + 1).unwrap();
            let error = AddedFile::read_all(&manifest).err().unwrap().to_string();
            assert!(error.contains(source) && error.contains(complaint), "{error}");
        }
    }

    #[test]
    fn a_file_cannot_hide_under_a_mount_by_way_of_a_link() {
        let (_folder, manifest, tree) = project("'/var/tmp/a' = { text = '' }");
        tree.add_link("/var/tmp", "/tmp").unwrap();
        let error = AddedFile::read_all(&manifest).unwrap()[0].add_to(&tree).unwrap_err();
        assert!(error.to_string().contains("mounts over /tmp"));
    }

    #[test]
    fn a_replaced_python_module_loses_its_bytecode() {
        let (_folder, manifest, tree) = project("'/lib/os.py' = { text = '' }");
        for module in ["os", "ossl"] {
            tree.add_file(format!("/lib/__pycache__/{module}.cpython-311.pyc"), io::empty(), false)
                .unwrap();
        }
        AddedFile::read_all(&manifest).unwrap()[0].add_to(&tree).unwrap();
        let left: Vec<_> =
            tree.list("/lib/__pycache__").unwrap().into_iter().map(|it| it.0).collect();
        assert_eq!(left, [Path::new("/lib/__pycache__/ossl.cpython-311.pyc")]);
    }
}
