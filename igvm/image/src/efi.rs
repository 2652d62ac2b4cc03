//! Just enough of EFI's tables for Linux to find its table of unaccepted memory. There are no EFI services.

use sealroom_boot_layout::memory::{BOOT_PLAN, EFI_TABLES, UNACCEPTED};

const SYSTEM_TABLE_SIZE: u64 = 120;
const CONFIGURATION: u64 = EFI_TABLES + SYSTEM_TABLE_SIZE;
const MEMORY_MAP: u64 = CONFIGURATION + 24;
const DESCRIPTOR_SIZE: u64 = 40;
const VENDOR: u64 = MEMORY_MAP + DESCRIPTOR_SIZE;

/// The tables as they lie from [`EFI_TABLES`] on.
pub(crate) fn tables() -> Vec<u8> {
    const SIGNATURE: u64 = u64::from_le_bytes(*b"IBI SYST");
    const REVISION: u64 = 2 << 16;
    /// d5d1de3c-105c-44f9-9ea9-bcef98120031
    const UNACCEPTED_GUID: [u64; 2] = [0x44f9_105c_d5d1_de3c, 0x3100_1298_efbc_a99e];
    const LOADER_DATA: u64 = 2;

    let header = [SIGNATURE, REVISION | SYSTEM_TABLE_SIZE << 32, 0, VENDOR];
    let no_consoles_or_services = [0; 9];
    // Linux takes its RAM from the e820 map. This one offers no room, so the kernel stays in the pages that the stub
    // has validated, and KASLR moves only its virtual address.
    let descriptor = [LOADER_DATA, BOOT_PLAN, 0, 1, 0];
    let words = [
        &header[..],
        &no_consoles_or_services,
        &[1, CONFIGURATION],
        &UNACCEPTED_GUID,
        &[UNACCEPTED.start],
        &descriptor,
    ];
    let vendor = "Sealroom".encode_utf16().flat_map(u16::to_le_bytes);
    words.concat().into_iter().flat_map(u64::to_le_bytes).chain(vendor).collect()
}

/// Linux's `struct efi_info`, as pairs of its 32-bit fields.
pub(crate) fn info() -> [u64; 3] {
    const LOADER: u64 = u32::from_le_bytes(*b"EL64") as u64;
    const DESCRIPTOR_VERSION: u64 = 1;
    [
        LOADER | EFI_TABLES << 32,
        DESCRIPTOR_SIZE | DESCRIPTOR_VERSION << 32,
        MEMORY_MAP | DESCRIPTOR_SIZE << 32,
    ]
}
