//! One exact package file, and how it gets into the cache.

use std::fmt;
use std::ops::Deref;
use std::path::PathBuf;

use sealroom_util::Sha256Digest;
use serde::{Deserialize, Serialize};

use super::apt::Apt;
use crate::cache::{self, Store};
use crate::error::BuildError;
use crate::manifest::PackageName;
use crate::{Progress, tool};

const PACKAGE_FILE: &str = "package.deb";

/// A file in Debian's pool that bears the name and version given for it. So whoever wrote a lock
/// file cannot have the builder fetch from elsewhere, or put a false name into the SBOM.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Fields")]
pub(crate) struct Package(Fields);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Fields {
    pub(crate) name: PackageName,
    pub(crate) version: String,
    /// From the mirror's root.
    pub(crate) path: String,
    pub(crate) bytes: u64,
    pub(crate) sha256: Sha256Digest,
}

impl TryFrom<Fields> for Package {
    type Error = String;

    fn try_from(fields: Fields) -> Result<Self, String> {
        let Fields { name, version, path, .. } = &fields;
        // A file's name leaves out the version's epoch (Debian's `N:` prefix).
        let (epoch, release) = version.split_once(':').unwrap_or(("", version));
        let file = |architecture| format!("/{}_{release}_{architecture}.deb", name.as_str());
        let valid = ["debian/pool/", "debian-security/pool/"].iter().any(|it| path.starts_with(it))
            && ["amd64", "all"].iter().any(|it| path.ends_with(&file(it)))
            && path.chars().all(|c| c.is_ascii_alphanumeric() || "+-._~/".contains(c))
            && !path.contains("/..")
            && epoch.chars().all(|c| c.is_ascii_digit());
        if valid {
            return Ok(Self(fields));
        }
        let name = name.as_str();
        Err(format!(
            "expected the file of {name} {version:.80?} in Debian's pool, found {path:.200?}"
        ))
    }
}

impl Deref for Package {
    type Target = Fields;

    fn deref(&self) -> &Fields {
        &self.0
    }
}

impl fmt::Display for Package {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name.as_str(), self.version)
    }
}

impl Package {
    pub(crate) fn architecture(&self) -> &'static str {
        if self.path.ends_with("_all.deb") { "all" } else { "amd64" }
    }

    /// Unless the cache has the file, takes it from the first of `urls` that has it.
    pub(super) fn download(&self, store: &Store<'_>, urls: &[String]) -> Result<(), BuildError> {
        let entry = store.entry("packages", &self.sha256, |entry| {
            store.report(Progress::Downloading { package: self.name.as_str(), bytes: self.bytes });
            let apt = Apt::new()?;
            for url in urls {
                if apt.download(self, url, &entry.join(PACKAGE_FILE))? {
                    return Ok(());
                }
            }
            Err(BuildError::Vanished { package: self.to_string() })
        });
        entry.map(drop)
    }

    /// The downloaded file, checked against the pinned digest.
    pub(crate) fn fetch(&self, store: &Store<'_>) -> Result<PathBuf, BuildError> {
        let entry = store.entry("packages", &self.sha256, |_| {
            Err(tool::failure(
                format_args!("read {self}"),
                "the package was removed from the cache during the build",
            ))
        })?;
        cache::checked(entry.join(PACKAGE_FILE), self.sha256)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;
    use crate::Cache;
    use crate::error::WithPath;

    fn package(version: &str, path: &str) -> Result<Package, String> {
        Package::try_from(Fields {
            name: "bc".to_owned().try_into().unwrap(),
            version: version.into(),
            path: path.into(),
            bytes: 7,
            sha256: Sha256Digest::of(b"genuine"),
        })
    }

    #[test]
    fn a_pin_names_its_own_file_in_debians_pool() {
        assert!(package("2:1+b", "debian-security/pool/updates/bc_1+b_amd64.deb").is_ok());
        for (version, path) in [
            ("1", "elsewhere/pool/bc_1_all.deb"),
            ("1", "debian/pool/../../bc_1_all.deb"),
            ("1", "debian/pool/x?/bc_1_all.deb"),
            ("1", "debian/pool/dc_1_all.deb"),
            ("2", "debian/pool/bc_1_all.deb"),
            ("\u{1b}:1", "debian/pool/bc_1_all.deb"),
        ] {
            assert!(package(version, path).is_err(), "{path}");
        }
    }

    #[test]
    fn a_package_that_changed_in_the_cache_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::at(folder.path());
        let store = Store { cache: &cache, progress: &|_| {} };
        let package = package("1", "debian/pool/bc_1_all.deb").unwrap();
        let put = |entry: &Path| fs::write(entry.join(PACKAGE_FILE), "genuine").with_path(entry);
        store.entry("packages", &package.sha256, put).unwrap();
        fs::write(package.fetch(&store).unwrap(), "changed").unwrap();
        assert!(matches!(
            package.fetch(&store),
            Err(BuildError::PackageDigest { actual, .. }) if actual == Sha256Digest::of(b"changed")
        ));
    }
}
