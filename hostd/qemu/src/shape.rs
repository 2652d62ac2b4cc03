//! The size of a VM.

use std::ops::RangeInclusive;

use sealroom_boot_layout::machine::MAX_VCPUS;

use crate::QemuError;

/// How many vCPUs and how much memory a VM has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Shape {
    /// Within [`Self::VCPUS`], and a count that the image has a variant for.
    pub vcpus: u32,
    /// Within [`Self::MEMORY_MIB`].
    pub memory_mib: u32,
}

impl Shape {
    /// 1 to 64.
    pub const VCPUS: RangeInclusive<u32> = 1..=MAX_VCPUS;
    /// 256 MiB to 256 GiB.
    pub const MEMORY_MIB: RangeInclusive<u32> = sealroom_boot_layout::MEMORY_MIB;

    /// Refuses a shape that is out of bounds.
    pub fn check(self) -> Result<(), QemuError> {
        QemuError::check_bounds("vCPUs", Self::VCPUS, self.vcpus)?;
        QemuError::check_bounds("MiB of memory", Self::MEMORY_MIB, self.memory_mib)
    }
}
