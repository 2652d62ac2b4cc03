//! What can be wrong with an image or its parts.

use std::path::PathBuf;

use sealroom_boot_layout::machine::MAX_VCPUS;
use sealroom_util::file::FileError;
use sealroom_util::{Printable, Sha256Digest};

use crate::{INDEX_FILE, IgvmError, Platform};

/// An image could not be assembled, read or verified.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ImageError {
    /// A file could not be read or written.
    #[error(transparent)]
    File(#[from] FileError),
    /// The index (`image.json`) is malformed.
    #[error("{INDEX_FILE}: {}", Printable(.0))]
    Index(String),
    /// The index is of another version.
    #[error("{INDEX_FILE}: expected version {expected}, found {actual}")]
    Version {
        /// The version that this program reads.
        expected: u32,
        /// The file's version.
        actual: u32,
    },
    /// An IGVM file is malformed.
    #[error("{}: {cause}", .path.display())]
    Igvm {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: IgvmError,
    },
    /// The image was not built for this platform and vCPU count.
    #[error("the image has no {platform} variant with {vcpus} vCPUs, only with {available:?}")]
    NoVariant {
        /// The platform asked for.
        platform: Platform,
        /// The count asked for.
        vcpus: u32,
        /// The counts that the image has on that platform.
        available: Vec<u32>,
    },
    /// The image's guest programs are those of Sealroom 0.1.0.
    #[error(
        "this image was built by an earlier version of Sealroom, and lets its workload hand data to the host; rebuild it with \
         `sealroom image build MANIFEST --out DIR`, then run `sealroom workload update WORKLOAD --image DIR`"
    )]
    Outdated,
    /// A file's size is not the one in the index.
    #[error("{}: expected {expected} bytes, found {actual}", .path.display())]
    Size {
        /// The file.
        path: PathBuf,
        /// The size in the index.
        expected: u64,
        /// The size on disk.
        actual: u64,
    },
    /// A file's hash is not the one in the index.
    #[error("{}: expected SHA-256 {expected}, found {actual}", .path.display())]
    Digest {
        /// The file.
        path: PathBuf,
        /// The hash in the index.
        expected: Sha256Digest,
        /// The hash of what is on disk.
        actual: Sha256Digest,
    },
    /// The list of vCPU counts is empty, or a count is out of bounds.
    #[error("expected one or more vCPU counts from 1 to {MAX_VCPUS}, found {0:?}")]
    Vcpus(Vec<u32>),
    /// A part cannot go into an image.
    #[error("the {part} is unusable: {}", Printable(.reason))]
    Part {
        /// The boot stub (the image's firmware), kernel, initrd or command line.
        part: &'static str,
        /// What is wrong with it.
        reason: String,
    },
}

impl ImageError {
    pub(crate) fn part(part: &'static str, reason: impl Into<String>) -> Self {
        Self::Part { part, reason: reason.into() }
    }
}
