//! The members of a tar archive, with bounded headers and plain paths.

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use tar::EntryType;

use super::about;
use super::extensions::Extensions;
use super::limits::{Budget, MAX_HEADER_BYTES, MAX_PATH_BYTES, MAX_PATH_DEPTH};
use crate::error::invalid;
use crate::tree::{Attributes, CAPABILITY_RECORD, Capability};

pub(super) struct Member<'a> {
    /// Absolute, without `.` or `..`.
    pub(super) path: &'a Path,
    pub(super) kind: Kind<'a>,
    /// An error matters only if the member goes into the tree.
    pub(super) attributes: io::Result<Attributes>,
}

pub(super) enum Kind<'a> {
    Folder,
    File(Content<'a>),
    /// Its target, as written.
    Link(PathBuf),
    /// The path of an earlier member.
    HardLink(PathBuf),
    /// A device or a FIFO. Tar has no type for a socket.
    Special,
}

pub(super) struct Content<'a> {
    pub(super) reader: &'a mut dyn Read,
    /// Including the holes of a sparse file.
    pub(super) bytes: u64,
    /// Where it is in the archive. `None` for a sparse file, which is not contiguous.
    pub(super) offset: Option<u64>,
}

/// Calls `visit` for each member. Content that it leaves unread costs nothing.
pub(super) fn walk(
    mut file: &File,
    mut visit: impl FnMut(Member<'_>) -> io::Result<()>,
) -> io::Result<()> {
    file.rewind()?;
    let length = file.metadata()?.len();
    let header_bytes = Cell::new(None);
    let header_start = Cell::new(0);
    let guarded = Guarded { file, header_bytes: &header_bytes, header_start: &header_start };
    let mut archive = tar::Archive::new(guarded);
    let mut entries = archive.entries_with_seek()?.filter(|entry| {
        !entry.as_ref().is_ok_and(|it| it.header().entry_type().is_pax_global_extensions())
    });
    loop {
        header_bytes.set(Some(0));
        let Some(entry) = entries.next() else { return Ok(()) };
        header_bytes.set(None);
        let mut entry = entry.map_err(about("not a valid tar archive"))?;
        let extensions = Extensions::read(file, header_start.get()..entry.raw_header_position())
            .map_err(about(String::from_utf8_lossy(&entry.header().path_bytes())))?;
        let name = match extensions.get("path") {
            Some(name) => PathBuf::from(OsStr::from_bytes(name)),
            None => entry.header().path()?.into_owned(),
        };
        let mut show = || {
            let attributes = attributes(entry.header(), &extensions);
            let kind = classify(&mut entry, &name, &extensions, length)?;
            visit(Member { path: &plain_path(&name)?, kind, attributes })
        };
        show().map_err(about(name.display()))?;
    }
}

fn attributes(header: &tar::Header, extensions: &Extensions) -> io::Result<Attributes> {
    let id = |key, field: [u8; 8], read: fn(&tar::Header) -> io::Result<u64>| {
        match extensions.number(key)? {
            Some(id) => Ok(id),
            // Some writers leave root's ID blank.
            None if field.iter().all(|byte| matches!(byte, 0 | b' ')) => Ok(0),
            None => read(header),
        }
    };
    let uid = id("uid", header.as_old().uid, tar::Header::uid)?;
    let gid = id("gid", header.as_old().gid, tar::Header::gid)?;
    let capability = extensions.get(CAPABILITY_RECORD).map(Capability::parse).transpose()?;
    Ok(Attributes { capability, ..Attributes::new(uid, gid, header.mode()?)? })
}

fn classify<'a>(
    entry: &'a mut tar::Entry<'_, impl Read>,
    name: &Path,
    extensions: &Extensions,
    length: u64,
) -> io::Result<Kind<'a>> {
    let kind = entry.header().entry_type();
    let bytes = entry.size();
    if let Some(stated) = extensions.number("size")?.filter(|&stated| stated != bytes) {
        return Err(invalid(format!("expected the pax size of {stated} bytes, found {bytes}")));
    }
    let is_file = matches!(kind, EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse);
    // Readers disagree on where the next member would start.
    if !is_file && bytes != 0 {
        return Err(invalid(format!("expected no content in a {kind:?}, found {bytes} bytes")));
    }
    let target = || -> io::Result<PathBuf> {
        let extended = extensions.get("linkpath").map(|it| Path::new(OsStr::from_bytes(it)).into());
        let target = extended.or(entry.header().link_name()?);
        let target = target.ok_or_else(|| invalid("a link without a target"))?;
        require_short(&target)?;
        Ok(target.into_owned())
    };
    match kind {
        EntryType::Directory => Ok(Kind::Folder),
        // Tars from before POSIX mark a folder only by its slash.
        EntryType::Regular if name.as_os_str().as_bytes().ends_with(b"/") => Ok(Kind::Folder),
        EntryType::Symlink => Ok(Kind::Link(target()?)),
        EntryType::Link => Ok(Kind::HardLink(plain_path(&target()?)?)),
        EntryType::Char | EntryType::Block | EntryType::Fifo => Ok(Kind::Special),
        _ if is_file => {
            let start = entry.raw_file_position();
            let offset = (!kind.is_gnu_sparse()).then_some(start);
            let stored = if offset.is_some() { bytes } else { entry.header().entry_size()? };
            if start.saturating_add(stored) > length {
                return Err(invalid("the archive ends inside this file"));
            }
            Ok(Kind::File(Content { reader: entry, bytes, offset }))
        }
        _ => Err(invalid(format!("unknown type of member {:?}", char::from(kind.as_byte())))),
    }
}

/// `path` from the root, normalised.
pub(super) fn plain_path(path: &Path) -> io::Result<PathBuf> {
    if path.components().any(|part| part == Component::ParentDir) {
        return Err(invalid("expected a path without `..`"));
    }
    let path: PathBuf = Path::new("/").join(path).components().collect();
    require_shallow(&path)?;
    Ok(path)
}

/// Bounds an absolute path.
pub(super) fn require_shallow(path: &Path) -> io::Result<()> {
    require_short(path)?;
    let depth = path.iter().skip(1).count();
    Budget::new(MAX_PATH_DEPTH, "names in a path").spend(depth as u64)
}

fn require_short(path: &Path) -> io::Result<()> {
    Budget::new(MAX_PATH_BYTES, "bytes in a path").spend(path.as_os_str().len() as u64)
}

/// The library reads long names, pax records and sparse maps into memory, whatever their size.
struct Guarded<'a> {
    file: &'a File,
    /// How much of the next member's headers has been read. `None` during its content.
    header_bytes: &'a Cell<Option<u64>>,
    /// Where the latest member's headers start.
    header_start: &'a Cell<u64>,
}

impl Read for Guarded<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.header_bytes.get() == Some(0) {
            self.header_start.set(self.file.stream_position()?);
        }
        let count = self.file.read(buffer)?;
        if let Some(before) = self.header_bytes.get() {
            let total = before + count as u64;
            Budget::new(MAX_HEADER_BYTES, "bytes of headers for a member").spend(total)?;
            self.header_bytes.set(Some(total));
        }
        Ok(count)
    }
}

impl Seek for Guarded<'_> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position)
    }
}
