//! Why a VM cannot be prepared.

use std::io;
use std::ops::RangeInclusive;

use sealroom_image::{IgvmError, ImageError};
use sealroom_util::file::FileError;

/// A VM could not be staged, started or measured.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum QemuError {
    /// The image is unusable.
    #[error(transparent)]
    Image(#[from] ImageError),
    /// A file could not be read or written.
    #[error(transparent)]
    File(#[from] FileError),
    /// A number is outside what a guest accepts.
    #[error("expected {} to {} {unit}, found {actual}", .expected.start(), .expected.end())]
    Bounds {
        /// What the number counts.
        unit: &'static str,
        /// The values allowed.
        expected: RangeInclusive<u32>,
        /// The value given.
        actual: u32,
    },
    /// The kernel and the initrd do not fit.
    #[error("this image needs at least {needed} MiB of memory, found {actual}")]
    MemoryTooSmall {
        /// The MiB that the boot needs.
        needed: u64,
        /// The MiB given.
        actual: u32,
    },
    /// A VM's folder does not hold valid initial memory pages.
    #[error("the staged pages are damaged: {0}")]
    Staged(#[from] IgvmError),
    /// The sockets could not be given to QEMU.
    #[error("cannot pass the VM's sockets to QEMU: {0}")]
    Ports(io::Error),
}

impl QemuError {
    pub(crate) fn check_bounds(
        unit: &'static str,
        expected: RangeInclusive<u32>,
        actual: u32,
    ) -> Result<(), Self> {
        if expected.contains(&actual) {
            return Ok(());
        }
        Err(Self::Bounds { unit, expected, actual })
    }
}
