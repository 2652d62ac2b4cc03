//! Why a build fails.

use std::io;
use std::path::{Path, PathBuf};

use sealroom_image::ImageError;
use sealroom_util::file::FileError;
use sealroom_util::{Printable, Sha256Digest};

/// An image could not be built.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// A file cannot be read or written, or holds the wrong thing.
    #[error(transparent)]
    File(#[from] FileError),
    /// The parts do not make an image.
    #[error(transparent)]
    Image(#[from] ImageError),
    /// The environment names no folder for the cache.
    #[error("no folder for the cache: set SEALROOM_CACHE, XDG_CACHE_HOME or HOME")]
    NoCache,
    /// The output folder holds something that a build would destroy.
    #[error("{} holds files that are not part of an image, so it was left alone", .0.display())]
    Occupied(PathBuf),
    /// One of the manifest's files cannot go where it is meant to.
    #[error("cannot add {} to the image: {cause}", Printable(.path))]
    AddFile {
        /// Its path in the guest.
        path: String,
        /// What is in the way.
        cause: io::Error,
    },
    /// A program that the build runs is missing, failed, or gave an answer that makes no sense.
    #[error("cannot {task}: {}", Printable(.complaint))]
    Tool {
        /// What it was asked to do.
        task: String,
        /// Its error output.
        complaint: String,
    },
    /// A file in the cache is not the package that was pinned.
    #[error("{}: expected SHA-256 {expected}, found {actual}; remove its folder", .path.display())]
    PackageDigest {
        /// The file.
        path: PathBuf,
        /// The pinned digest.
        expected: Sha256Digest,
        /// The digest of the file.
        actual: Sha256Digest,
    },
    /// No archive has a pinned package.
    #[error(
        "Debian no longer has {package}. Name a snapshot server with --snapshot to rebuild the \
         same image, or pin current packages with `sealroom image lock --update`"
    )]
    Vanished {
        /// Its name and version.
        package: String,
    },
    /// The lock file would have to change, and may not.
    #[error("{} {reason}; run `sealroom image lock`", .path.display())]
    StaleLock {
        /// The lock file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// The manifest has Python requirements, and its base (Debian packages or a container image) cannot run them.
    #[error("the manifest has Python requirements, but its base has no {0}")]
    NoPython(&'static str),
    /// A container image is damaged, unsafe, too large or not for a guest.
    #[error("{}: {}", .path.display(), Printable(.complaint))]
    Oci {
        /// Its layout or archive.
        path: PathBuf,
        /// What is wrong with it.
        complaint: String,
    },
    /// A container image is not the one that was pinned.
    #[error(
        "{}: expected {expected}, found {actual}; to accept it, run `sealroom image lock --update`",
        .path.display()
    )]
    OciChanged {
        /// Its layout or archive.
        path: PathBuf,
        /// What the lock file names.
        expected: String,
        /// What is there.
        actual: String,
    },
    /// The manifest or its base names a user or a working folder that a guest cannot have.
    #[error("cannot use the {setting} {:.200}: {}", Printable(.value).to_string(), Printable(.complaint))]
    Setting {
        /// Which of them it is.
        setting: &'static str,
        /// As it was written.
        value: String,
        /// What is wrong with it.
        complaint: String,
    },
    /// The kernel is not the one that the record beside it describes.
    #[error("{}: expected the SHA-256 {expected} of its record, found {actual}. Run `make build` again", path.display())]
    KernelDigest {
        /// The kernel.
        path: PathBuf,
        /// What the record says.
        expected: Sha256Digest,
        /// What the file has.
        actual: Sha256Digest,
    },
    /// The kernel package cannot boot a guest.
    #[error("package {package} is not a usable guest kernel: it lacks {}", Printable(.missing))]
    Kernel {
        /// The package's name.
        package: String,
        /// The file or module that it must have.
        missing: String,
    },
}

/// Adds the file's path to an I/O error.
pub(crate) trait WithPath<T> {
    fn with_path(self, path: &Path) -> Result<T, BuildError>;
}

impl<T> WithPath<T> for io::Result<T> {
    fn with_path(self, path: &Path) -> Result<T, BuildError> {
        self.map_err(|cause| FileError::new(path, cause).into())
    }
}

/// The error for content that is not what it must be.
pub(crate) fn invalid(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.into())
}
