//! A copy between dm-crypt's pages and the device's.
//!
//! dm-crypt reads into its caller's pages and decrypts them there. Under SEV-SNP the kernel copies a
//! page's old content to the host's bounce buffer even for a read, and that may be plain text. Behind
//! a buffered loop device, the disk gets only pages that are zeroed or hold ciphertext.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::Advice;
use rustix::ioctl::{IntegerSetter, Opcode};

use crate::devices;

/// From `linux/loop.h`.
const LOOP_SET_FD: Opcode = 0x4c00;
const EVICTION_INTERVAL: Duration = Duration::from_millis(500);

#[expect(unsafe_code, reason = "a loop device has no interface but ioctl")]
pub(super) fn in_front_of(disk: &Path) -> io::Result<PathBuf> {
    let (path, open) =
        (devices::node("loop0"), |path: &Path| File::options().read(true).write(true).open(path));
    let (device, disk) = (open(&path)?, open(disk)?);
    let descriptor = disk.as_raw_fd().cast_unsigned() as usize;
    // SAFETY: this command takes a descriptor as its argument, and touches no memory of ours.
    unsafe { rustix::ioctl::ioctl(&device, IntegerSetter::<LOOP_SET_FD>::new_usize(descriptor)) }?;
    // Otherwise each block would be cached twice.
    std::thread::Builder::new().spawn(move || {
        while rustix::fs::fadvise(&disk, 0, None, Advice::DontNeed).is_ok() {
            std::thread::sleep(EVICTION_INTERVAL);
        }
    })?;
    Ok(path)
}
