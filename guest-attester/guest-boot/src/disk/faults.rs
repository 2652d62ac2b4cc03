//! Noticing that the host has changed or failed the disk.
//!
//! A program gets an I/O error for that, and may take it for the end of its input. After a failed
//! write it may even read zeros. Only the kernel's log tells of every such case.

use std::fs::File;
use std::io::{self, Read};
use std::sync::{Mutex, PoisonError};

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{Mode, OFlags};

use crate::devices;

/// The kernel limits the rate of these by the host's clock, and over all disks. So the first since
/// the boot counts, whichever disk it is about.
const ERRORS: [&str; 6] = [
    " error, dev ",
    "I/O error",
    "AEAD ERROR",
    "EXT4-fs error",
    "EXT4-fs warning",
    "beyond end of device",
];
/// Once the disk is mounted, every kernel message that starts with one of these reports a fault.
const SUBJECTS: [&str; 4] = ["vdb: ", "virtio_blk ", "loop0: ", "device-mapper: "];
const MAX_RECORD_BYTES: usize = 8192;

/// Watches the kernel's log for disk faults.
#[derive(Debug)]
pub struct Faults {
    log: File,
    found: Mutex<Option<String>>,
}

impl Faults {
    pub(super) fn from_now_on() -> io::Result<Self> {
        let log: File = rustix::fs::open(
            devices::node("kmsg"),
            OFlags::NONBLOCK | OFlags::CLOEXEC,
            Mode::empty(),
        )?
        .into();
        let mut first = [0; MAX_RECORD_BYTES];
        let length = (&log).read(&mut first)?;
        // A record's second field counts from the boot.
        if first[..length].split(|byte| *byte == b',').nth(1) != Some(b"0") {
            return Err(io::Error::other("the start of the kernel's log is lost"));
        }
        match first_fault(&log, &[]) {
            Some(fault) => Err(io::Error::other(fault)),
            None => Ok(Self { log, found: Mutex::default() }),
        }
    }

    /// Fails if anything has gone wrong up to this moment, and from then on.
    pub fn check(&self) -> io::Result<()> {
        let mut found = self.found.lock().unwrap_or_else(PoisonError::into_inner);
        *found = found.take().or_else(|| first_fault(&self.log, &SUBJECTS));
        found.as_ref().map_or(Ok(()), |line| {
            Err(io::Error::other(format!(
                "the host has changed or failed the scratch disk: {line}"
            )))
        })
    }

    /// Blocks until [`Self::check`] fails.
    pub fn wait(&self) {
        // Another thread's check may read the record first.
        let timeout = rustix::event::Timespec { tv_sec: 1, tv_nsec: 0 };
        while self.check().is_ok() {
            let _ =
                rustix::event::poll(&mut [PollFd::new(&self.log, PollFlags::IN)], Some(&timeout));
        }
    }
}

/// Each read yields one record: fields, a semicolon, a line, and perhaps more lines.
fn first_fault(mut log: impl Read, subjects: &[&str]) -> Option<String> {
    let mut record = [0; MAX_RECORD_BYTES];
    loop {
        let length = match log.read(&mut record) {
            Ok(length) => length,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return None,
            Err(error) => return Some(format!("the kernel's log has a gap ({error})")),
        };
        let text = String::from_utf8_lossy(&record[..length]);
        let line =
            text.split_once(';').and_then(|(_, rest)| rest.lines().next()).unwrap_or_default();
        if ERRORS.iter().any(|words| line.contains(words))
            || subjects.iter().any(|subject| line.starts_with(subject))
        {
            return Some(line.to_owned());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Ends(io::ErrorKind);

    impl Read for Ends {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(self.0.into())
        }
    }

    #[test]
    fn a_failed_request_a_new_size_and_a_gap_are_faults() {
        let is_fault = |line: &str, end| {
            first_fault(format!("3,1,2,-;{line}\n").as_bytes().chain(Ends(end)), &SUBJECTS)
                .is_some()
        };
        for line in [
            "I/O error, dev vda, sector 8 op 0x0:(READ)",
            "vdb: detected capacity change from 8 to 0",
        ] {
            assert!(is_fault(line, io::ErrorKind::WouldBlock));
        }
        assert_eq!(
            [io::ErrorKind::WouldBlock, io::ErrorKind::BrokenPipe]
                .map(|end| is_fault("sh[7]: segfault at 0 in libopenvdb.so", end)),
            [false, true]
        );
    }
}
