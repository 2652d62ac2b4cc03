//! What an OVMF file tells its loader, as edk2's `OvmfPkg/ResetVector` lays it out.

use std::collections::BTreeMap;

use sealroom_boot_layout::memory::{PAGE_SIZE, Region};
use uuid::{Uuid, uuid};

use crate::OvmfError::{self, Expected, NoHashTable};
use crate::hashes::TABLE_BYTES;

/// The most bytes in all sections together. OVMF's come to about 128 KiB.
const MAX_SECTION_BYTES: u64 = 64 << 20;

const FOOTER: Uuid = uuid!("96b582de-1fb2-45f7-baea-a366c55a082d");
const METADATA: Uuid = uuid!("dc886566-984a-4798-a75e-5585a7bf67cc");
const RESET_BLOCK: Uuid = uuid!("00f771de-1a7e-4fcb-890e-68c77e2fb44e");
const HASH_TABLE: Uuid = uuid!("7255371f-3a3b-4b04-927b-1da6efa8d454");
/// The reset vector follows the footer table.
const BYTES_AFTER_FOOTER: usize = 32;

/// The launch instructions in an OVMF file that supports SEV-SNP.
#[derive(Debug, Clone)]
pub struct Firmware {
    pub(crate) sections: Vec<Section>,
    /// Where every vCPU but the first starts.
    pub(crate) reset_address: u32,
    hash_table: Option<u32>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Section {
    pub(crate) kind: Kind,
    pub(crate) region: Region,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Memory,
    Secrets,
    Cpuid,
    SvsmCallingArea,
    KernelHashes,
}

impl Firmware {
    /// Takes the file, or enough of its end.
    pub(crate) fn parse(file: &[u8]) -> Result<Self, OvmfError> {
        let table = footer_table(file)?;
        let word = |guid| table.get(&guid)?.first_chunk().copied().map(u32::from_le_bytes);
        let from_end = word(METADATA).ok_or(Expected(
            "SEV metadata: this firmware has no kernel hash table and no SEV-SNP support",
        ))?;
        let metadata = (file.len().checked_sub(from_end as usize))
            .ok_or(Expected("SEV metadata inside the file"))?;
        Ok(Self {
            sections: sections(&file[metadata..])?,
            reset_address: word(RESET_BLOCK)
                .filter(|address| *address != 0)
                .ok_or(Expected("an SEV-ES reset block"))?,
            // The builds that check no kernel have the entry too, with zeros.
            hash_table: word(HASH_TABLE).filter(|address| *address != 0),
        })
    }

    /// Where in its measured page the firmware looks for the kernel's hashes.
    pub(crate) fn hash_table_offset(&self) -> Result<usize, OvmfError> {
        let mut sections = self.sections.iter().filter(|it| it.kind == Kind::KernelHashes);
        let page = match (sections.next(), sections.next()) {
            (Some(section), None) => section.region,
            (None, _) => return Err(NoHashTable("no SNP_KERNEL_HASHES section")),
            _ => return Err(Expected("one SNP_KERNEL_HASHES section, found several")),
        };
        if page.size() != PAGE_SIZE {
            return Err(Expected("an SNP_KERNEL_HASHES section of one page"));
        }
        let address = self.hash_table.ok_or(NoHashTable("no address in the footer table"))?;
        (u64::from(address).checked_sub(page.start))
            .filter(|offset| offset + TABLE_BYTES <= PAGE_SIZE)
            .and_then(|offset| offset.try_into().ok())
            .ok_or(NoHashTable("its address lies outside the SNP_KERNEL_HASHES section"))
    }
}

fn footer_table(file: &[u8]) -> Result<BTreeMap<Uuid, &[u8]>, OvmfError> {
    let (_, mut rest, _) = last_entry(&file[..file.len().saturating_sub(BYTES_AFTER_FOOTER)])
        .filter(|(guid, ..)| *guid == FOOTER)
        .ok_or(Expected("OVMF firmware, which ends in a footer table"))?;
    let mut table = BTreeMap::new();
    while !rest.is_empty() {
        let (guid, data, before) =
            last_entry(rest).ok_or(Expected("entries that fit in the footer table"))?;
        // Readers disagree about which one counts.
        if table.insert(guid, data).is_some() {
            return Err(Expected("each entry once in the footer table"));
        }
        rest = before;
    }
    Ok(table)
}

/// An entry is its data, its whole size and its GUID. Returns GUID, data and what precedes them.
fn last_entry(bytes: &[u8]) -> Option<(Uuid, &[u8], &[u8])> {
    let (rest, guid) = bytes.split_last_chunk()?;
    let (rest, size) = rest.split_last_chunk()?;
    let start = bytes.len().checked_sub(u16::from_le_bytes(*size).into())?;
    let (before, data) = rest.split_at_checked(start)?;
    Some((Uuid::from_bytes_le(*guid), data, before))
}

fn sections(metadata: &[u8]) -> Result<Vec<Section>, OvmfError> {
    let ([signature, size, version, count], items) =
        (metadata.as_chunks().0.split_first_chunk())
            .ok_or(Expected("SEV metadata inside the file"))?;
    if signature != b"ASEV" {
        return Err(Expected("SEV metadata that starts with ASEV"));
    }
    let [size, version, count] = [*size, *version, *count].map(u32::from_le_bytes);
    if version != 1 {
        return Err(OvmfError::Version(version));
    }
    let items = (items.as_chunks().0.get(..count as usize))
        .filter(|items| 16 + size_of_val(*items) <= size as usize)
        .ok_or(Expected("sections that fit in the SEV metadata"))?;
    let sections = items.iter().map(|item| section(item.map(u32::from_le_bytes)));
    let sections = sections.collect::<Result<Vec<_>, _>>()?;
    if sections.iter().map(|section| section.region.size()).sum::<u64>() > MAX_SECTION_BYTES {
        return Err(Expected("sections of at most 64 MiB in all"));
    }
    Ok(sections)
}

fn section([address, size, kind]: [u32; 3]) -> Result<Section, OvmfError> {
    let kind = match kind {
        1 => Kind::Memory,
        2 => Kind::Secrets,
        3 => Kind::Cpuid,
        4 => Kind::SvsmCallingArea,
        0x10 => Kind::KernelHashes,
        kind => return Err(OvmfError::UnknownSection { kind, address }),
    };
    let region = Region::new(address.into(), u64::from(address) + u64::from(size));
    let refuse = |expected| Err(OvmfError::Section { address, size, expected });
    if !region.start.is_multiple_of(PAGE_SIZE) || !region.end.is_multiple_of(PAGE_SIZE) {
        return refuse("whole pages");
    }
    if matches!(kind, Kind::Secrets | Kind::Cpuid) && region.size() != PAGE_SIZE {
        return refuse("one page");
    }
    Ok(Section { kind, region })
}
