//! The lock file, which pins each input of a manifest by its hash.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use sealroom_util::file::{self, FileError};
use sealroom_util::{Sha256Digest, text};
use serde::{Deserialize, Serialize};

use crate::base::Base;
use crate::cache::Store;
use crate::error::{BuildError, WithPath, invalid};
use crate::files::AddedFiles;
use crate::manifest::{GuestPath, Manifest};
use crate::{Builder, Progress, container, debian, python};

const VERSION: u32 = 1;
const MAX_BYTES: u64 = 4 << 20;
const HEADER: &str = "# Written by `sealroom image lock`. Keep it with the manifest.\n";

/// What may happen to a lock file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pinning {
    /// It must match the manifest, and stays as it is.
    Locked,
    /// Only the parts that no longer match the manifest are pinned again.
    Keep,
    /// As [`Self::Keep`], and Debian's packages are also pinned again if one has vanished.
    RepinVanished,
    /// Everything is pinned again.
    Update,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Lock {
    version: u32,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    files: BTreeMap<GuestPath, Sha256Digest>,
    pub(crate) oci: Option<container::Pin>,
    pub(crate) python: Option<python::Pins>,
    pub(crate) debian: debian::Pins,
}

/// A lock that matches its manifest, and whose Debian packages and base (the unpacked system) are in the cache.
pub(crate) struct Resolved {
    pub(crate) lock: Lock,
    pub(crate) base: Base,
    /// Where to write it, if the file there differs.
    unsaved: Option<PathBuf>,
}

impl Resolved {
    /// Says whether there was anything to write.
    pub(crate) fn save(&self, store: &Store<'_>) -> Result<bool, BuildError> {
        let Some(path) = &self.unsaved else { return Ok(false) };
        self.lock.write(store, path).map(|()| true)
    }
}

impl Lock {
    fn write(&self, store: &Store<'_>, path: &Path) -> Result<(), BuildError> {
        let text = toml::to_string(self).map_err(io::Error::other).with_path(path)?;
        file::write_public(path, [HEADER, &text].concat().as_bytes())?;
        store.report(Progress::Locked(path));
        Ok(())
    }
}

/// A lock file as it was found, and what may happen to it.
struct Found {
    path: PathBuf,
    old: Option<Lock>,
    pinning: Pinning,
}

impl Found {
    fn at(path: PathBuf, pinning: Pinning) -> Result<Self, BuildError> {
        let old = match read(&path) {
            // An update must also work on a lock file that a merge has corrupted.
            Err(_) if pinning == Pinning::Update => None,
            old => old?,
        };
        Ok(Self { path, old, pinning })
    }

    fn kept(&self) -> Option<&Lock> {
        self.old.as_ref().filter(|_| self.pinning != Pinning::Update)
    }

    fn may_pin(&self, part: &str) -> Result<(), BuildError> {
        let reason = match (self.pinning, self.kept()) {
            (Pinning::Locked, None) => "is missing".to_owned(),
            (Pinning::Locked, _) => format!("does not match the manifest's {part}"),
            _ => return Ok(()),
        };
        Err(stale(&self.path, reason))
    }

    fn debian(
        &self,
        builder: &Builder<'_>,
        wanted: &debian::Wanted,
    ) -> Result<debian::Pins, BuildError> {
        let kept = self.kept().map(|lock| &lock.debian);
        if self.pinning == Pinning::Locked && kept.is_some_and(|pins| !pins.has_tools()) {
            let reason = "pins the build tools of an earlier Sealroom";
            return Err(stale(&self.path, reason.to_owned()));
        }
        let kept = kept.filter(|pins| pins.wanted == *wanted && pins.has_tools());
        if kept.is_none() {
            self.may_pin("packages")?;
        }
        let mut pins = pin_debian(builder, wanted, kept, self.pinning)?;
        // An update that finds nothing newer leaves the file as it is.
        if let Some(old) = self.old.as_ref().map(|lock| &lock.debian)
            && *old == (debian::Pins { pinned_at: old.pinned_at, ..pins.clone() })
        {
            pins.pinned_at = old.pinned_at;
        }
        Ok(pins)
    }
}

/// Brings in line, and saves, a lock file that holds only Debian's packages.
pub(crate) fn resolve_packages(
    builder: &Builder<'_>,
    path: PathBuf,
    wanted: &debian::Wanted,
    pinning: Pinning,
) -> Result<debian::Pins, BuildError> {
    let found = Found::at(path, pinning)?;
    let debian = found.debian(builder, wanted)?;
    let lock = Lock { version: VERSION, files: BTreeMap::new(), oci: None, python: None, debian };
    if found.old.as_ref() != Some(&lock) {
        lock.write(&builder.store, &found.path)?;
    }
    Ok(lock.debian)
}

pub(crate) fn resolve(
    builder: &Builder<'_>,
    manifest: &Manifest,
    files: &AddedFiles<'_>,
    pinning: Pinning,
) -> Result<Resolved, BuildError> {
    let store = &builder.store;
    let found = Found::at(manifest.lock_path(), pinning)?;
    let kept = found.kept();
    let may_pin = |part| found.may_pin(part);

    let files = files.digests();
    if kept.is_none_or(|lock| lock.files != files) {
        may_pin("files")?;
    }
    let kept_container = kept.and_then(|it| it.oci.as_ref());
    let (oci, container_base) = match manifest.container() {
        Some(wanted) => {
            let may_pin = || may_pin("base");
            Some(container::resolve(store, manifest, wanted, kept_container, may_pin)?).unzip()
        }
        None if kept_container.is_some() => may_pin("base").map(|()| (None, None))?,
        None => (None, None),
    };

    let debian = found.debian(builder, &manifest.debian())?;
    let base = container_base.map_or_else(|| Base::debian(store, &debian), Ok)?;

    let wanted = python::Wanted::of(manifest, &base)?;
    let kept_python = kept.and_then(|it| it.python.as_ref());
    let python = if wanted.as_ref() == kept_python.map(|pins| &pins.wanted) {
        kept_python.cloned()
    } else {
        may_pin("Python requirements")?;
        wanted.map(|wanted| python::Pins::newest(store, wanted)).transpose()?
    };

    let lock = Lock { version: VERSION, files, oci, python, debian };
    Ok(Resolved { unsaved: (found.old.as_ref() != Some(&lock)).then_some(found.path), lock, base })
}

fn pin_debian(
    Builder { store, archives }: &Builder<'_>,
    wanted: &debian::Wanted,
    kept: Option<&debian::Pins>,
    pinning: Pinning,
) -> Result<debian::Pins, BuildError> {
    let pins = match kept {
        Some(pins) => pins.clone(),
        None if pinning == Pinning::Update => debian::Pins::newest(store, archives, wanted)?,
        None => debian::Pins::recent(store, archives, wanted)?,
    };
    match pins.download(store, archives) {
        Err(BuildError::Vanished { package }) if pinning == Pinning::RepinVanished => {
            store.report(Progress::Repinning(&package));
            debian::Pins::newest(store, archives, wanted)
        }
        downloaded => downloaded.map(|()| pins),
    }
}

fn stale(path: &Path, reason: String) -> BuildError {
    BuildError::StaleLock { path: path.to_owned(), reason }
}

fn read(path: &Path) -> Result<Option<Lock>, BuildError> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }

    if !path.try_exists().with_path(path)? {
        return Ok(None);
    }
    let bytes = file::read(path, MAX_BYTES)?;
    let named = |cause| FileError::new(path, cause);
    let Header { version } = text::parse_toml(&bytes).map_err(named)?;
    if version != VERSION {
        return Err(invalid(format!("expected lock version {VERSION}, found {version}")))
            .with_path(path);
    }
    Ok(Some(text::parse_toml(&bytes).map_err(named)?))
}
