//! The scratch disk: ext4 on dm-crypt on dm-integrity on a loop device on the host's file.
//!
//! Each block is encrypted with AES-256-GCM. Its nonce and its tag go to a RAM disk, so the host holds nothing
//! but ciphertext, and only a block's latest ciphertext decrypts. The file has no header, and ext4 reads no
//! block that it has not written.

mod ext4;
mod faults;

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};

use rustix::mount::MountFlags;

pub use self::faults::Faults;
use crate::buffer::{Buffer, Disk};
use crate::device_mapper::Table;
use crate::error::{BootError, Step};
use crate::store::{self, STORE};
use crate::{CGROUP, Confinement, devices, mounts, require_init, settings};
use sealroom_guest_contract::BLOCK_BYTES;

const DEVICE: &str = "vdb";
/// Reading inodes ahead would go one block past their table, which may never have been written.
const MOUNT_OPTIONS: &CStr = c"errors=remount-ro,inode_readahead_blks=0";
/// GCM's tag and its nonce.
const TAG_BYTES: u64 = 16 + 12;
/// The memory that must remain for the workload after the tags. The host may have given the guest less
/// memory than was asked for.
const MIN_WORKLOAD_BYTES: u64 = 32 << 20;

pub(crate) fn is_attached() -> Result<bool, BootError> {
    devices::node(DEVICE).try_exists().step("look for a scratch disk")
}

/// Puts all that the workload writes on an empty file system of `mib` MiB, under a new `key` that the caller
/// forgets.
pub fn mount_scratch_disk(
    mib: u32,
    key: &[u8; 32],
    confinement: &Confinement,
) -> Result<Faults, BootError> {
    require_init()?;
    let disk = devices::node(DEVICE);
    let bytes = u64::from(mib) << 20;
    let tags = bytes / BLOCK_BYTES as u64 * TAG_BYTES;
    let check = || match File::open(&disk)?.seek(SeekFrom::End(0))? {
        actual if actual != bytes => {
            Err(io::Error::other(format!("expected {bytes} bytes, found {actual}")))
        }
        _ if tags + MIN_WORKLOAD_BYTES > confinement.memory => {
            Err(io::Error::other("its tags need more memory"))
        }
        _ => Ok(()),
    };
    check().step("use the host's disk")?;
    devices::limit_requests(DEVICE)?;

    let table = |kind, parameters| Table { kind, bytes, parameters, is_writable: true }.start();
    let buffer = Buffer::in_front_of(&disk, Disk::Scratch).step("buffer the disk")?;
    let tagged = format!(
        "{} 0 {TAG_BYTES} D 3 meta_device:{} block_size:{BLOCK_BYTES} journal_sectors:0",
        buffer.device.display(),
        devices::node("ram0").display()
    );
    buffer.keep_empty().step("buffer the disk")?;
    let tagged = table("integrity", tagged).step("keep the disk's tags")?;
    let sealed = format!(
        "capi:gcm(aes)-random {} 0 {} 0 2 integrity:{TAG_BYTES}:aead sector_size:{BLOCK_BYTES}",
        hex::encode(key),
        tagged.display()
    );
    let sealed = table("crypt", sealed).step("encrypt the disk")?;

    File::options()
        .write(true)
        .open(&sealed)
        .and_then(|device| ext4::format(&device, bytes))
        .step("format the disk")?;
    let flags = mounts::PROGRAMS | MountFlags::NOATIME;
    rustix::mount::mount(&sealed, STORE, "ext4", flags, MOUNT_OPTIONS).step("mount the disk")?;
    store::lay_out(&confinement.settings().user).step("give the disk to the workload")?;
    confinement.renew_views();

    settings::write(&format!("{CGROUP}/memory.max"), &(confinement.memory - tags).to_string())?;
    // Files that stream through the cache would count as thrashing.
    settings::write("/sys/kernel/mm/lru_gen/min_ttl_ms", "0")?;
    // The OOM killer's list of tasks could push a disk fault out of the kernel's log.
    settings::write("/proc/sys/vm/oom_dump_tasks", "0")?;
    Faults::from_now_on().step("watch the disk")
}
