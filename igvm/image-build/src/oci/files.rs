//! The files of a container image, in a folder or an archive. No path can escape from either.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Take};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use super::about;
use super::compression::{self, Compression};
use super::limits::{Budget, Limits, MAX_ARCHIVE_MEMBERS};
use super::members::{self, Kind, Member};
use super::select::Layer;
use crate::error::invalid;

/// Docker and Podman link a name straight to its file.
const MAX_LINKS: usize = 8;

pub(super) enum Files {
    /// Its path has no links.
    Folder(PathBuf),
    Archive(Archive),
}

pub(super) struct Archive {
    /// Uncompressed.
    tar: File,
    /// Its size as the user keeps it.
    stored_bytes: u64,
    locations: BTreeMap<PathBuf, Location>,
}

enum Location {
    Range { offset: u64, bytes: u64 },
    Link(PathBuf),
}

impl Files {
    /// A compressed archive is expanded into `scratch`, since its files are needed out of order.
    pub(super) fn open(path: &Path, scratch: &Path, limits: &Limits) -> io::Result<Self> {
        if path.metadata()?.is_dir() {
            return Ok(Self::Folder(path.canonicalize()?));
        }
        let mut stored = open_regular(path)?;
        let stored_bytes = stored.limit();
        let mut start = Vec::new();
        stored.by_ref().take(8).read_to_end(&mut start)?;
        let tar = if Compression::of(&start)? == Compression::None {
            stored.into_inner()
        } else {
            let mut budget = limits.bytes_from(stored_bytes, "bytes in the archive");
            compression::expand(start.chain(stored), scratch, &mut budget)?
        };
        Ok(Self::Archive(Archive { locations: list(&tar)?, tar, stored_bytes }))
    }

    /// One file, whose size is the reader's limit. Read it before opening the next.
    pub(super) fn file(&self, name: &str) -> io::Result<Take<File>> {
        let open = || {
            let path = members::plain_path(Path::new(name))?;
            match self {
                Self::Folder(folder) => open_beneath(folder, &path),
                Self::Archive(archive) => archive.open(&path),
            }
        };
        open().map_err(about(name))
    }

    /// The size that the user sees, from which the limits on unpacking follow.
    pub(super) fn stored_bytes(&self, layers: &[Layer], limits: &Limits) -> io::Result<u64> {
        let mut to_read = Budget::new(limits.bytes, "bytes of stored layers");
        let mut distinct = BTreeMap::new();
        for layer in layers {
            let bytes = self.file(&layer.name)?.limit();
            to_read.spend(bytes)?;
            distinct.insert(layer.diff_id, bytes);
        }
        Ok(match self {
            Self::Folder(_) => distinct.values().sum(),
            Self::Archive(archive) => archive.stored_bytes,
        })
    }
}

impl Archive {
    fn open<'a>(&'a self, mut path: &'a Path) -> io::Result<Take<File>> {
        for _ in 0..=MAX_LINKS {
            match self.locations.get(path) {
                None => return Err(io::Error::new(ErrorKind::NotFound, "not in the archive")),
                Some(Location::Link(target)) => path = target,
                Some(&Location::Range { offset, bytes }) => {
                    let mut tar = self.tar.try_clone()?;
                    tar.seek(SeekFrom::Start(offset))?;
                    return Ok(tar.take(bytes));
                }
            }
        }
        Err(invalid(format!("more than {MAX_LINKS} links in a row")))
    }
}

fn list(tar: &File) -> io::Result<BTreeMap<PathBuf, Location>> {
    let mut locations = BTreeMap::new();
    let mut count = Budget::new(MAX_ARCHIVE_MEMBERS, "members in the archive");
    members::walk(tar, |Member { path, kind, .. }| {
        count.spend(1)?;
        let location = match kind {
            Kind::File(content) => {
                let offset =
                    content.offset.ok_or_else(|| invalid("a sparse file cannot be a blob"))?;
                Location::Range { offset, bytes: content.bytes }
            }
            // Before version 25, Docker saved a repeated layer as `../OTHER/layer.tar`.
            Kind::Link(target) => Location::Link(beside(path, &target)?),
            Kind::HardLink(target) => Location::Link(target),
            Kind::Folder | Kind::Special => return Ok(()),
        };
        locations.insert(path.to_owned(), location);
        Ok(())
    })?;
    Ok(locations)
}

/// The member that a link at `path` names.
fn beside(path: &Path, target: &Path) -> io::Result<PathBuf> {
    let mut reached = path.parent().unwrap_or(path).to_owned();
    for part in target.components() {
        match part {
            Component::Normal(name) => reached.push(name),
            Component::CurDir => {}
            Component::ParentDir if reached.pop() => {}
            _ => return Err(invalid("a link leads out of the archive")),
        }
    }
    Ok(reached)
}

fn open_beneath(folder: &Path, path: &Path) -> io::Result<Take<File>> {
    let real = folder.join(path.strip_prefix("/").unwrap_or(path)).canonicalize()?;
    if !real.starts_with(folder) {
        return Err(invalid("a link leads out of the folder"));
    }
    open_regular(&real)
}

fn open_regular(path: &Path) -> io::Result<Take<File>> {
    // Without NONBLOCK, opening a FIFO would wait for a writer.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(invalid("expected a regular file"));
    }
    Ok(file.take(metadata.len()))
}
