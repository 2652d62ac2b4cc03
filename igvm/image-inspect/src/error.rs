//! Why a folder cannot be inspected.

use std::path::{Path, PathBuf};

use sealroom_image::ImageError;
use sealroom_util::Printable;
use sealroom_util::file::FileError;

/// A folder is no image, or its files are not those whose hashes its measured pages hold.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum InspectError {
    /// The index (`image.json`) or an IGVM file is unusable.
    #[error(transparent)]
    Image(#[from] ImageError),
    /// A file could not be read.
    #[error(transparent)]
    File(#[from] FileError),
    /// A file is not what it must be.
    #[error("{}: expected {expected}, found {}", .path.display(), Printable(.actual))]
    Unexpected {
        /// The file.
        path: PathBuf,
        /// What it must be.
        expected: String,
        /// What it is.
        actual: String,
    },
}

impl InspectError {
    pub(crate) fn unexpected(path: &Path, expected: impl ToString, actual: impl ToString) -> Self {
        let expected = expected.to_string();
        let actual = actual.to_string();
        Self::Unexpected { path: path.to_owned(), expected, actual }
    }
}
