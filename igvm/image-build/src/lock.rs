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
        let text = toml::to_string(&self.lock).map_err(io::Error::other).with_path(path)?;
        file::write_public(path, [HEADER, &text].concat().as_bytes())?;
        store.report(Progress::Locked(path));
        Ok(true)
    }
}

pub(crate) fn resolve(
    builder: &Builder<'_>,
    manifest: &Manifest,
    files: &AddedFiles<'_>,
    pinning: Pinning,
) -> Result<Resolved, BuildError> {
    let store = &builder.store;
    let path = manifest.lock_path();
    let old = match read(&path) {
        // An update must also work on a lock file that a merge has corrupted.
        Err(_) if pinning == Pinning::Update => None,
        old => old?,
    };
    let kept = old.as_ref().filter(|_| pinning != Pinning::Update);
    let may_pin = |part: &str| match (pinning, kept) {
        (Pinning::Locked, None) => Err(stale(&path, "is missing".to_owned())),
        (Pinning::Locked, _) => Err(stale(&path, format!("does not match the manifest's {part}"))),
        _ => Ok(()),
    };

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

    let wanted = manifest.debian();
    if pinning == Pinning::Locked && kept.is_some_and(|lock| !lock.debian.has_tools()) {
        return Err(stale(&path, "pins the build tools of an earlier Sealroom".to_owned()));
    }
    let kept_debian =
        kept.map(|lock| &lock.debian).filter(|pins| pins.wanted == wanted && pins.has_tools());
    if kept_debian.is_none() {
        may_pin("packages")?;
    }
    let mut debian = pin_debian(builder, &wanted, kept_debian, pinning)?;
    // An update that finds nothing newer leaves the file as it is.
    if let Some(old) = old.as_ref().map(|lock| &lock.debian)
        && *old == (debian::Pins { pinned_at: old.pinned_at, ..debian.clone() })
    {
        debian.pinned_at = old.pinned_at;
    }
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
    Ok(Resolved { unsaved: (old.as_ref() != Some(&lock)).then_some(path), lock, base })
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
