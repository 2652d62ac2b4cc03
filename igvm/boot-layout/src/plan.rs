//! The measured page that tells the boot stub (the image's firmware) what to load, and a loader where to put it.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::memory::{PAGE_SIZE, Region};

/// A file that the host puts in the staging area (shared RAM), and that the stub checks.
#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Payload {
    /// Where the host puts it, in the staging area.
    pub source: U32,
    /// Where the stub copies it, in private memory.
    pub destination: U32,
    /// Its size in bytes.
    pub size: U32,
    /// The SHA-384 of the whole file.
    pub sha384: [u8; 48],
}

impl Payload {
    /// Where the host's bytes are.
    pub fn staged(&self) -> Region {
        self.at(self.source)
    }

    /// Where the guest's copy is.
    pub fn private(&self) -> Region {
        self.at(self.destination)
    }

    fn at(&self, start: U32) -> Region {
        let start = u64::from(start.get());
        Region::new(start, start + u64::from(self.size.get()))
    }
}

/// What differs between images, apart from Linux's own parameters.
#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct BootPlan {
    /// Always [`Self::MAGIC`].
    pub magic: U64,
    /// 1 under SEV-SNP, 0 in simulation.
    pub snp: U32,
    /// The page of the [`RawHints`](crate::RawHints), which starts the staging area.
    pub hints: U32,
    /// The bzImage.
    pub kernel: Payload,
    /// The initrd, which ends the staging area.
    pub initrd: Payload,
}

impl BootPlan {
    /// Names this version of the layout. The stub's file starts with it too.
    pub const MAGIC: u64 = u64::from_le_bytes(*b"SEALRM01");

    /// Whether the guest runs under SEV-SNP.
    pub fn is_snp(&self) -> bool {
        self.snp.get() != 0
    }

    /// The only pages of RAM that are shared with the host at launch.
    pub fn staging(&self) -> Region {
        let end = self.initrd.staged().end.next_multiple_of(PAGE_SIZE);
        Region::new(self.hints.get().into(), end)
    }
}
