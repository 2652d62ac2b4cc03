//! `tap LOG COMMAND...` sits between the socket on its standard input and that of COMMAND, and
//! appends every byte of both directions to `LOG.in` and `LOG.out`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::thread;

fn main() -> io::Result<()> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, log, program, rest @ ..] = &arguments[..] else {
        return Err(io::Error::other("usage: tap LOG COMMAND..."));
    };
    let outer = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (inner, theirs) = UnixStream::pair()?;
    let mut child = Command::new(program).args(rest).stdin(OwnedFd::from(theirs)).spawn()?;
    for (from, to, direction) in
        [(outer.try_clone()?, inner.try_clone()?, "in"), (inner, outer, "out")]
    {
        let log = File::options().create(true).append(true).open(format!("{log}.{direction}"))?;
        thread::spawn(move || copy(from, to, log));
    }
    child.wait().map(drop)
}

fn copy(mut from: UnixStream, mut to: UnixStream, mut log: File) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        log.write_all(&buffer[..count])?;
        to.write_all(&buffer[..count])?;
    }
    to.shutdown(Shutdown::Both)
}
