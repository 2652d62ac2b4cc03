//! The boot stub: the image's firmware, and the first code that a guest runs. It checks the kernel and the initrd,
//! and enters Linux.
//!
//! Only what needs privileged instructions or raw addresses is here. The steps themselves are in
//! `sealroom_boot_layout::boot`, where tests reach them.
#![no_std]
#![no_main]

#[cfg(not(sha2_backend = "soft"))]
compile_error!("build in igvm/stub with RUSTFLAGS unset, so that .cargo/config.toml applies");

mod cpu;
mod guest;
mod refuse;

use core::arch::{asm, global_asm};
use core::ptr::with_exposed_provenance_mut;

use sealroom_boot_layout::memory::{self, PageBytes};
use sealroom_boot_layout::{BootPlan, acceptance, boot, linux};

global_asm!(
    include_str!("entry.s"),
    magic = const BootPlan::MAGIC,
    stub_start = const memory::STUB.start,
    stub_end = const memory::STUB.end,
    reset_page = const memory::RESET_PAGE,
    reset_vector = const memory::RESET_VECTOR,
    halt_loop = const memory::HALT_LOOP,
    pml4 = const memory::PML4,
    stack_top = const memory::STACK.end,
    main = sym main,
    options(att_syntax),
);
global_asm!(
    include_str!("vc_filter.s"),
    bytes = const memory::VC_FILTER.size(),
    options(att_syntax),
);
global_asm!(include_str!("builtins.s"), options(att_syntax));

extern "C" fn main() -> ! {
    let hints = match boot::prepare(&mut guest::Guest, plan()) {
        Ok(hints) => hints,
        Err(reason) => refuse::refuse(reason),
    };
    // SAFETY: these are two distinct launch pages (loaded and measured at launch), so mapped, private and valid,
    // and nothing else refers to them.
    let (boot_params, command_line) = unsafe {
        (&mut *at::<PageBytes>(memory::BOOT_PARAMS), &mut *at::<PageBytes>(memory::COMMAND_LINE))
    };
    linux::write_memory_map(boot_params, hints);
    linux::write_tsc_rate(command_line, hints);
    if plan().is_snp() {
        // SAFETY: `prepare` has validated these pages, and nothing else refers to them.
        let table = unsafe { &mut *at::<acceptance::Table>(memory::UNACCEPTED.start) };
        acceptance::write_table(table, plan(), hints);
    }
    // SAFETY: the checked kernel is in place, and the processor is as Linux's 64-bit boot protocol
    // asks: identity paging, flat segments 0x10 and 0x18, interrupts off.
    unsafe {
        asm!("jmp {}", in(reg) linux::ENTRY, in("rsi") boot_params, options(noreturn));
    }
}

fn plan() -> &'static BootPlan {
    // SAFETY: the plan lies in a launch page that nothing writes, and any bytes are a valid plan.
    unsafe { &*at(memory::BOOT_PLAN) }
}

fn at<T>(address: u64) -> *mut T {
    #[expect(clippy::cast_possible_truncation, reason = "pointers have 64 bits")]
    with_exposed_provenance_mut(address as usize)
}
