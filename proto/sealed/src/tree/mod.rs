//! A whole folder: its files with their holes, modes and times, its links and its named pipes.
//!
//! A change to the folder during an operation may cause an error. No link is ever followed.

mod restore;
mod seal;
mod wire;

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::path::Arg;

pub use self::restore::{Fidelity, restore};
pub use self::seal::seal;
pub use self::wire::{receive, send};

const MAX_DEPTH: usize = 256;

fn open_below(folder: impl AsFd, name: impl Arg, flags: OFlags) -> io::Result<OwnedFd> {
    let beneath = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    Ok(rustix::fs::openat2(folder, name, flags | OFlags::CLOEXEC, Mode::empty(), beneath)?)
}

fn open_folder(path: &std::path::Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
}
