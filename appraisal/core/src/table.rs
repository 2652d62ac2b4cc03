//! The certificate table of AMD's GHCB specification, in which a host passes certificates to its
//! guest.

use crate::{EndorsementError, Endorsements};

const TABLE_ENTRY_LEN: usize = 24;
const MAX_TABLE_ENTRIES: usize = 64;
/// The table entries that hold a VCEK, a VLEK, an ASK or ASVK, an ARK and a CRL.
const KNOWN_GUIDS: [u128; 5] = [
    0x63da758d_e664_4564_adc5_f4b93be8accd,
    0xa8074bc2_a25a_483e_aae6_39c045a0b8a1,
    0x4ab7b379_bbac_4fe4_a02f_05aef327c782,
    0xc0b406a4_a803_4952_9743_3fb6014cd0ae,
    0x92f81bc3_5811_4d3d_97ff_d19f88dc67ea,
];

impl Endorsements {
    /// Whether `bytes` start as a certificate table does. The table may still be broken.
    pub fn begins_certificate_table(bytes: &[u8]) -> bool {
        (bytes.as_chunks::<TABLE_ENTRY_LEN>().0.iter().take(MAX_TABLE_ENTRIES))
            .take_while(|entry| **entry != [0; TABLE_ENTRY_LEN])
            .any(|entry| entry.first_chunk().copied().is_some_and(is_known))
    }

    /// Reads the table that a host hands its guest with an extended report.
    ///
    /// Empty input is an empty set. Entries of unknown kinds are passed over.
    pub fn from_certificate_table(table: &[u8]) -> Result<Self, EndorsementError> {
        let mut endorsements = Self::default();
        if table.is_empty() {
            return Ok(endorsements);
        }
        for entry in table.as_chunks::<TABLE_ENTRY_LEN>().0.iter().take(MAX_TABLE_ENTRIES + 1) {
            if *entry == [0; TABLE_ENTRY_LEN] {
                return Ok(endorsements);
            }
            let [guid @ .., o0, o1, o2, o3, l0, l1, l2, l3] = *entry;
            let offset = u32::from_le_bytes([o0, o1, o2, o3]) as usize;
            let length = u32::from_le_bytes([l0, l1, l2, l3]) as usize;
            let content = table
                .get(offset..)
                .and_then(|rest| rest.get(..length))
                .ok_or(EndorsementError::Table("has an entry that points past its end"))?;
            if is_known(guid) && !content.is_empty() {
                endorsements.add_der_or_pem(content)?;
            }
        }
        Err(EndorsementError::Table("has no terminating entry"))
    }
}

/// Some hosts write the first three groups of a GUID little-endian.
fn is_known(guid: [u8; 16]) -> bool {
    let mut swapped = guid;
    for group in [0..4, 4..6, 6..8] {
        swapped[group].reverse();
    }
    [guid, swapped].iter().any(|guid| KNOWN_GUIDS.contains(&u128::from_be_bytes(*guid)))
}
