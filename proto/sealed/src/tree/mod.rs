//! A whole folder: its files with their holes, owners, modes and times, its links and its named pipes.
//!
//! A change to the folder during an operation may cause an error. No link is ever followed.

mod copy;
pub mod layers;
mod restore;
mod seal;
mod wire;

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::path::Arg;

pub use self::copy::copy;
pub use self::restore::{Fidelity, restore};
pub use self::seal::seal;
pub use self::wire::{receive, send};

const MAX_DEPTH: usize = 256;
/// The extended attributes that are kept: file capabilities, and overlayfs's marks on a folder that was replaced
/// or renamed. Others may be too large for the file system that they would be restored to.
const ATTRIBUTES: [&str; 3] =
    ["security.capability", "trusted.overlay.opaque", "trusted.overlay.redirect"];

fn open_below(folder: impl AsFd, name: impl Arg, flags: OFlags) -> io::Result<OwnedFd> {
    let beneath = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    Ok(rustix::fs::openat2(folder, name, flags | OFlags::CLOEXEC, Mode::empty(), beneath)?)
}

fn open_folder(path: &std::path::Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
}
