//! Stands in for `/dev/kvm` and `/dev/sev` in the process that it is preloaded into, together with
//! `libsnp_emulator.so`. The real devices are never opened.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `SNP_MODEL_CHIP` | The key file of a simulated chip |
//! | `SNP_MODEL_QUIRKS` | Optional: `Quirks`, as JSON |
//! | `SNP_MODEL_TAP` | Optional: a pipe that receives all that the guest shows the host. It cannot be a file, since the jail lets no file grow |
#![allow(unsafe_code, reason = "it replaces functions of the C library, and calls the emulator")]

mod emulator;

use std::ffi::{CStr, c_char, c_int, c_uint, c_ulong, c_void};
use std::fs::File;
use std::os::fd::IntoRawFd;
use std::sync::{Arc, LazyLock};

use anyhow::Context;
use sealroom_fake_amd::FakeAmd;
use sealroom_snp_model::{Host, Settings};

/// The VMM opens both devices before it enters its jail.
static HOST: LazyLock<Arc<Host>> = LazyLock::new(|| {
    host().unwrap_or_else(|error| {
        eprintln!("snp-model: {error:#}");
        std::process::exit(2)
    })
});

fn host() -> anyhow::Result<Arc<Host>> {
    let chip = std::env::var_os("SNP_MODEL_CHIP").context("SNP_MODEL_CHIP is not set")?;
    let quirks = std::env::var("SNP_MODEL_QUIRKS").unwrap_or_else(|_| "{}".to_owned());
    Ok(Host::new(Settings {
        chip: FakeAmd::from_bytes(&std::fs::read(chip).context("SNP_MODEL_CHIP")?)?,
        quirks: serde_json::from_str(&quirks).context("SNP_MODEL_QUIRKS")?,
        emulator: Some(Box::new(emulator::Unicorn::create()?)),
        tap: std::env::var_os("SNP_MODEL_TAP")
            .map(File::create)
            .transpose()
            .context("SNP_MODEL_TAP")?,
    })?)
}

/// # Safety
///
/// As for the C library's function. On x86-64 a variadic argument is passed like any other.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn open64(path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
    // SAFETY: the caller passes a C string.
    let device = match unsafe { CStr::from_ptr(path) }.to_bytes() {
        b"/dev/kvm" => HOST.open_kvm(),
        b"/dev/sev" => HOST.open_sev(),
        // SAFETY: the arguments are the caller's own.
        _ => return unsafe { libc::openat(libc::AT_FDCWD, path, flags, mode) },
    };
    device.map_or(-1, IntoRawFd::into_raw_fd)
}

/// # Safety
///
/// As for [`open64`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
    // SAFETY: the caller upholds this function's contract.
    unsafe { open64(path, flags, mode) }
}

/// # Safety
///
/// As for the C library's function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ioctl(number: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    // SAFETY: the caller upholds this function's contract.
    unsafe { sealroom_snp_model::ioctl(number, request, argument) }
}
