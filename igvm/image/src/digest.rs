//! The SEV-SNP launch digest: a SHA-384 chain with one link for each page.

use sealroom_boot_layout::memory::PageBytes;
use sealroom_formats::Measurement;
use sha2::{Digest, Sha384};

/// The address at which KVM measures every VMSA.
pub(crate) const VMSA_ADDRESS: u64 = 0xffff_ffff_f000;

/// The page types of `SNP_LAUNCH_UPDATE`.
#[derive(Clone, Copy)]
pub(crate) enum Measured<'a> {
    Normal(&'a PageBytes),
    Vmsa(&'a PageBytes),
    /// Only other people's firmware has these.
    #[cfg(test)]
    Zero,
    Secrets,
    Cpuid,
}

/// The digest before any page.
pub(crate) const START: Measurement = Measurement::from_bytes([0; 48]);

/// Hashes the firmware's `PAGE_INFO` structure for one page.
pub(crate) fn extend(digest: Measurement, address: u64, page: Measured<'_>) -> Measurement {
    const PAGE_INFO_SIZE: u16 = 0x70;
    let (page_type, content): (u8, [u8; 48]) = match page {
        Measured::Normal(bytes) => (1, Sha384::digest(bytes).into()),
        Measured::Vmsa(bytes) => (2, Sha384::digest(bytes).into()),
        #[cfg(test)]
        Measured::Zero => (3, [0; 48]),
        Measured::Secrets => (5, [0; 48]),
        Measured::Cpuid => (6, [0; 48]),
    };
    let link = Sha384::new()
        .chain_update(digest.as_bytes())
        .chain_update(content)
        .chain_update(PAGE_INFO_SIZE.to_le_bytes())
        // No migration image, and no permissions for the lower VMPLs.
        .chain_update([page_type, 0, 0, 0, 0, 0])
        .chain_update(address.to_le_bytes());
    Measurement::from_bytes(link.finalize().into())
}

#[cfg(test)]
mod tests;
