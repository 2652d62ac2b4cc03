//! Fills the launch pages: the VM's initial memory, which the launch digest covers.

use sealroom_boot_layout::BootPlan;
use sealroom_boot_layout::memory::{
    ACPI, BOOT_PARAMS, BOOT_PLAN, C_BIT, CC_BLOB, COMMAND_LINE, CPUID, EFI_TABLES, GIB, PAGE_SIZE,
    PDPT, PML4, PageBytes, SECRETS, SETUP_DATA, SHARED_WINDOW, STUB, VC_FILTER,
};
use zerocopy::{FromZeros, IntoBytes};

use crate::kernel::Linux;
use crate::launch::offset_in_ram;
use crate::{ImageError, LaunchRam, Platform, acpi, efi};

/// The boot stub (the image's firmware), which is linked as a flat file: its part in RAM, then the reset page.
pub(crate) struct Stub<'a> {
    body: &'a [u8],
    pub(crate) reset_page: &'a PageBytes,
}

impl<'a> Stub<'a> {
    pub(crate) fn new(file: &'a [u8]) -> Result<Self, ImageError> {
        file.split_last_chunk()
            .filter(|(body, _)| body.len() as u64 == STUB.size())
            .filter(|(body, _)| body.starts_with(&BootPlan::MAGIC.to_le_bytes()))
            .map(|(body, reset_page)| Self { body, reset_page })
            .ok_or_else(|| ImageError::part("stub", "expected the boot stub of this version"))
    }
}

/// The code in the file of a `stub` that keeps a workload's registers from the host.
#[expect(clippy::cast_possible_truncation, reason = "the region is tiny")]
pub fn vc_filter(stub: &[u8]) -> Result<&[u8], ImageError> {
    let [start, end] = [VC_FILTER.start, VC_FILTER.end].map(|it| (it - STUB.start) as usize);
    Ok(&Stub::new(stub)?.body[start..end])
}

/// The launch pages in RAM for one platform and vCPU count.
pub(crate) fn fill(
    stub: &Stub<'_>,
    linux: &Linux,
    command_line: &str,
    platform: Platform,
    vcpus: u32,
) -> LaunchRam {
    let mut ram = LaunchRam::new_zeroed();
    let mut put = |address: u64, bytes: &[u8]| {
        ram[offset_in_ram(address)..][..bytes.len()].copy_from_slice(bytes);
    };
    let private = match platform {
        Platform::Snp => C_BIT,
        Platform::Simulated => 0,
    };
    put(STUB.start, stub.body);
    put(PML4, &(PDPT | private | PRESENT_WRITABLE).to_le_bytes());
    put(PDPT, &gigabyte_pages(private));
    put(BOOT_PARAMS, &linux.boot_params(platform));
    put(COMMAND_LINE, command_line.as_bytes());
    put(BOOT_PLAN, linux.plan(platform).as_bytes());
    put(ACPI, &acpi::tables(vcpus));
    if platform == Platform::Snp {
        put(SETUP_DATA, &setup_data());
        put(EFI_TABLES, &efi::tables());
        put(CC_BLOB, &cc_blob());
    }
    ram
}

const PRESENT_WRITABLE: u64 = 0b11;

/// Maps each address below the shared window (the stub's view of the host's memory) to itself, and the window to
/// the first GiB.
fn gigabyte_pages(private: u64) -> Vec<u8> {
    const LEAF: u64 = PRESENT_WRITABLE | 1 << 7;
    (0..SHARED_WINDOW.start / GIB)
        .map(|index| (index * GIB) | private | LEAF)
        .chain([LEAF])
        .flat_map(u64::to_le_bytes)
        .collect()
}

/// Linux's `struct cc_setup_data`. The decompressor ignores `boot_params.cc_blob_address`.
fn setup_data() -> Vec<u8> {
    const NO_NEXT: u64 = 0;
    const SETUP_CC_BLOB: u32 = 7;
    let address = &CC_BLOB.to_le_bytes()[..4];
    let length = 4_u32.to_le_bytes();
    let kind = SETUP_CC_BLOB.to_le_bytes();
    [&NO_NEXT.to_le_bytes()[..], &kind, &length, address].concat()
}

/// Linux's `struct cc_blob_sev_info`. Each 32-bit length is followed by 32 reserved bits.
fn cc_blob() -> Vec<u8> {
    const MAGIC: u64 = 0x4544_4d41;
    const VERSION: u64 = 1 << 32;
    [MAGIC | VERSION, SECRETS, PAGE_SIZE, CPUID, PAGE_SIZE]
        .into_iter()
        .flat_map(u64::to_le_bytes)
        .collect()
}
