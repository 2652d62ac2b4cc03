//! What the boot stub (the image's firmware) adds to Linux's measured parameters: the memory map and the TSC rate.
//!
//! Offsets are those of Linux's `Documentation/arch/x86/zero-page.rst`.

use crate::Hints;
use crate::memory::{ACPI, CC_BLOB, KERNEL, LAUNCH, LEGACY_ROMS, PageBytes, REAL_MODE_STACK};

/// The kernel's 64-bit entry point.
pub const ENTRY: u64 = KERNEL + 0x200;
/// The measured command line starts with this many spaces, which the stub writes over.
pub const TSC_FIELD_SIZE: usize = 24;

const E820_COUNT: usize = 0x1e8;
const E820_TABLE: usize = 0x2d0;
const E820_ENTRY_SIZE: usize = 20;

const RAM: u32 = 1;
const RESERVED: u32 = 2;
const ACPI_TABLES: u32 = 3;

/// Writes the e820 map into `boot_params`.
pub fn write_memory_map(boot_params: &mut PageBytes, hints: Hints) {
    let high = hints.high_ram();
    let map = [
        (0, REAL_MODE_STACK.start, RAM),
        (REAL_MODE_STACK.start, REAL_MODE_STACK.end, RESERVED),
        (REAL_MODE_STACK.end, LEGACY_ROMS.start, RAM),
        (LEGACY_ROMS.start, LEGACY_ROMS.end, RESERVED),
        (LAUNCH.start, ACPI, RAM),
        // Not reserved: `ioremap` would map the tables as shared, and run the host's AML.
        (ACPI, CC_BLOB, ACPI_TABLES),
        (CC_BLOB, LAUNCH.end, RESERVED),
        (LAUNCH.end, hints.low_ram().end, RAM),
        (high.start, high.end, RAM),
    ];
    let (slots, _) = boot_params[E820_TABLE..].as_chunks_mut::<E820_ENTRY_SIZE>();
    let entries = map.iter().filter(|(start, end, _)| start < end);
    let mut count = 0;
    for (slot, (start, end, kind)) in slots.iter_mut().zip(entries) {
        slot[..8].copy_from_slice(&start.to_le_bytes());
        slot[8..16].copy_from_slice(&(end - start).to_le_bytes());
        slot[16..].copy_from_slice(&kind.to_le_bytes());
        count += 1;
    }
    boot_params[E820_COUNT] = count;
}

/// Writes `tsc_early_khz=` over the spaces that start `command_line`.
pub fn write_tsc_rate(command_line: &mut PageBytes, hints: Hints) {
    const NAME: &[u8] = b"tsc_early_khz=";
    let (name, value) = command_line[..TSC_FIELD_SIZE].split_at_mut(NAME.len());
    name.copy_from_slice(NAME);
    let mut rest = hints.tsc_khz();
    // No leading zero, which the kernel would read as octal.
    for digit in value[..=rest.ilog10() as usize].iter_mut().rev() {
        *digit = b'0' + (rest % 10) as u8;
        rest /= 10;
    }
}
