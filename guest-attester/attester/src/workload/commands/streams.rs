//! A process's standard streams: three pipes, or one terminal.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::OFlags;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};
use sealroom_proto::v1::TerminalSize;
use tokio::net::unix::pipe::{Receiver, Sender};

use crate::workload::children::give_to_workload;

/// The attester's ends.
pub(in crate::workload) struct Streams {
    pub(in crate::workload) input: Sender,
    pub(in crate::workload) output: Receiver,
    /// `None` on a terminal.
    pub(in crate::workload) errors: Option<Receiver>,
    pub(super) terminal: Option<OwnedFd>,
}

impl Streams {
    /// Also returns the process's ends.
    pub(in crate::workload) fn pipes() -> io::Result<(Self, [OwnedFd; 3])> {
        let (stdin, input) = io::pipe()?;
        let (output, stdout) = io::pipe()?;
        let (errors, stderr) = io::pipe()?;
        let ours = Self {
            input: Sender::from_owned_fd(input.into())?,
            output: Receiver::from_owned_fd(output.into())?,
            errors: Some(Receiver::from_owned_fd(errors.into())?),
            terminal: None,
        };
        Ok((ours, [give_to_workload(stdin)?, give_to_workload(stdout)?, give_to_workload(stderr)?]))
    }

    pub(super) fn terminal(size: TerminalSize) -> io::Result<(Self, [OwnedFd; 3])> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = pty::openpt(flags)?;
        pty::unlockpt(&master)?;
        resize(&master, size)?;
        rustix::fs::fcntl_setfl(&master, OFlags::NONBLOCK)?;
        let child_ends = give_to_workload(pty::ioctl_tiocgptpeer(&master, flags)?)?;
        // A terminal polls like a pipe, which is all that these types need.
        let input = Sender::from_owned_fd_unchecked(master.try_clone()?)?;
        let output = Receiver::from_owned_fd_unchecked(master.try_clone()?)?;
        Ok((
            Self { input, output, errors: None, terminal: Some(master) },
            [child_ends.try_clone()?, child_ends.try_clone()?, child_ends],
        ))
    }
}

pub(super) fn resize(
    terminal: &OwnedFd,
    TerminalSize { rows, columns }: TerminalSize,
) -> io::Result<()> {
    let [ws_row, ws_col] = [rows, columns].map(|count| count.try_into().unwrap_or(u16::MAX));
    Ok(tcsetwinsize(terminal, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })?)
}
