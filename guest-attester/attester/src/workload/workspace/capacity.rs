//! The size limit of the tmpfs that holds the workload's files. It is a share of what is free at boot, which
//! varies a little.

use std::ffi::CString;
use std::io;

use rustix::fs::statvfs;
use rustix::mount::{MountFlags, mount_remount};
use sealroom_guest_boot::WORKSPACE;

/// More than the size has varied between boots or between versions of Sealroom.
const SLACK_BYTES: u64 = 12 << 20;
/// overlayfs makes a few files when it is mounted, or else stays read-only.
const SPARE_FILES: u64 = 16;

/// Raises the size limit a little while `fill` runs, and then lowers it as far as the content allows.
pub(super) fn with_slack<T>(fill: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let before = statvfs(WORKSPACE)?;
    let slack = SLACK_BYTES / before.f_frsize;
    resize(before.f_blocks + slack, before.f_files + slack)?;
    let filled = fill()?;
    let after = statvfs(WORKSPACE)?;
    resize(
        before.f_blocks.max(after.f_blocks - after.f_bfree),
        before.f_files.max(after.f_files - after.f_ffree + SPARE_FILES),
    )?;
    Ok(filled)
}

fn resize(blocks: u64, files: u64) -> io::Result<()> {
    let options = CString::new(format!("nr_blocks={blocks},nr_inodes={files}"))?;
    Ok(mount_remount(WORKSPACE, MountFlags::NOSUID | MountFlags::NODEV, options)?)
}
