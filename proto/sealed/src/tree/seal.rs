//! Turns a folder into a stream of entries (its files, folders and links), to be sealed (encrypted) or sent.

use std::collections::{BTreeMap, HashMap};
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::buffer::spare_capacity;
use rustix::fs::{AtFlags, Dir, FileType, OFlags, SeekFrom, Stat};
use rustix::io::Errno;

use super::{ATTRIBUTES, MAX_DEPTH, open_below, open_folder};
use crate::{Entry, Kind, Owner, PIECE_BYTES, Sink, Writer, invalid};

/// For the names in the folders that are open, and the paths of files with several names.
const MAX_NAME_BYTES: usize = 12 << 20;
const BYTES_PER_NAME: usize = 40;
const MAX_PATH_BYTES: usize = 4095;

/// Takes entries, each followed by its content.
pub(super) trait Output {
    fn entry(&mut self, entry: Entry) -> io::Result<()>;
    /// It empties `content`.
    fn content(&mut self, at: u64, content: &mut Vec<u8>) -> io::Result<()>;
}

impl<S: Sink> Output for Writer<'_, S> {
    fn entry(&mut self, entry: Entry) -> io::Result<()> {
        Writer::entry(self, entry)
    }

    fn content(&mut self, at: u64, content: &mut Vec<u8>) -> io::Result<()> {
        Writer::content(self, at, content)
    }
}

struct Walk<'a, O> {
    writer: &'a mut O,
    /// The tree's usual owner. Without one, no owner, attribute or whiteout is kept.
    usual: Option<Owner>,
    buffer: Vec<u8>,
    /// The path of the current entry.
    path: Vec<u8>,
    /// The first path of each file with several names, by its inode.
    linked: HashMap<u64, Vec<u8>>,
    name_bytes: usize,
}

/// Writes all that is in `folder`, except sockets. An error names the path.
///
/// What `usual` owns will belong to the owner of the folder that it is restored into.
pub fn seal<S: Sink>(folder: &Path, usual: Owner, writer: &mut Writer<'_, S>) -> io::Result<()> {
    walk(folder, Some(usual), Writer::<S>::buffer(), writer)
}

pub(super) fn walk(
    folder: &Path,
    usual: Option<Owner>,
    buffer: Vec<u8>,
    writer: &mut impl Output,
) -> io::Result<()> {
    let mut walk =
        Walk { writer, usual, buffer, path: b".".to_vec(), linked: HashMap::new(), name_bytes: 0 };
    walk.folder(&open_folder(folder)?, 0).map_err(|error| {
        io::Error::new(
            error.kind(),
            format!("{:.512}: {error}", String::from_utf8_lossy(&walk.path)),
        )
    })
}

impl<O: Output> Walk<'_, O> {
    fn described(&self, kind: Kind, name: &[u8], stat: &Stat) -> Entry {
        let owner = Owner { uid: stat.st_uid, gid: stat.st_gid };
        Entry {
            kind: kind.into(),
            name: name.to_vec(),
            mode: stat.st_mode & 0o7777,
            modified_at: stat.st_mtime,
            modified_nanos: stat.st_mtime_nsec.cast_signed(),
            owner: self.usual.is_some_and(|usual| usual != owner).then_some(owner),
            ..Entry::default()
        }
    }

    fn attributes(&self, file: impl AsFd) -> io::Result<BTreeMap<String, Vec<u8>>> {
        let mut found = BTreeMap::new();
        // Nearly every file has none, which one call tells.
        if self.usual.is_none() || rustix::fs::flistxattr_query(&file)? == 0 {
            return Ok(found);
        }
        for name in ATTRIBUTES {
            let mut value = Vec::with_capacity(MAX_PATH_BYTES);
            match rustix::fs::fgetxattr(&file, name, spare_capacity(&mut value)) {
                Err(Errno::NODATA) => {}
                read => drop(found.insert(name.to_owned(), read.map(|_| value)?)),
            }
        }
        Ok(found)
    }

    fn count_name(&mut self, name: &[u8]) -> io::Result<()> {
        self.name_bytes += BYTES_PER_NAME + name.len();
        if self.name_bytes > MAX_NAME_BYTES {
            return Err(invalid("there are too many names in one folder, or too many hard links"));
        }
        Ok(())
    }

    fn folder(&mut self, folder: &OwnedFd, depth: usize) -> io::Result<()> {
        if depth > MAX_DEPTH {
            return Err(invalid(format!("folders nest more than {MAX_DEPTH} deep")));
        }
        let mut names = Vec::<CString>::new();
        for entry in Dir::read_from(folder)? {
            let name = entry?.file_name().to_owned();
            if ![c".", c".."].contains(&&*name) {
                self.count_name(name.as_bytes())?;
                names.push(name);
            }
        }
        // In one order for every version, so that the stored objects (packs) that versions share are read from
        // front to back.
        names.sort_unstable();
        let own = self.path.len();
        for name in names {
            self.path.extend([b"/", name.as_bytes()].concat());
            self.member(folder, name.as_bytes(), depth)?;
            self.path.truncate(own);
            self.name_bytes -= BYTES_PER_NAME + name.as_bytes().len();
        }
        let end = self.described(Kind::End, b"", &rustix::fs::fstat(folder)?);
        self.writer.entry(Entry { attributes: self.attributes(folder)?, ..end })
    }

    fn member(&mut self, folder: &OwnedFd, name: &[u8], depth: usize) -> io::Result<()> {
        let stat = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let kind = match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => Kind::File,
            FileType::Directory => Kind::Folder,
            FileType::Symlink => Kind::Symlink,
            FileType::Fifo => Kind::Pipe,
            FileType::CharacterDevice if stat.st_rdev == 0 && self.usual.is_some() => {
                Kind::Whiteout
            }
            _ => return Ok(()),
        };
        let entry = self.described(kind, name, &stat);
        // overlayfs makes all its whiteouts links to one inode.
        if ![Kind::Folder, Kind::Whiteout].contains(&kind) && stat.st_nlink > 1 {
            if let Some(first) = self.linked.get(&stat.st_ino) {
                return self.writer.entry(Entry {
                    kind: Kind::HardLink.into(),
                    target: first.clone(),
                    ..entry
                });
            }
            if self.path.len() > MAX_PATH_BYTES {
                return Err(invalid(format!(
                    "a hard link's path has at most {MAX_PATH_BYTES} bytes"
                )));
            }
            self.count_name(&self.path.clone())?;
            self.linked.insert(stat.st_ino, self.path.clone());
        }
        match kind {
            Kind::File => {
                let size = stat.st_size.cast_unsigned();
                let file = open_below(folder, name, OFlags::RDONLY | OFlags::NONBLOCK)?;
                self.writer.entry(Entry { size, attributes: self.attributes(&file)?, ..entry })?;
                self.content(&file.into())
            }
            Kind::Folder => {
                self.writer.entry(entry)?;
                self.folder(&open_below(folder, name, OFlags::DIRECTORY)?, depth + 1)
            }
            Kind::Symlink => {
                let target = rustix::fs::readlinkat(folder, name, Vec::new())?.into_bytes();
                self.writer.entry(Entry { target, ..entry })
            }
            _ => self.writer.entry(entry),
        }
    }

    fn content(&mut self, file: &File) -> io::Result<()> {
        let mut end = 0;
        loop {
            let mut at = match rustix::fs::seek(file, SeekFrom::Data(end)) {
                Err(Errno::NXIO) => return Ok(()),
                start => start?,
            };
            end = rustix::fs::seek(file, SeekFrom::Hole(at))?;
            while at < end {
                let length = (end - at).min(PIECE_BYTES as u64);
                // One call for each piece, where `read_to_end` would make six.
                rustix::io::pread(file, spare_capacity(&mut self.buffer), at)?;
                if (self.buffer.len() as u64) < length {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                self.buffer.truncate(length.try_into().map_err(invalid)?);
                self.writer.content(at, &mut self.buffer)?;
                at += length;
            }
        }
    }
}
