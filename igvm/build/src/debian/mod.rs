//! Debian's packages: choosing, fetching and unpacking them. None of their scripts is run.

mod apt;
mod base;
mod python;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use sealroom_formats::Sha256Digest;
use serde::{Deserialize, Serialize};

use self::apt::Apt;
pub(crate) use self::base::{RECIPE, base_tree, tool_tree};
pub(crate) use self::python::forget_bytecode;
use crate::cache::{self, Store};
use crate::error::{AtPath, BuildError};
use crate::manifest::{Base, Manifest, PackageName};
use crate::tree::Tree;
use crate::{Progress, tool};

/// Part of every root: the standard folders, and `/etc/os-release`.
const FOUNDATION: &str = "base-files";
/// Makes the root's file system.
const TOOLS: [&str; 1] = ["erofs-utils"];

const PINS_FILE: &str = "pins.json";
const PACKAGE_FILE: &str = "package.deb";

/// One exact package file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Package {
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) url: String,
    pub(crate) bytes: u64,
    pub(crate) sha256: Sha256Digest,
}

/// Every package that has a say in an image's bytes.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Pins {
    pub(crate) kernel: Package,
    pub(crate) root: Vec<Package>,
    /// Run during the build, so that the result does not depend on the machine's own versions.
    pub(crate) tools: Vec<Package>,
}

/// Chooses the manifest's packages. The choice stands for as long as the cache keeps it.
pub(crate) fn pin(store: &Store<'_>, manifest: &Manifest) -> Result<Pins, BuildError> {
    let Base::Debian { release, packages } = &manifest.document.base;
    let kernel = &manifest.document.kernel.package;
    let root: Vec<_> = packages.iter().map(PackageName::as_str).chain([FOUNDATION]).collect();
    let entry = store.entry("pins", &(release, kernel, &root, TOOLS), |entry| {
        store.report(Progress::Resolving);
        let lists = Apt::new()?.update(*release)?;
        let pins = Pins {
            kernel: lists.kernel(kernel)?,
            root: lists.with_dependencies(&root)?,
            tools: lists.with_dependencies(&TOOLS)?,
        };
        // Debian drops superseded files, so a choice is kept only once its files are here.
        for package in pins.root.iter().chain(&pins.tools).chain([&pins.kernel]) {
            package.fetch(store)?;
        }
        cache::write_record(&entry.join(PINS_FILE), &pins)
    })?;
    cache::read_record(&entry.join(PINS_FILE))
}

impl Package {
    /// The package's file, checked against the pinned digest.
    pub(crate) fn fetch(&self, store: &Store<'_>) -> Result<PathBuf, BuildError> {
        let entry = store.entry("packages", &self.sha256, |entry| {
            store.report(Progress::Downloading { package: &self.name, bytes: self.bytes });
            Apt::new()?.download(self, &entry.join(PACKAGE_FILE))
        })?;
        let path = entry.join(PACKAGE_FILE);
        let actual = File::open(&path).and_then(Sha256Digest::of_reader).at(&path)?;
        if actual != self.sha256 {
            return Err(BuildError::PackageDigest { path, expected: self.sha256, actual });
        }
        Ok(path)
    }
}

/// Adds the `wanted` files of the package at `archive` to `tree`.
pub(crate) fn unpack(
    archive: &Path,
    tree: &Tree,
    wanted: impl Fn(&Path) -> bool,
) -> Result<(), BuildError> {
    tool::stream(
        Command::new("dpkg-deb").arg("--fsys-tarfile").arg(archive),
        format_args!("unpack {}", archive.display()),
        |contents| tree.add_archive(std::io::BufReader::new(contents), wanted),
    )
}

/// Reads `file`, and undoes the compression that its name shows.
pub(crate) fn decompress(file: &Path) -> Result<Vec<u8>, BuildError> {
    let task = format_args!("decompress {}", file.display());
    tool::run(Command::new(apt::HELPER).arg("cat-file").arg(file), task)
}

/// A command for a `program` in `tree`, with the tree's own loader and libraries.
pub(crate) fn command_from(tree: &Tree, program: &str) -> Result<Command, BuildError> {
    let locate = |path| tree.locate(path).at(tree.folder());
    let mut command = Command::new(locate("/lib64/ld-linux-x86-64.so.2")?);
    command
        .current_dir(tree.folder())
        .env_clear()
        // Relative, since a colon in the folder's path would split the list.
        .args(["--inhibit-cache", "--library-path", "usr/lib/x86_64-linux-gnu"])
        .arg(locate(program)?);
    Ok(command)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::Cache;

    #[test]
    fn a_package_that_changed_in_the_cache_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::at(folder.path());
        let store = Store { cache: &cache, progress: &|_| {} };
        let package = Package {
            name: "a".into(),
            version: "1".into(),
            url: String::new(),
            bytes: 7,
            sha256: Sha256Digest::of(b"genuine"),
        };
        let put = |entry: &Path| fs::write(entry.join(PACKAGE_FILE), "genuine").at(entry);
        store.entry("packages", &package.sha256, put).unwrap();
        fs::write(package.fetch(&store).unwrap(), "changed").unwrap();
        assert!(matches!(
            package.fetch(&store),
            Err(BuildError::PackageDigest { actual, .. }) if actual == Sha256Digest::of(b"changed")
        ));
    }
}
