//! Applies layers to a tree, by the rules of the image specification's `layer.md`.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sealroom_util::Sha256Digest;

use super::documents::require_digest;
use super::files::Files;
use super::limits::{Budget, Limits};
use super::members::{self, Kind, Member};
use super::select::Layer;
use super::{about, compression};
use crate::error::invalid;
use crate::tree::{self, Tree, is_executable};

const WHITEOUT: &[u8] = b".wh.";
/// After [`WHITEOUT`], this stands for everything in the folder.
const OPAQUE: &[u8] = b".wh..opq";

/// The layers applied so far. What a later layer removes still counts against the limits.
pub(super) struct Stack<'a> {
    tree: &'a Tree,
    layer_bytes: Budget,
    file_bytes: Budget,
    members: Budget,
    /// The paths of devices and FIFOs, hashed to keep them small. Hard links to them are left out too.
    left_out: BTreeSet<Sha256Digest>,
}

enum Whiteout<'a> {
    Name(&'a OsStr),
    Opaque,
}

impl<'a> Stack<'a> {
    pub(super) fn new(tree: &'a Tree, limits: &Limits, stored_bytes: u64) -> Self {
        Self {
            tree,
            layer_bytes: limits.bytes_from(stored_bytes, "bytes of uncompressed layers"),
            file_bytes: limits.bytes_from(stored_bytes, "bytes of files"),
            members: Budget::new(limits.members, "files, folders and links"),
            left_out: BTreeSet::new(),
        }
    }

    pub(super) fn apply(&mut self, files: &Files, layer: &Layer, scratch: &Path) -> io::Result<()> {
        let tar = self.expand(files, layer, scratch)?;
        // Whiteouts hide only lower layers, wherever they stand in this one. So they go first.
        members::walk(&tar, |Member { path, kind, .. }| {
            self.members.spend(1)?;
            if let Kind::File(content) = kind {
                self.file_bytes.spend(content.bytes)?;
            }
            Whiteout::at(path)?.map_or(Ok(()), |whiteout| whiteout.apply(self.tree, path))
        })?;
        members::walk(&tar, |member| {
            if Whiteout::at(member.path)?.is_none() { self.add(member) } else { Ok(()) }
        })
    }

    /// The layer's tar, checked and in a file of our own, so that it cannot change afterwards.
    fn expand(&mut self, files: &Files, layer: &Layer, scratch: &Path) -> io::Result<File> {
        if let Some(blob) = layer.blob {
            let stored = files.file(&layer.name)?;
            blob.require_size(stored.limit())
                .and_then(|()| require_digest(blob.digest, Sha256Digest::of_reader(stored)?))
                .map_err(about(&layer.name))?;
        }
        let tar = compression::expand(files.file(&layer.name)?, scratch, &mut self.layer_bytes)?;
        require_digest(layer.diff_id, Sha256Digest::of_reader(&tar)?).map_err(about("diff ID"))?;
        Ok(tar)
    }

    fn add(&mut self, Member { path, kind, attributes }: Member<'_>) -> io::Result<()> {
        if path.parent().is_none() && matches!(kind, Kind::Folder) {
            return Ok(());
        }
        let attributes = attributes?;
        let destination = self.destination(path)?;
        let is_hard_link = matches!(kind, Kind::HardLink(_));
        match kind {
            Kind::Folder if self.tree.is_plain_folder(&destination)? => Ok(()),
            Kind::Folder => self.cleared(&destination)?.add_folder(&destination).map(drop),
            Kind::File(file) => self.cleared(&destination)?.add_file(
                &destination,
                file.reader,
                is_executable(attributes.mode),
            ),
            Kind::Link(target) => self.cleared(&destination)?.add_link(&destination, target),
            Kind::HardLink(target) if !self.left_out.contains(&fingerprint(&target)) => {
                self.add_hard_link(&destination, &target).map_err(about(target.display()))
            }
            Kind::HardLink(_) | Kind::Special => {
                self.left_out.insert(fingerprint(path));
                return self.tree.remove(&destination);
            }
        }?;
        self.left_out.remove(&fingerprint(path));
        if is_hard_link { Ok(()) } else { self.tree.set_attributes(&destination, attributes) }
    }

    /// It counts in full, since a guest that writes to it gets a copy.
    fn add_hard_link(&mut self, destination: &Path, target: &Path) -> io::Result<()> {
        self.file_bytes.spend(self.tree.locate_unfollowed(target)?.symlink_metadata()?.len())?;
        if self.tree.is_plain_folder(destination)? {
            self.tree.remove(destination)?;
        }
        self.tree.add_hard_link(destination, target)
    }

    /// Where `path` lands once the links above it are followed. Implied folders count as members.
    fn destination(&mut self, path: &Path) -> io::Result<PathBuf> {
        let (parent, name) = tree::split(path)?;
        let destination = self.tree.resolve(parent)?.join(name);
        members::require_shallow(&destination)?;
        for folder in self.tree.locate_unfollowed(&destination)?.ancestors().skip(1) {
            if folder.try_exists()? {
                break;
            }
            self.members.spend(1)?;
        }
        Ok(destination)
    }

    fn cleared(&self, destination: &Path) -> io::Result<&'a Tree> {
        self.tree.remove(destination).map(|()| self.tree)
    }
}

impl<'a> Whiteout<'a> {
    fn at(path: &'a Path) -> io::Result<Option<Self>> {
        let mut hidden = path.iter().rev().map(|name| name.as_bytes().strip_prefix(WHITEOUT));
        let last = hidden.next().flatten();
        if hidden.any(|folder| folder.is_some()) {
            return Err(invalid("a whiteout cannot be a folder"));
        }
        match last {
            None => Ok(None),
            Some(OPAQUE) => Ok(Some(Self::Opaque)),
            Some(b"" | b"." | b"..") => Err(invalid("a whiteout must name a file beside it")),
            Some(name) => Ok(Some(Self::Name(OsStr::from_bytes(name)))),
        }
    }

    fn apply(&self, tree: &Tree, path: &Path) -> io::Result<()> {
        let (folder, _) = tree::split(path)?;
        // Where this layer puts a folder instead of a link, what the link led to must stay.
        if !tree.is_plain_folder(folder)? {
            return Ok(());
        }
        match self {
            Self::Name(name) => tree.remove(folder.join(name)),
            Self::Opaque => fs::read_dir(tree.locate(folder)?)?
                .try_for_each(|entry| tree.remove(folder.join(entry?.file_name()))),
        }
    }
}

fn fingerprint(path: &Path) -> Sha256Digest {
    Sha256Digest::of(path.as_os_str().as_bytes())
}
