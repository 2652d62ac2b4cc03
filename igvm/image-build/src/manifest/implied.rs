//! The manifest that a Dockerfile, an archive or a registry reference implies.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use sealroom_util::file::FileError;

use super::{Base, Document, Manifest, Python, VcpuCounts, Version};
use crate::container::{BuildOptions, Container, Reference, looks_like_dockerfile};
use crate::error::invalid;
use crate::oci;
use crate::tree::{self, unless_absent};

const DOCKERFILES: [&str; 2] = ["Containerfile", "Dockerfile"];
/// Enough to get past a licence at the top of a Dockerfile.
const SNIFFED_BYTES: u64 = 64 << 10;

impl Manifest {
    /// The manifest of `source`: a manifest, a Dockerfile or its folder, a container image's archive or
    /// layout, or a registry reference.
    pub fn of(source: &Path) -> Result<Self, FileError> {
        match Self::implied_by(source).map_err(|cause| FileError::new(source, cause))? {
            Some(manifest) => Ok(manifest),
            None => Self::read(source),
        }
    }

    fn implied_by(source: &Path) -> io::Result<Option<Self>> {
        let Some(found) = unless_absent(source.metadata())? else {
            return Self::of_reference(&source.to_string_lossy()).map(Some);
        };
        let saved = |path| Container::Saved { path, tag: None };
        let dockerfile = |path| Container::Dockerfile(path, BuildOptions::default());
        if found.is_dir() {
            if let Some(file) = DOCKERFILES.iter().map(|it| source.join(it)).find(|it| it.is_file())
            {
                return Self::of_file(file, dockerfile).map(Some);
            }
            if ["oci-layout", "manifest.json"].iter().any(|it| source.join(it).is_file()) {
                return Self::of_file(source.canonicalize()?, saved).map(Some);
            }
            return Err(invalid("this folder holds no image, Dockerfile or OCI layout"));
        }
        if !found.is_file() || source.extension().is_some_and(|it| it.eq_ignore_ascii_case("toml"))
        {
            return Ok(None);
        }
        let mut start = Vec::new();
        File::open(source)?.take(SNIFFED_BYTES).read_to_end(&mut start)?;
        let name = source.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        if oci::looks_like_archive(&start) {
            Self::of_file(source.to_owned(), saved).map(Some)
        } else if looks_like_dockerfile(&start)
            || DOCKERFILES.iter().any(|it| name.contains(&it.to_ascii_lowercase()))
        {
            Self::of_file(source.to_owned(), dockerfile).map(Some)
        } else {
            Ok(None)
        }
    }

    fn of_file(path: PathBuf, container: impl FnOnce(PathBuf) -> Container) -> io::Result<Self> {
        let (_, name) = tree::split(&path)?;
        Ok(Self::implied(path.with_added_extension("lock"), path, container(name.into())))
    }

    /// A bare word or path is never looked up: a mistyped folder would fetch a stranger's image.
    fn of_reference(text: &str) -> io::Result<Self> {
        let has_version = text.rsplit('/').next().is_some_and(|last| last.contains(':'));
        if !has_version && !text.starts_with("docker://") {
            return Err(io::Error::new(
                io::ErrorKind::NotFound,
                "No such file or directory. An image in a registry needs its tag, as in node:22-slim",
            ));
        }
        let reference: Reference = text.parse().map_err(invalid)?;
        let name =
            reference.to_string().replace("docker.io/library/", "").replace(['/', ':', '@'], "_");
        let lock = PathBuf::from(name + ".lock");
        Ok(Self::implied(lock.clone(), lock, Container::Registry(reference)))
    }

    fn implied(lock: PathBuf, path: PathBuf, container: Container) -> Self {
        let document = Document {
            version: Version,
            vcpus: VcpuCounts::default(),
            entry: None,
            user: None,
            directory: None,
            environment: BTreeMap::new(),
            kernel: None,
            base: Base::Oci(container),
            python: Python::default(),
            files: BTreeMap::new(),
        };
        Self { path, lock, is_implied: true, document, requirements: BTreeSet::new() }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn each_kind_of_source_is_told_apart_and_has_its_lock() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().canonicalize().unwrap().join(name);
        let default = include_str!("../../../images/default.toml").as_bytes();
        for (name, content) in [
            ("app/Dockerfile", &b""[..]),
            ("layout/oci-layout", b""),
            ("empty/file", b""),
            ("recipe", b"# A note\nfrom node"),
            ("app.tgz", b"\x1f\x8b"),
            ("app.bin", &[&[0; 257][..], b"ustar"].concat()),
            ("dockerfile.toml", default),
            ("plain", default),
        ] {
            fs::create_dir_all(at(name).parent().unwrap()).unwrap();
            fs::write(at(name), content).unwrap();
        }
        for (source, kind, lock) in [
            (at("app"), "Some(Dockerfile(\"Dockerfile\"", at("app/Dockerfile.lock")),
            (at("recipe"), "Some(Dockerfile(\"recipe\"", at("recipe.lock")),
            (at("layout/"), "Some(Saved { path: \"layout\"", at("layout.lock")),
            (at("app.tgz"), "Some(Saved", at("app.tgz.lock")),
            (at("app.bin"), "Some(Saved", at("app.bin.lock")),
            (at("dockerfile.toml"), "None", at("dockerfile.lock")),
            (at("plain"), "None", at("plain.lock")),
            ("node:22-slim".into(), "Some(Registry", "node_22-slim.lock".into()),
            ("docker://a.io/b".into(), "Some(Registry", "a.io_b_latest.lock".into()),
        ] {
            let manifest = Manifest::of(&source).unwrap();
            assert!(format!("{:?}", manifest.container()).starts_with(kind), "{manifest:?}");
            assert_eq!(manifest.lock_path(), lock);
        }
        for (source, complaint) in [
            ("mistyped".into(), "needs its tag"),
            ("out/mistyped".into(), "needs its tag"),
            ("a:b:c".into(), "expected an image reference"),
            (at("empty"), "holds no image"),
        ] {
            let error = Manifest::of(&source).unwrap_err().to_string();
            assert!(error.contains(complaint), "{error}");
        }
    }
}
