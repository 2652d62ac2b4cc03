//! The real machine behind `boot::prepare`, which holds the steps of the boot stub (the image's firmware).
//!
//! Every address comes from that function, which derives it from the measured plan and the
//! bounded hints (the host's RAM size and TSC rate). It names no launch page (one that was loaded and measured at
//! launch), so never the stub's own code or stack, and it touches private memory only after validating it. The
//! layout crate's tests check both properties.

use core::arch::asm;

use sealroom_boot_layout::RawHints;
use sealroom_boot_layout::boot::{Machine, PageSize, Validation};
use sealroom_boot_layout::memory::{PAGE_SIZE, Region, SHARED_WINDOW};
use sha2::{Digest, Sha384};

use crate::{at, cpu};

pub(crate) struct Guest;

impl Machine for Guest {
    fn read_hints(&mut self, address: u64) -> RawHints {
        // SAFETY: the window maps the staging area (the RAM that is shared with the host), and any bytes are valid
        // raw hints. The read is volatile, so the value that gets checked is the value that gets used.
        unsafe { at::<RawHints>(SHARED_WINDOW.start + address).read_volatile() }
    }

    fn validate(&mut self, address: u64, size: PageSize) -> Validation {
        // SAFETY: it is no launch page, and nothing has used it as private memory yet.
        let outcome = unsafe { cpu::pvalidate(address, size) };
        if outcome == Validation::Done {
            Region::new(address, address + size as u64).pages().for_each(evict_stale_lines);
        }
        outcome
    }

    fn zero(&mut self, region: Region) {
        // SAFETY: the region is valid private memory that nothing refers to. It may start at
        // address zero, which no Rust pointer may write to.
        unsafe {
            asm!(
                "rep stosq",
                inout("rdi") region.start => _,
                inout("rcx") region.size() / 8 => _,
                in("rax") 0_u64,
                options(nostack),
            );
        }
    }

    fn copy_from_host(&mut self, source: Region, destination: u64) {
        // SAFETY: the destination is valid private memory that nothing refers to. The host may
        // change the source meanwhile, so the compiler is never shown it.
        unsafe {
            asm!(
                "rep movsq",
                "mov rcx, {tail}",
                "rep movsb",
                tail = in(reg) source.size() % 8,
                inout("rsi") SHARED_WINDOW.start + source.start => _,
                inout("rdi") destination => _,
                inout("rcx") source.size() / 8 => _,
                options(nostack),
            );
        }
    }

    fn sha384(&mut self, region: Region) -> [u8; 48] {
        #[expect(clippy::cast_possible_truncation, reason = "sizes have 64 bits")]
        let size = region.size() as usize;
        // SAFETY: the region is private memory that was just written, and only this vCPU runs.
        Sha384::digest(unsafe { core::slice::from_raw_parts(at::<u8>(region.start), size) }).into()
    }
}

/// Reads both ends of a page that was just validated, as Linux's `sev_evict_cache` does. Some
/// processors would otherwise keep cache lines from before the page became private.
fn evict_stale_lines(page: u64) {
    // SAFETY: the page is mapped and valid, and is only read.
    unsafe {
        asm!(
            "mov {byte}, [{page}]",
            "mov {byte}, [{page} + {last}]",
            page = in(reg) page,
            last = const PAGE_SIZE - 1,
            byte = out(reg_byte) _,
            options(nostack, readonly),
        );
    }
}
