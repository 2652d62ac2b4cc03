//! The ways in which a host can run an image.

use std::fmt;
use std::str::FromStr;

use sealroom_util::Printable;

use crate::Platform;

/// What runs a VM.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// QEMU's software emulation, with simulated evidence.
    Emulated,
    /// Our VMM on KVM, with simulated evidence.
    Kvm,
    /// Our VMM under SEV-SNP.
    Snp,
    /// QEMU and OVMF under SEV-SNP, which gives no protection from the host.
    SnpOvmf,
}

/// Text names no backend.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("expected the backend emulated, kvm, snp or snp-ovmf, found \"{}\"", Printable(.0))]
pub struct UnknownBackend(String);

impl Backend {
    const NAMES: [(Self, &str); 4] = [
        (Self::Emulated, "emulated"),
        (Self::Kvm, "kvm"),
        (Self::Snp, "snp"),
        (Self::SnpOvmf, "snp-ovmf"),
    ];

    /// Who signs its guests' reports.
    pub fn platform(self) -> Platform {
        match self {
            Self::Emulated | Self::Kvm => Platform::Simulated,
            Self::Snp | Self::SnpOvmf => Platform::Snp,
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES[*self as usize].1)
    }
}

impl FromStr for Backend {
    type Err = UnknownBackend;

    fn from_str(text: &str) -> Result<Self, UnknownBackend> {
        let named =
            Self::NAMES.into_iter().find(|(_, name)| name.eq_ignore_ascii_case(text.trim()));
        named.map(|(backend, _)| backend).ok_or_else(|| UnknownBackend(text.to_owned()))
    }
}

sealroom_util::serde_as_text!(Backend);
