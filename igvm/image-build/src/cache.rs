//! Results of slow steps, kept under the digest of their inputs.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{self, Path, PathBuf};

use sealroom_util::{Sha256Digest, file};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Progress;
use crate::error::{BuildError, WithPath};

/// Changes when an entry's name or layout does.
const FORMAT: &str = "v1";
const MAX_RECORD_BYTES: u64 = 16 << 20;

/// The folder where builds keep their work. Any number of them can share it at once.
///
/// Its content is trusted as the build's own.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cache(PathBuf);

impl Cache {
    /// The cache in `folder`, which need not exist yet.
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self(folder.into())
    }

    /// `$SEALROOM_CACHE`, or else `sealroom` in the user's cache folder.
    pub fn from_environment() -> Result<Self, BuildError> {
        sealroom_util::cache_folder().map(Self).ok_or(BuildError::NoCache)
    }

    /// The folder, in which other caches may have folders of their own.
    pub fn folder(&self) -> &Path {
        &self.0
    }
}

/// One build's use of the cache.
pub(crate) struct Store<'a> {
    pub(crate) cache: &'a Cache,
    pub(crate) progress: &'a dyn Fn(Progress<'_>),
}

impl Store<'_> {
    pub(crate) fn report(&self, step: Progress<'_>) {
        (self.progress)(step);
    }

    /// Returns the folder that `make` filled for these `inputs`, now or in an earlier build.
    ///
    /// An entry appears whole and never changes, so reading it takes no lock. Where the result
    /// depends on our own code, that code's text belongs among the inputs.
    pub(crate) fn entry(
        &self,
        kind: &str,
        inputs: &impl Serialize,
        make: impl FnOnce(&Path) -> Result<(), BuildError>,
    ) -> Result<PathBuf, BuildError> {
        let kind_folder = self.cache.0.join(FORMAT).join(kind);
        let entry = name_entry(&kind_folder, inputs).with_path(&kind_folder)?;
        if entry.try_exists().with_path(&entry)? {
            return Ok(entry);
        }
        fs::create_dir_all(&kind_folder).with_path(&kind_folder)?;
        let lock_path = entry.with_extension("lock");
        let lock = self.lock(&lock_path).with_path(&lock_path)?;
        if entry.try_exists().with_path(&entry)? {
            return Ok(entry);
        }

        let partial = entry.with_extension("partial");
        start_afresh(&partial).with_path(&partial)?;
        if let Err(error) = make(&partial) {
            // The next attempt removes anything that is left.
            let _ = fs::remove_dir_all(&partial);
            return Err(error);
        }
        // Without this, a power cut could leave an entry whose files are empty.
        sync_all_beneath(&partial).with_path(&partial)?;
        fs::rename(&partial, &entry).with_path(&entry)?;
        drop(lock);
        Ok(entry)
    }

    fn lock(&self, path: &Path) -> io::Result<File> {
        let file = File::create(path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                self.report(Progress::Waiting);
                file.lock()?;
            }
            Err(TryLockError::Error(error)) => return Err(error),
        }
        Ok(file)
    }
}

fn name_entry(kind_folder: &Path, inputs: &impl Serialize) -> io::Result<PathBuf> {
    let digest = Sha256Digest::of(&serde_json::to_vec(inputs)?);
    // Tools run in other folders.
    path::absolute(kind_folder.join(digest.to_string()))
}

fn start_afresh(folder: &Path) -> io::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => fs::create_dir(folder),
    }
}

fn sync_all_beneath(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            // One call for a tree is far quicker than one for each of its files.
            return Ok(rustix::fs::syncfs(File::open(folder)?)?);
        }
        File::open(entry.path())?.sync_all()?;
    }
    Ok(())
}

/// `path`, if that download has the pinned digest.
pub(crate) fn checked(path: PathBuf, expected: Sha256Digest) -> Result<PathBuf, BuildError> {
    let actual = File::open(&path).and_then(Sha256Digest::of_reader).with_path(&path)?;
    if actual != expected {
        return Err(BuildError::PackageDigest { path, expected, actual });
    }
    Ok(path)
}

pub(crate) fn write_record(path: &Path, record: &impl Serialize) -> Result<(), BuildError> {
    let write = || fs::write(path, serde_json::to_vec_pretty(record)?);
    write().with_path(path)
}

pub(crate) fn read_record<T: DeserializeOwned>(path: &Path) -> Result<T, BuildError> {
    let bytes = file::read(path, MAX_RECORD_BYTES)?;
    serde_json::from_slice(&bytes).map_err(io::Error::from).with_path(path)
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread;

    use super::*;

    fn get(cache: &Cache, kind: &str, key: u32, value: u32) -> u32 {
        let store = Store { cache, progress: &|_| {} };
        let entry = store.entry(kind, &key, |folder| write_record(&folder.join("n"), &value));
        read_record(&entry.unwrap().join("n")).unwrap()
    }

    #[test]
    fn an_entry_is_made_once_for_each_kind_and_input() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::at(folder.path().join("new"));
        assert_eq!(get(&cache, "a", 1, 10), 10);
        assert_eq!(get(&cache, "a", 1, 20), 10);
        assert_eq!(get(&cache, "a", 2, 30), 30);
        assert_eq!(get(&cache, "b", 1, 40), 40);
    }

    #[test]
    fn a_failed_or_killed_step_leaves_nothing_for_the_next() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::at(folder.path());
        let store = Store { cache: &cache, progress: &|_| {} };
        let mut partial = PathBuf::new();
        let failed = store.entry("a", &1, |folder| {
            partial = folder.to_owned();
            Err(BuildError::NoCache)
        });
        assert!(failed.is_err() && !partial.exists());

        fs::create_dir_all(partial.join("left by a killed build")).unwrap();
        let entry = store.entry("a", &1, |_| Ok(())).unwrap();
        assert_eq!(fs::read_dir(entry).unwrap().count(), 0);
    }

    #[test]
    fn a_second_build_waits_for_the_first_and_takes_its_result() {
        let folder = tempfile::tempdir().unwrap();
        let cache = &Cache::at(folder.path());
        let (waiting, is_waiting) = mpsc::channel();
        let second = move || {
            let progress = &|step: Progress<'_>| waiting.send(step == Progress::Waiting).unwrap();
            Store { cache, progress }.entry("a", &1, |_| Err(BuildError::NoCache))
        };
        thread::scope(|scope| {
            let mut other = None;
            let first = Store { cache, progress: &|_| {} }.entry("a", &1, |_| {
                other = Some(scope.spawn(second));
                assert_eq!(is_waiting.recv(), Ok(true));
                Ok(())
            });
            assert_eq!(other.unwrap().join().unwrap().unwrap(), first.unwrap());
        });
    }
}
