//! The *hints*: the RAM size and the TSC rate, which the host tells a guest at boot and which are not measured.

use core::ops::RangeInclusive;

use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Refusal;
use crate::memory::{HIGH_RAM, LOW_RAM_LIMIT, MIB, Region};

/// The sizes of RAM that a guest accepts, in MiB.
pub const MEMORY_MIB: RangeInclusive<u32> = 256..=256 * 1024;
/// The TSC rates that a guest accepts, in kHz.
pub const TSC_KHZ: RangeInclusive<u32> = 100_000..=10_000_000;

/// The hints as the host wrote them, at the start of the staging area (the RAM that is shared with the host).
#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RawHints {
    /// The size of RAM in MiB.
    pub memory_mib: U32,
    /// The TSC rate in kHz.
    pub tsc_khz: U32,
}

/// Hints that are within their bounds.
#[derive(Debug, Clone, Copy)]
pub struct Hints(RawHints);

impl TryFrom<RawHints> for Hints {
    type Error = Refusal;

    fn try_from(raw: RawHints) -> Result<Self, Refusal> {
        if !MEMORY_MIB.contains(&raw.memory_mib.get()) {
            return Err(Refusal::MemoryHint);
        }
        if !TSC_KHZ.contains(&raw.tsc_khz.get()) {
            return Err(Refusal::TscHint);
        }
        Ok(Self(raw))
    }
}

impl Hints {
    /// The TSC rate in kHz.
    pub fn tsc_khz(self) -> u32 {
        self.0.tsc_khz.get()
    }

    /// The RAM below 4 GiB.
    pub fn low_ram(self) -> Region {
        Region::new(0, self.memory_bytes().min(LOW_RAM_LIMIT))
    }

    /// The RAM from 4 GiB on, which may be empty.
    pub fn high_ram(self) -> Region {
        let size = self.memory_bytes().saturating_sub(LOW_RAM_LIMIT);
        Region::new(HIGH_RAM, HIGH_RAM + size)
    }

    fn memory_bytes(self) -> u64 {
        u64::from(self.0.memory_mib.get()) * MIB
    }
}
