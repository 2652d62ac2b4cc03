//! Temporary folders that a killed build does not leave for good.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{env, io};

use tempfile::TempDir;

use crate::error::{BuildError, WithPath};
use crate::tree;

const PREFIX: &str = ".sealroom-build-";

/// Removed on drop, or else by the next build that makes one beside it.
pub(crate) struct Scratch {
    folder: TempDir,
    /// Its lock shows that the folder is in use.
    _in_use: File,
}

impl Scratch {
    pub(crate) fn temporary() -> Result<Self, BuildError> {
        Self::inside(&env::temp_dir())
    }

    pub(crate) fn inside(parent: &Path) -> Result<Self, BuildError> {
        remove_abandoned(parent);
        Self::create(parent).with_path(parent)
    }

    fn create(parent: &Path) -> io::Result<Self> {
        loop {
            let folder = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
            // Until it is locked, another build may take it for abandoned.
            let Some(in_use) = tree::unless_absent(File::open(&folder))? else { continue };
            match in_use.try_lock() {
                Ok(()) if folder.path().try_exists()? => {
                    return Ok(Self { folder, _in_use: in_use });
                }
                Ok(()) | Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }
}

pub(crate) fn is_scratch(folder: &Path) -> bool {
    folder.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PREFIX))
}

/// A failure stops no build: the parent may be unlistable.
fn remove_abandoned(parent: &Path) {
    let user = rustix::process::geteuid().as_raw();
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if is_scratch(&entry.path())
            && entry.metadata().is_ok_and(|it| it.is_dir() && it.uid() == user)
            && let Ok(folder) = File::open(entry.path())
            && folder.try_lock().is_ok()
        {
            drop(fs::remove_dir_all(entry.path()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_killed_builds_folder_goes_and_all_others_stay() {
        let parent = tempfile::tempdir().unwrap();
        let running = Scratch::inside(parent.path()).unwrap();
        let [killed, other] = [".sealroom-build-x", "other"].map(|name| parent.path().join(name));
        for folder in [&killed, &other] {
            fs::create_dir_all(folder.join("linux")).unwrap();
        }
        drop(Scratch::inside(parent.path()).unwrap());
        assert_eq!([running.path(), &other, &killed].map(Path::exists), [true, true, false]);
    }
}
