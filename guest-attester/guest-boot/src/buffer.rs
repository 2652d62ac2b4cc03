//! A loop device in front of a disk, which keeps the readers' own pages away from the host.
//!
//! The kernel copies a page's old content to the host's bounce buffer even for a read. With O_DIRECT
//! that page is the workload's, and dm-crypt reads into its caller's pages too. Behind a buffered loop
//! device, a disk gets only pages that are zeroed or hold ciphertext.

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

/// Each disk uses the loop device with its discriminant's number.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Disk {
    Root,
    Scratch,
}

pub(crate) struct Buffer {
    /// What to use in place of the disk.
    pub(crate) device: PathBuf,
    disk: File,
}

impl Buffer {
    #[expect(unsafe_code, reason = "a loop device has no interface but ioctl")]
    pub(crate) fn in_front_of(path: &Path, kind: Disk) -> io::Result<Self> {
        let open = |path: &Path| File::options().read(true).write(kind == Disk::Scratch).open(path);
        let device = devices::node(format!("loop{}", kind as u8));
        let control = open(&device)?;
        let disk = open(path)?;
        let descriptor = disk.as_raw_fd().cast_unsigned() as usize;
        // SAFETY: this command takes a descriptor as its argument, and touches no memory of ours.
        unsafe {
            rustix::ioctl::ioctl(&control, IntegerSetter::<LOOP_SET_FD>::new_usize(descriptor))
        }?;
        Ok(Self { device, disk })
    }

    /// Starts a thread, without which each block would stay cached twice.
    pub(crate) fn keep_empty(self) -> io::Result<()> {
        let evict = move || {
            while rustix::fs::fadvise(&self.disk, 0, None, Advice::DontNeed).is_ok() {
                std::thread::sleep(EVICTION_INTERVAL);
            }
        };
        std::thread::Builder::new().spawn(evict).map(drop)
    }
}
