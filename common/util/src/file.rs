//! Bounded reads and atomic writes, with errors that name the file.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

pub use crate::staged::Staged;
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
    /// An I/O error.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file exceeds the limit for its kind.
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

/// Reads a whole file, and stops as soon as it exceeds `limit` bytes.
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

/// Replaces `path` in one durable step with a file whose permissions follow the umask.
pub fn write_public(path: &Path, bytes: &[u8]) -> Result<(), FileError> {
    Staged::replacing(path, 0o666)?.fill(bytes)
}
