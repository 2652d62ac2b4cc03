//! A folder as the messages of a gRPC call.

use std::io;
use std::path::Path;

use sealroom_proto::FolderBatches;
use sealroom_proto::v1::folder_part::Part;
use sealroom_proto::v1::{FileContent, FolderEntry, FolderPart, FolderParts};

use super::restore::{Content, Fidelity, Input, fill, not_a_tree};
use super::seal::{Output, walk};
use crate::{Entry, PIECE_BYTES, invalid};

impl<F: FnMut(FolderParts) -> io::Result<()>> Output for FolderBatches<F> {
    fn entry(&mut self, entry: Entry) -> io::Result<()> {
        let Entry { kind, name, mode, modified_at, modified_nanos, size, target, .. } = entry;
        self.push(Part::Entry(FolderEntry {
            kind,
            name,
            mode,
            modified_at,
            modified_nanos,
            size,
            target,
        }))
    }

    fn content(&mut self, offset: u64, content: &mut Vec<u8>) -> io::Result<()> {
        let data = prost::bytes::Bytes::copy_from_slice(content);
        content.clear();
        self.push(Part::Content(FileContent { offset, data }))
    }
}

/// Hands all that is in `folder`, except sockets, to `send`.
pub fn send(folder: &Path, send: impl FnMut(FolderParts) -> io::Result<()>) -> io::Result<()> {
    let mut batches = FolderBatches::new(send);
    walk(folder, None, Vec::with_capacity(PIECE_BYTES), &mut batches)?;
    batches.flush()
}

struct ReceivedParts<F> {
    parts: std::vec::IntoIter<FolderPart>,
    receive: F,
}

impl<F: FnMut() -> io::Result<Option<FolderParts>>> Input for ReceivedParts<F> {
    fn next(&mut self, content: Content<'_>) -> io::Result<Option<Entry>> {
        loop {
            match self.parts.next().map(|it| it.part) {
                Some(Some(Part::Entry(entry))) => {
                    let FolderEntry { kind, name, mode, modified_at, modified_nanos, size, target } =
                        entry;
                    return Ok(Some(Entry {
                        kind,
                        name,
                        mode,
                        modified_at,
                        modified_nanos,
                        size,
                        target,
                        ..Entry::default()
                    }));
                }
                Some(Some(Part::Content(piece))) => content(piece.offset, &piece.data)?,
                Some(None) => return Err(invalid("a part of a folder is of an unknown kind")),
                None => match (self.receive)()? {
                    Some(message) => self.parts = message.parts.into_iter(),
                    None => return Ok(None),
                },
            }
        }
    }
}

/// Fills `folder` from what [`send`] gave. Whatever that says, nothing outside `folder` changes.
pub fn receive(
    folder: &Path,
    fidelity: Fidelity,
    receive: impl FnMut() -> io::Result<Option<FolderParts>>,
) -> io::Result<()> {
    match fill(folder, fidelity, &mut ReceivedParts { parts: Vec::new().into_iter(), receive })? {
        None => Ok(()),
        Some(_) => Err(not_a_tree()),
    }
}
