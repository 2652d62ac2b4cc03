//! Why the boot stub (the image's firmware) does not enter Linux.

/// A reason to stop. Its number is the reason code of the GHCB termination request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
#[non_exhaustive]
pub enum Refusal {
    /// The RAM size is outside [`MEMORY_MIB`](crate::MEMORY_MIB).
    MemoryHint = 1,
    /// The TSC rate is outside [`TSC_KHZ`](crate::TSC_KHZ).
    TscHint = 2,
    /// RAM ends before the staging area (where the host puts the kernel and the initrd) does.
    MemoryTooSmall = 3,
    /// The kernel is not the measured one.
    Kernel = 4,
    /// The initrd is not the measured one.
    Initrd = 5,
    /// PVALIDATE failed.
    Validation = 6,
    /// PVALIDATE changed nothing, so the host has mapped one page at two addresses.
    AlreadyValidated = 7,
    /// The stub panicked.
    Panic = 9,
}

impl Refusal {
    /// Every reason.
    pub const ALL: [Self; 8] = [
        Self::MemoryHint,
        Self::TscHint,
        Self::MemoryTooSmall,
        Self::Kernel,
        Self::Initrd,
        Self::Validation,
        Self::AlreadyValidated,
        Self::Panic,
    ];

    /// The reason, for the console.
    pub const fn message(self) -> &'static str {
        match self {
            Self::MemoryHint => "the RAM size is out of bounds",
            Self::TscHint => "the TSC rate is out of bounds",
            Self::MemoryTooSmall => "RAM is too small for this image",
            Self::Kernel => "the kernel does not match its measured hash",
            Self::Initrd => "the initrd does not match its measured hash",
            Self::Validation => "a page of RAM cannot be validated",
            Self::AlreadyValidated => "a page of RAM was already validated",
            Self::Panic => "internal error",
        }
    }
}
