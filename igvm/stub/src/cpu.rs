//! Single privileged instructions, for the boot stub (the image's firmware).

use core::arch::asm;

use sealroom_boot_layout::boot::{PageSize, Validation};
use sealroom_boot_layout::ghcb;

/// Marks a private page as valid. Only for SEV-SNP.
///
/// # Safety
///
/// The page must hold nothing that the stub uses, since its content becomes undefined.
pub(crate) unsafe fn pvalidate(address: u64, size: PageSize) -> Validation {
    let (code, carry): (u32, u8);
    // SAFETY: the instruction affects only that page, which the caller guarantees to be unused.
    unsafe {
        asm!(
            "pvalidate",
            "setc {carry}",
            carry = lateout(reg_byte) carry,
            in("rax") address,
            in("ecx") u32::from(size == PageSize::Large),
            in("edx") 1,
            lateout("eax") code,
            options(nostack),
        );
    }
    Validation::from_registers(code, carry != 0)
}

/// Makes a GHCB MSR request, and returns the host's answer. Only for SEV-SNP.
pub(crate) fn vmgexit(request: u64) -> u64 {
    let (low, high): (u64, u64);
    // SAFETY: the host sees and sets this one MSR. The other registers and private memory are out
    // of its reach.
    unsafe {
        asm!(
            "wrmsr",
            "rep vmmcall",
            "rdmsr",
            in("ecx") ghcb::MSR,
            inout("rax") request & 0xffff_ffff => low,
            inout("rdx") request >> 32 => high,
            options(nostack),
        );
    }
    (high << 32) | low
}

/// Writes to an I/O port. Not for SEV-SNP, where it traps.
pub(crate) fn write_port(port: u16, value: u8) {
    // SAFETY: no port of this machine reaches memory.
    unsafe { asm!("out dx, al", in("dx") port, in("al") value, options(nomem, nostack)) };
}

/// Reads an I/O port. Not for SEV-SNP, where it traps.
pub(crate) fn read_port(port: u16) -> u8 {
    let value;
    // SAFETY: no port of this machine reaches memory.
    unsafe { asm!("in al, dx", in("dx") port, out("al") value, options(nomem, nostack)) };
    value
}

/// Stops for good: with no IDT, the exception becomes a triple fault.
pub(crate) fn shut_down() -> ! {
    // SAFETY: it touches nothing and never returns.
    unsafe { asm!("ud2", options(noreturn, nomem, nostack)) }
}
