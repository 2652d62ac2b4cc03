//! The sockets that hostd passes.

use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixStream;

use anyhow::ensure;

const FIRST: RawFd = 3;

/// Takes `count` descriptors from 3 on. Call it once, before this process opens anything.
#[expect(unsafe_code, reason = "inherited descriptors have no owner yet")]
pub(crate) fn sockets(count: usize) -> anyhow::Result<Vec<UnixStream>> {
    let take = |descriptor| {
        // SAFETY: this only asks whether the number is open.
        let is_open = unsafe { libc::fcntl(descriptor, libc::F_GETFD) } >= 0;
        ensure!(is_open, "expected a socket as descriptor {descriptor}");
        // SAFETY: it is open, and since nothing here has opened a file yet, nothing owns it.
        Ok(unsafe { UnixStream::from_raw_fd(descriptor) })
    };
    (FIRST..).take(count).map(take).collect()
}
