//! The size of a workspace in memory. It is a share of what is free at boot, which varies a little.

use std::ffi::CString;
use std::io;

use rustix::fs::statvfs;
use rustix::mount::{MountFlags, mount_remount};
use sealroom_guest_boot::WORKSPACE;

/// More than one boot or one release has differed from another.
const SLACK_BYTES: u64 = 12 << 20;

/// Lets `fill` take a little more than there is. The limit then stays at what it took.
pub(super) fn with_more(fill: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let before = statvfs(WORKSPACE)?;
    let slack = SLACK_BYTES / before.f_frsize;
    resize(before.f_blocks + slack, before.f_files + slack)?;
    fill()?;
    let after = statvfs(WORKSPACE)?;
    resize(
        before.f_blocks.max(after.f_blocks - after.f_bfree),
        before.f_files.max(after.f_files - after.f_ffree),
    )
}

fn resize(blocks: u64, files: u64) -> io::Result<()> {
    let options = CString::new(format!("nr_blocks={blocks},nr_inodes={files}"))?;
    Ok(mount_remount(WORKSPACE, MountFlags::NOSUID | MountFlags::NODEV, options)?)
}
