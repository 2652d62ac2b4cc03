//! The SEV-SNP launch digest: a SHA-384 chain with one step for each page.

use sealroom_boot_layout::memory::PageBytes;
use sealroom_util::Measurement;
use sha2::{Digest, Sha384};

pub use crate::vmsa::at_reset;

/// The address at which KVM measures every VMSA.
pub const VMSA_ADDRESS: u64 = 0xffff_ffff_f000;

/// The page types of `SNP_LAUNCH_UPDATE`.
#[derive(Debug, Clone, Copy)]
pub enum Measured<'a> {
    /// Bytes that the loader chose.
    Normal(&'a PageBytes),
    /// The first state of a vCPU.
    Vmsa(&'a PageBytes),
    /// A page that the security processor clears.
    Zero,
    /// A page that keeps whatever the host put there.
    Unmeasured,
    /// The guest's keys.
    Secrets,
    /// The CPUID table.
    Cpuid,
}

/// The digest before any page.
pub const START: Measurement = Measurement::from_bytes([0; 48]);

/// Hashes the firmware's `PAGE_INFO` structure for each page, which comes with its address.
pub fn extend<'a>(
    digest: Measurement,
    pages: impl IntoIterator<Item = (u64, Measured<'a>)>,
) -> Measurement {
    const PAGE_INFO_SIZE: u16 = 0x70;
    // Most of a firmware file is padding, and all vCPUs but the first start alike.
    let mut previous: Option<(&PageBytes, [u8; 48])> = None;
    let mut hash = |bytes: &'a PageBytes| match previous {
        Some((same, hash)) if same == bytes => hash,
        _ => previous.insert((bytes, Sha384::digest(bytes).into())).1,
    };
    pages.into_iter().fold(digest, |digest, (address, page)| {
        let (page_type, content) = match page {
            Measured::Normal(bytes) => (1, hash(bytes)),
            Measured::Vmsa(bytes) => (2, hash(bytes)),
            Measured::Zero => (3, [0; 48]),
            Measured::Unmeasured => (4, [0; 48]),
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
    })
}
