//! Why the launch digest of an OVMF guest cannot be computed.

use crate::MAX_VCPUS;
use crate::rom::MAX_FIRMWARE_BYTES;

/// Firmware is malformed, or does not fit the launch.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OvmfError {
    /// The file could not be read.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// The file cannot be loaded as it is.
    #[error("expected whole pages of 4096 bytes, up to {MAX_FIRMWARE_BYTES} bytes, found {0}")]
    Size(u64),
    /// Something is missing or malformed.
    #[error("expected {0}")]
    Expected(&'static str),
    /// The metadata is of another version.
    #[error("expected SEV metadata of version 1, found version {0}")]
    Version(u32),
    /// Nobody can say how a VMM would measure this section.
    #[error("unknown section type {kind} ({kind:#x}) at {address:#x} in the SEV metadata")]
    UnknownSection {
        /// The type's number.
        kind: u32,
        /// Where the section starts.
        address: u32,
    },
    /// A section has a place or size that no VMM loads.
    #[error("the section at {address:#x} has {size} bytes: expected {expected}")]
    Section {
        /// Where the section starts.
        address: u32,
        /// Its size.
        size: u32,
        /// What a section of its type must be.
        expected: &'static str,
    },
    /// The firmware would boot a kernel without checking it.
    #[error(
        "the firmware has no kernel hash table ({0}), so the kernel, initrd and command line \
         would not be measured; use an AmdSev build of OVMF"
    )]
    NoHashTable(&'static str),
    /// There is no vCPU, or there are too many.
    #[error("expected 1 to {MAX_VCPUS} vCPUs, found {0}")]
    Vcpus(u32),
}
