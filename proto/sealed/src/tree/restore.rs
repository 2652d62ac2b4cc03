//! From entries to a folder.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid};

use super::{MAX_DEPTH, open_below};
use crate::{Entry, Item, Kind, Reader, Source, invalid};

/// Fills the empty `root`, and gives all of it to the owner of `root`. After an error it holds a part.
pub fn restore<S: Source>(root: &Path, reader: &mut Reader<S>) -> io::Result<()> {
    let root = OwnedFd::from(File::open(root)?);
    let owner =
        fs::fstat(&root).map(|stat| (Uid::from_raw(stat.st_uid), Gid::from_raw(stat.st_gid)))?;
    let (mut folders, mut item) = (vec![root.try_clone()?], reader.next_item()?);
    while let (Some(Item::Entry(entry)), Some(folder)) = (&item, folders.last()) {
        let (name, mut next) = (&entry.name[..], reader.next_item()?);
        let kind =
            Kind::try_from(entry.kind).map_err(|_| invalid("an entry is of an unknown kind"))?;
        if kind != Kind::End && !is_name(name) || folders.len() > MAX_DEPTH + 1 {
            return Err(invalid("an entry lies outside its folder, or too deep"));
        }
        match kind {
            Kind::File => {
                let file = File::from(open_below(
                    folder,
                    name,
                    OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL,
                )?);
                while let Some(Item::Content(at, piece)) = next {
                    file.write_all_at(reader.read_and_remember(piece)?, at)?;
                    next = reader.next_item()?;
                }
                file.set_len(entry.size)?;
                settle(folder, name, entry, owner)?;
            }
            Kind::Folder => {
                fs::mkdirat(folder, name, Mode::RWXU)?;
                folders.push(open_below(folder, name, OFlags::DIRECTORY)?);
            }
            Kind::End => {
                settle(folder, b".", entry, owner)?;
                folders.pop();
            }
            Kind::Symlink => {
                fs::symlinkat(&entry.target[..], folder, name)?;
                settle(folder, name, entry, owner)?;
            }
            Kind::Pipe => {
                fs::mknodat(folder, name, FileType::Fifo, Mode::empty(), 0)?;
                settle(folder, name, entry, owner)?;
            }
            Kind::HardLink => {
                let slash = entry.target.iter().rposition(|byte| *byte == b'/').unwrap_or(0);
                let (parent, first) = entry.target.split_at(slash);
                let parent = open_below(&root, parent, OFlags::PATH | OFlags::DIRECTORY)?;
                fs::linkat(
                    parent,
                    first.get(1..).unwrap_or_default(),
                    folder,
                    name,
                    AtFlags::empty(),
                )?;
            }
        }
        item = next;
    }
    if item.is_some() || !folders.is_empty() {
        return Err(invalid("the entries are no tree"));
    }
    Ok(())
}

fn is_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/')
}

/// The mode comes after the owner, whose change would clear some of its bits.
fn settle(
    folder: &OwnedFd,
    name: &[u8],
    entry: &Entry,
    (user, group): (Uid, Gid),
) -> io::Result<()> {
    let time = Timespec { tv_sec: entry.modified_at, tv_nsec: entry.modified_nanos };
    let times = Timestamps { last_access: time, last_modification: time };
    fs::utimensat(folder, name, &times, AtFlags::SYMLINK_NOFOLLOW)?;
    fs::chownat(folder, name, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW)?;
    if entry.kind() != Kind::Symlink {
        fs::chmodat(folder, name, Mode::from_raw_mode(entry.mode), AtFlags::empty())?;
    }
    Ok(())
}
