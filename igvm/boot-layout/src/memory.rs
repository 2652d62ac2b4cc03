//! Guest-physical addresses.
//!
//! The *stub* is the boot stub (the image's firmware). The *launch pages* are those that the host loads before the
//! VM starts, and that its launch digest covers.

/// The size of a page.
pub const PAGE_SIZE: u64 = 4096;
/// The bytes of one page.
pub type PageBytes = [u8; 4096];
/// One mebibyte.
pub const MIB: u64 = 1 << 20;
/// One gibibyte.
pub const GIB: u64 = 1 << 30;

/// The addresses from `start` up to but excluding `end`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Region {
    /// The first address.
    pub start: u64,
    /// The first address past the region.
    pub end: u64,
}

impl Region {
    /// The region from `start` to `end`.
    pub const fn new(start: u64, end: u64) -> Self {
        Self { start, end }
    }

    /// The size in bytes.
    pub const fn size(self) -> u64 {
        self.end - self.start
    }

    /// The address of each page.
    pub fn pages(self) -> impl Iterator<Item = u64> {
        (self.start / PAGE_SIZE..self.end / PAGE_SIZE).map(|frame| frame * PAGE_SIZE)
    }
}

/// The page that is never validated.
///
/// Every vCPU starts in real mode with its stack here, and the host may inject an interrupt before
/// its first instruction. Delivery then faults until the vCPU shuts down, so it never follows a
/// vector out of unmeasured memory.
pub const REAL_MODE_STACK: Region = Region::new(0xf000, 0x1_0000);
/// Where a PC has its video memory and ROMs. Linux scans it for firmware tables.
pub(crate) const LEGACY_ROMS: Region = Region::new(0xa_0000, MIB);

/// The stub's stack.
pub const STACK: Region = Region::new(MIB, 0x10_3000);
/// The stub's code and constants.
pub const STUB: Region = Region::new(STACK.end, 0x10_9000);
/// The part of the stub that only Linux runs, as a module. It follows the stub's magic number.
pub const VC_FILTER: Region = Region::new(STUB.start + 8, STUB.start + 8 + 256);
/// The top-level page table.
pub const PML4: u64 = STUB.end;
/// The page table of 1 GiB pages.
pub const PDPT: u64 = PML4 + PAGE_SIZE;
/// Linux's `struct boot_params`.
pub const BOOT_PARAMS: u64 = PDPT + PAGE_SIZE;
/// The kernel's command line.
pub const COMMAND_LINE: u64 = BOOT_PARAMS + PAGE_SIZE;
/// The [`BootPlan`](crate::BootPlan).
pub const BOOT_PLAN: u64 = COMMAND_LINE + PAGE_SIZE;
/// The `setup_data` node that leads to the CC blob. It lies in RAM, since Linux reads it through
/// `memremap`, which maps a reserved range as shared.
pub const SETUP_DATA: u64 = BOOT_PLAN + PAGE_SIZE / 2;
/// The EFI system table, whose one purpose is to lead Linux to [`UNACCEPTED`].
pub const EFI_TABLES: u64 = BOOT_PLAN + PAGE_SIZE * 3 / 4;
/// The ACPI tables, RSDP first.
pub const ACPI: u64 = BOOT_PLAN + PAGE_SIZE;
/// The confidential computing blob, which tells Linux where the next two pages are.
pub const CC_BLOB: u64 = ACPI + PAGE_SIZE;
/// The page that the security processor fills with the guest's keys.
pub const SECRETS: u64 = CC_BLOB + PAGE_SIZE;
/// The CPUID table, which the security processor checks.
pub const CPUID: u64 = SECRETS + PAGE_SIZE;
/// All the pages of RAM that a launch loads, and so validates.
pub const LAUNCH: Region = Region::new(STACK.start, CPUID + PAGE_SIZE);
/// The [table](crate::acceptance) of RAM that is not validated yet. The stub writes it.
pub const UNACCEPTED: Region = Region::new(LAUNCH.end, LAUNCH.end + 5 * PAGE_SIZE);

/// The one launch page outside RAM. It holds the reset vector.
pub const RESET_PAGE: u64 = 4 * GIB - PAGE_SIZE;
/// Where the first vCPU starts.
pub const RESET_VECTOR: u32 = 0xffff_fff0;
/// Where every other vCPU starts, and stays until Linux replaces its state.
pub const HALT_LOOP: u32 = 0xffff_f000;

/// Where the kernel's protected-mode code goes.
pub const KERNEL: u64 = 16 * MIB;
/// RAM below 4 GiB ends here at the latest.
pub(crate) const LOW_RAM_LIMIT: u64 = 3 * GIB;
/// Where the rest of RAM starts.
pub(crate) const HIGH_RAM: u64 = 4 * GIB;

/// The virtual addresses at which the stub sees the first GiB as the host does. All lower ones map
/// to themselves, as private memory.
pub const SHARED_WINDOW: Region = Region::new(511 * GIB, 512 * GIB);
/// The page table bit that marks private memory on every SEV-SNP processor.
pub const C_BIT: u64 = 1 << 51;
