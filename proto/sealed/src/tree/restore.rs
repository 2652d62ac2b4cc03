//! Rebuilds a folder from a stream of entries: its files, folders and links.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{
    self, AtFlags, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid, XattrFlags,
};
use rustix::io::Errno;
use sealroom_identity::ObjectId;
use sealroom_util::Sha256Digest;

use super::{ATTRIBUTES, MAX_DEPTH, layers, open_below, open_folder};
use crate::{Entry, Item, Kind, Owner, Reader, Source, invalid};

const READ_ONLY: OFlags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);

/// How much of the entries' metadata is applied.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fidelity {
    /// All of it, into an empty folder. That folder's owner owns each entry that names no other.
    Exact,
    /// As `cp -a`, less the set-ID bits. Once complete, each file replaces whatever has its name,
    /// even a link, so two names that were linked may now differ.
    Copy,
    /// Like `Copy`, but with only folders, and files' content and executable bit.
    Plain,
}

/// Takes a file's content, by its offset.
pub(super) type Content<'a> = &'a mut dyn FnMut(u64, &[u8]) -> io::Result<()>;

pub(super) trait Input {
    /// The next entry. The content that comes before it goes to `content`.
    fn next(&mut self, content: Content<'_>) -> io::Result<Option<Entry>>;
}

impl<S: Source> Input for Reader<S> {
    fn next(&mut self, content: Content<'_>) -> io::Result<Option<Entry>> {
        loop {
            match self.next_item()? {
                Some(Item::Content(at, piece)) => content(at, self.read_and_remember(piece)?)?,
                Some(Item::Entry(entry)) => return Ok(Some(entry)),
                None => return Ok(None),
            }
        }
    }
}

struct Restorer {
    root: OwnedFd,
    fidelity: Fidelity,
    owner: Owner,
}

/// Fills the empty `root`, and returns the name of the [layer](super::layers) that follows, if any. After an
/// error `root` may be partly filled.
pub fn restore<S: Source>(root: &Path, reader: &mut Reader<S>) -> io::Result<Option<Sha256Digest>> {
    fill(root, Fidelity::Exact, reader)?.as_ref().map(layers::name_of).transpose()
}

/// Returns the entry after the tree.
pub(super) fn fill(
    root: &Path,
    fidelity: Fidelity,
    input: &mut impl Input,
) -> io::Result<Option<Entry>> {
    let root = open_folder(root)?;
    let owner = fs::fstat(&root).map(|it| Owner { uid: it.st_uid, gid: it.st_gid })?;
    let mut folders = vec![root.try_clone()?];
    let restorer = Restorer { root, fidelity, owner };
    restorer.make_writable(&restorer.root)?;
    let staged = format!(".sealroom-{}", ObjectId::random(0).map_err(invalid)?).into_bytes();
    let mut path = PathBuf::new();
    let mut next = input.next(&mut no_content)?;
    while let (Some(entry), Some(folder)) = (&next, folders.last()) {
        let name = &entry.name[..];
        let kind = Kind::try_from(entry.kind);
        let kind = kind.map_err(|_| invalid("an entry is of an unknown kind"))?;
        if kind != Kind::End && !is_name(name) || folders.len() > MAX_DEPTH + 1 {
            return Err(invalid("an entry lies outside its folder, or too deep"));
        }
        let named = |error: io::Error| {
            let path = path.join(OsStr::from_bytes(name));
            io::Error::new(error.kind(), format!("{}: {error}", path.display()))
        };
        next = match kind {
            Kind::Folder => {
                folders.push(restorer.enter(folder, name).map_err(named)?);
                path.push(OsStr::from_bytes(name));
                input.next(&mut no_content)?
            }
            Kind::End => {
                match restorer.set_metadata(folder, b".", entry) {
                    // The folder already existed, and belongs to another user.
                    Err(Errno::PERM) if fidelity != Fidelity::Exact => {}
                    result => result?,
                }
                folders.pop();
                path.pop();
                input.next(&mut no_content)?
            }
            _ if fidelity == Fidelity::Exact => restorer.make(folder, name, entry, input)?,
            _ => {
                let made = restorer.make(folder, &staged, entry, input);
                let made = made.and_then(|next| {
                    Ok(fs::renameat(folder, &staged, folder, name).map(|()| next)?)
                });
                if made.is_err() || kind == Kind::HardLink {
                    let _ = fs::unlinkat(folder, &staged, AtFlags::empty());
                }
                made.map_err(named)?
            }
        };
    }
    if folders.is_empty() { Ok(next) } else { Err(not_a_tree()) }
}

pub(super) fn not_a_tree() -> io::Error {
    invalid("the entries do not form a tree")
}

fn no_content(_: u64, _: &[u8]) -> io::Result<()> {
    Err(not_a_tree())
}

fn is_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/')
}

impl Restorer {
    fn enter(&self, folder: &OwnedFd, name: &[u8]) -> io::Result<OwnedFd> {
        let mode =
            if self.fidelity == Fidelity::Plain { Mode::from_raw_mode(0o755) } else { Mode::RWXU };
        match fs::mkdirat(folder, name, mode) {
            Err(Errno::EXIST) if self.fidelity != Fidelity::Exact => {}
            made => made?,
        }
        let entered = open_below(folder, name, OFlags::DIRECTORY)?;
        self.make_writable(&entered)?;
        Ok(entered)
    }

    /// An earlier copy may have left a folder read-only. Its mode is set again at its end.
    fn make_writable(&self, folder: &OwnedFd) -> io::Result<()> {
        let mode = Mode::from_raw_mode(fs::fstat(folder)?.st_mode);
        if self.fidelity == Fidelity::Copy && !mode.contains(Mode::RWXU) {
            // If it is another user's, the first write says so.
            let _ = fs::fchmod(folder, mode | Mode::RWXU);
        }
        Ok(())
    }

    /// Makes anything but a folder, and returns the next entry.
    fn make(
        &self,
        folder: &OwnedFd,
        name: &[u8],
        entry: &Entry,
        input: &mut impl Input,
    ) -> io::Result<Option<Entry>> {
        match entry.kind() {
            Kind::File => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
                let file = File::from(open_below(folder, name, flags)?);
                let next = input.next(&mut |at, content| file.write_all_at(content, at))?;
                // Every whole tree has an end after its last file.
                let next = next.ok_or_else(not_a_tree)?;
                file.set_len(entry.size)?;
                self.set_metadata(folder, name, entry)?;
                return Ok(Some(next));
            }
            _ if self.fidelity == Fidelity::Plain => {
                return Err(io::Error::new(
                    io::ErrorKind::PermissionDenied,
                    "a locked sandbox takes no link or pipe",
                ));
            }
            Kind::Symlink => fs::symlinkat(&entry.target[..], folder, name)?,
            Kind::Pipe => fs::mknodat(folder, name, FileType::Fifo, Mode::empty(), 0)?,
            Kind::Whiteout if self.fidelity == Fidelity::Exact => {
                fs::mknodat(folder, name, FileType::CharacterDevice, Mode::empty(), 0)?;
            }
            Kind::HardLink => {
                let slash = entry.target.iter().rposition(|byte| *byte == b'/').unwrap_or(0);
                let (parent, first) = entry.target.split_at(slash);
                let parent = open_below(&self.root, parent, OFlags::PATH | OFlags::DIRECTORY)?;
                fs::linkat(
                    parent,
                    first.get(1..).unwrap_or_default(),
                    folder,
                    name,
                    AtFlags::empty(),
                )?;
                // It may be another name of a symbolic link, which a change of mode would follow.
                return input.next(&mut no_content);
            }
            _ => return Err(not_a_tree()),
        }
        self.set_metadata(folder, name, entry)?;
        input.next(&mut no_content)
    }

    /// The owner comes first, since its change clears set-ID bits and capabilities.
    fn set_metadata(&self, folder: &OwnedFd, name: &[u8], entry: &Entry) -> Result<(), Errno> {
        let mode = match (self.fidelity, entry.kind()) {
            (Fidelity::Exact, _) => entry.mode,
            (Fidelity::Copy, _) => entry.mode & 0o1777,
            (Fidelity::Plain, Kind::File) => {
                if entry.mode & 0o100 == 0 {
                    0o644
                } else {
                    0o755
                }
            }
            (Fidelity::Plain, _) => return Ok(()),
        };
        if self.fidelity != Fidelity::Plain {
            let time = Timespec { tv_sec: entry.modified_at, tv_nsec: entry.modified_nanos };
            let times = Timestamps { last_access: time, last_modification: time };
            fs::utimensat(folder, name, &times, AtFlags::SYMLINK_NOFOLLOW)?;
        }
        if self.fidelity == Fidelity::Exact {
            let Owner { uid, gid } = entry.owner.unwrap_or(self.owner);
            let (user, group) = (Uid::from_raw_unchecked(uid), Gid::from_raw_unchecked(gid));
            fs::chownat(folder, name, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW)?;
        }
        if entry.kind() != Kind::Symlink {
            fs::chmodat(folder, name, Mode::from_raw_mode(mode), AtFlags::empty())?;
        }
        for (attribute, value) in &entry.attributes {
            if !ATTRIBUTES.contains(&attribute.as_str()) {
                return Err(Errno::NOTSUP);
            }
            let file = fs::openat(folder, name, READ_ONLY, Mode::empty())?;
            fs::fsetxattr(file, attribute.as_str(), value, XattrFlags::empty())?;
        }
        Ok(())
    }
}
