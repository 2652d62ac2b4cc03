//! The one request that the boot stub (the image's firmware) makes of the host, through the MSR protocol of
//! SEV-SNP's GHCB (guest-hypervisor communication block).
//!
//! The encodings are those of Linux's `arch/x86/include/asm/sev-common.h`.

use crate::Refusal;

/// The register that carries requests and answers.
pub const MSR: u32 = 0xc001_0130;
/// The set that a [`Refusal`] belongs to. The GHCB specification uses 0, and Linux 1.
pub const REASON_SET: u64 = 0xf;

/// Asks the host to end the VM.
pub const fn terminate(reason: Refusal) -> u64 {
    const REQUEST: u64 = 0x100;
    ((reason as u64) << 16) | (REASON_SET << 12) | REQUEST
}
