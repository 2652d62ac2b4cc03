//! The trees that follow a version's first. Each is an upper folder of overlayfs, named by the root hash of the
//! image that it changes, since it makes sense over no other.

use std::io;
use std::path::Path;

use sealroom_util::Sha256Digest;

use super::restore::not_a_tree;
use crate::{Entry, Item, Kind, Owner, Reader, Sink, Source, Writer};

pub(super) fn name_of(entry: &Entry) -> io::Result<Sha256Digest> {
    let name = str::from_utf8(&entry.name).ok().filter(|_| entry.kind() == Kind::Layer);
    name.and_then(|name| name.parse().ok()).ok_or_else(not_a_tree)
}

fn start<S: Sink>(image: Sha256Digest, writer: &mut Writer<'_, S>) -> io::Result<()> {
    let name = image.to_string().into();
    writer.entry(Entry { kind: Kind::Layer.into(), name, ..Entry::default() })
}

/// Like [`super::seal`]. An empty folder makes no layer.
pub fn seal<S: Sink>(
    image: Sha256Digest,
    folder: &Path,
    usual: Owner,
    writer: &mut Writer<'_, S>,
) -> io::Result<()> {
    if folder.read_dir()?.next().is_none() {
        return Ok(());
    }
    start(image, writer).and_then(|()| super::seal(folder, usual, writer))
}

/// Restores the layer of `image` into `folder`, and returns the names of all layers. `first` is what
/// [`super::restore`] returned.
pub fn restore<S: Source>(
    first: Option<Sha256Digest>,
    image: Sha256Digest,
    folder: &Path,
    reader: &mut Reader<S>,
) -> io::Result<Vec<Sha256Digest>> {
    let mut names = Vec::new();
    let mut next = first;
    while let Some(name) = next {
        names.push(name);
        next =
            if name == image { super::restore(folder, reader) } else { pass(reader, |_| Ok(())) }?;
    }
    Ok(names)
}

/// Keeps the layers of `images` without reading their content. `earlier` is unread, and is the version that
/// the writer's known pieces came from.
pub fn keep<R: Source, S: Sink>(
    images: &[Sha256Digest],
    earlier: &mut Reader<R>,
    writer: &mut Writer<'_, S>,
) -> io::Result<()> {
    let mut next = pass(earlier, |_| Ok(()))?;
    while let Some(name) = next {
        let is_kept = images.contains(&name);
        if is_kept {
            start(name, writer)?;
        }
        next = pass(earlier, |item| match item {
            _ if !is_kept => Ok(()),
            Item::Entry(entry) => writer.entry(entry),
            Item::Content(at, piece) => writer.share(at, piece),
        })?;
    }
    Ok(())
}

/// Visits each item before the next layer, and returns that layer's name.
fn pass<S: Source>(
    reader: &mut Reader<S>,
    mut visit: impl FnMut(Item) -> io::Result<()>,
) -> io::Result<Option<Sha256Digest>> {
    while let Some(item) = reader.next_item()? {
        match item {
            Item::Entry(entry) if entry.kind() == Kind::Layer => return name_of(&entry).map(Some),
            item => visit(item)?,
        }
    }
    Ok(None)
}
