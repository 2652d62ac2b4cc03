//! Bounded reads and atomic writes, with errors that name the file.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::text::{self, TextError};

/// The most bytes that [`read_toml`] takes.
pub const MAX_TOML_BYTES: u64 = 1 << 20;

/// A file could not be read or written.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", .path.display())]
pub struct FileError {
    /// The file.
    pub path: PathBuf,
    /// What went wrong with it.
    pub cause: Cause,
}

/// What went wrong with a file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// The system refused.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file passes the limit for its kind.
    #[error("larger than the limit of {0} bytes")]
    TooLarge(u64),
    /// The content is not what was wanted.
    #[error(transparent)]
    Text(#[from] TextError),
}

impl FileError {
    /// Attaches `path` to a failure.
    pub fn new(path: &Path, cause: impl Into<Cause>) -> Self {
        Self { path: path.to_owned(), cause: cause.into() }
    }
}

/// Reads a whole file, and stops as soon as it passes `limit` bytes.
pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>, FileError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit.saturating_add(1)).read_to_end(&mut bytes))
        .map_err(|error| FileError::new(path, error))?;
    if bytes.len() as u64 > limit {
        return Err(FileError::new(path, Cause::TooLarge(limit)));
    }
    Ok(bytes)
}

/// Reads a TOML file of at most [`MAX_TOML_BYTES`].
pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T, FileError> {
    text::parse_toml(&read(path, MAX_TOML_BYTES)?).map_err(|error| FileError::new(path, error))
}

/// Replaces `path` in one durable step with a file that only its owner can read.
pub fn write_private(path: &Path, bytes: &[u8]) -> Result<(), FileError> {
    Staged::private(path)?.fill(bytes)
}

/// Replaces `path` in one durable step with a file that the umask decides who can read.
pub fn write_public(path: &Path, bytes: &[u8]) -> Result<(), FileError> {
    Staged::new(path, 0o666)?.fill(bytes)
}

/// A file that takes its name only once it is whole. Dropped before that, it leaves nothing.
#[derive(Debug)]
pub struct Staged {
    file: tempfile::NamedTempFile,
    path: PathBuf,
}

impl Staged {
    /// One that only its owner can read.
    pub fn private(path: &Path) -> Result<Self, FileError> {
        Self::new(path, 0o600)
    }

    fn new(
        path: &Path,
        #[cfg_attr(not(unix), expect(unused))] mode: u32,
    ) -> Result<Self, FileError> {
        let builder = &mut tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(mode));
        let file =
            builder.tempfile_in(folder_of(path)).map_err(|error| FileError::new(path, error))?;
        Ok(Self { file, path: path.to_owned() })
    }

    /// Where to write.
    pub fn file(&self) -> &File {
        self.file.as_file()
    }

    /// Replaces the file of that name in one durable step.
    pub fn commit(self) -> Result<(), FileError> {
        let Self { file, path } = self;
        let commit = || -> io::Result<()> {
            file.as_file().sync_all()?;
            file.persist(&path)?;
            // The new name is durable only once its folder is. Windows cannot open one to ask.
            if cfg!(unix) {
                File::open(folder_of(&path))?.sync_all()?;
            }
            Ok(())
        };
        commit().map_err(|error| FileError::new(&path, error))
    }

    fn fill(self, bytes: &[u8]) -> Result<(), FileError> {
        self.file().write_all(bytes).map_err(|error| FileError::new(&self.path, error))?;
        self.commit()
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
