//! A software model of an SEV-SNP host, which answers the real VMM's ioctls. It is for tests, and
//! gives no confidentiality.
//!
//! It follows Linux 6.12's `arch/x86/kvm/svm/sev.c` and what that file expects of the firmware.
//! Nobody has compared it with hardware. It shares no code with the digests that it is compared
//! with.
//!
//! A launch needs only this crate. Running a guest also needs an [`Emulator`], which
//! `hostd/snp-preload` supplies.
#![allow(clippy::cast_possible_truncation, reason = "registers are cut as the hardware cuts them")]

mod apic;
mod cpuid;
mod firmware;
mod ghcb;
mod guest_message;
mod host;
mod io_apic;
mod ioctl;
mod kvm_run;
mod launch;
mod memory;
mod msr;
mod page_state;
mod processor;
pub mod tap;
mod vcpu;
mod vm;
mod vmsa;

pub use firmware::Launched;
pub use host::{Host, Quirks, Settings};
pub use ioctl::ioctl;
pub use memory::{Access, Memory};
pub use processor::{Core, Emulator};

const PAGE_SIZE: u64 = 4096;
type Page = [u8; PAGE_SIZE as usize];
type Result<T> = rustix::io::Result<T>;

fn require(holds: bool, otherwise: rustix::io::Errno) -> Result<()> {
    holds.then_some(()).ok_or(otherwise)
}

/// Logs what a real host could not see: why a guest is about to fail.
fn note(what: std::fmt::Arguments<'_>) {
    let line = format!("snp-model: {what}\n");
    drop(std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()));
}
