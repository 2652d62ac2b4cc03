//! Reading one version.
//!
//! A version is an encrypted snapshot of files. Their content is cut into pieces, which are stored end to end in
//! objects called packs. The root object, the head, lists the packs and the pages of the index.

use std::io::{self, Read};
use std::vec;

use prost::Message;
use sealroom_identity::ObjectId;
use sealroom_util::Sha256Digest;

use crate::cipher::{ObjectKey, Role, TAG_BYTES, fingerprint};
use crate::format::{Head, Line, MAX_HEAD_BYTES, Pack, Page, READABLE};
use crate::{Entry, Key, Known, PIECE_BYTES, Piece, invalid};

/// One for the index, one for old content and one for new.
const MAX_CURSORS: usize = 3;
/// Reading on past this many bytes costs less than a new request.
const MAX_SKIP: u32 = 512 << 10;

/// Where objects come from.
pub trait Source {
    /// The bytes of one.
    type Object: Read;

    /// Starts at `offset`. An object that does not exist is [`io::ErrorKind::NotFound`].
    fn open(&mut self, object: ObjectId, offset: u32) -> io::Result<Self::Object>;
}

/// One step through a version.
#[derive(Debug)]
pub enum Item {
    /// The next entry.
    Entry(Entry),
    /// Content of the latest entry, and its offset there.
    Content(u64, Piece),
}

struct Cursor<R> {
    pack: u32,
    offset: u32,
    key: ObjectKey,
    bytes: R,
}

/// Reads one version. It yields exactly what a [`crate::Writer`] with the same key wrote, or fails.
pub struct Reader<S: Source> {
    source: S,
    key: Key,
    known: Known,
    packs: Vec<Pack>,
    pages: vec::IntoIter<Piece>,
    lines: vec::IntoIter<Line>,
    /// The most recently used is last.
    cursors: Vec<Cursor<S::Object>>,
    buffer: Vec<u8>,
}

impl<S: Source> Reader<S> {
    /// Without a `hash`, any version under this key passes.
    pub fn open(
        mut source: S,
        key: Key,
        head: ObjectId,
        hash: Option<Sha256Digest>,
    ) -> io::Result<Self> {
        let mut bytes = Vec::new();
        source.open(head, 0)?.take(MAX_HEAD_BYTES as u64).read_to_end(&mut bytes)?;
        if let Some(expected) = hash
            && let actual = Sha256Digest::of(&bytes)
            && actual != expected
        {
            return Err(invalid(format!(
                "expected the hash {expected}, found {actual}; a changed copy or a rollback is refused"
            )));
        }
        let (id, sealed) = (READABLE.iter().find_map(|magic| bytes.strip_prefix(*magic)))
            .and_then(<[u8]>::split_first_chunk)
            .ok_or_else(|| invalid("expected sealed files of format 1 or 2"))?;
        let mut buffer = sealed.to_vec();
        key.of(Role::Head, ObjectId::from_bytes(*id))?.open(0, &mut buffer)?;
        let Head { packs, pages } = Head::decode(&buffer[..])?;
        Ok(Self {
            source,
            key,
            packs,
            known: Known::default(),
            pages: pages.into_iter(),
            lines: Vec::new().into_iter(),
            cursors: Vec::new(),
            buffer: Vec::new(),
        })
    }

    /// `None` after the last.
    pub fn next_item(&mut self) -> io::Result<Option<Item>> {
        loop {
            match self.lines.next() {
                Some(Line { entry: Some(entry), piece: None, .. }) => {
                    return Ok(Some(Item::Entry(entry)));
                }
                Some(Line { entry: None, piece: Some(piece), at }) => {
                    return Ok(Some(Item::Content(at, piece)));
                }
                Some(_) => return Err(invalid("a line of the index is of an unknown kind")),
                None => {
                    let Some(page) = self.pages.next() else { return Ok(None) };
                    self.lines = Page::decode(self.read(page)?)?.lines.into_iter();
                }
            }
        }
    }

    /// The content of a piece.
    pub fn read(&mut self, piece: Piece) -> io::Result<&[u8]> {
        if piece.length as usize > PIECE_BYTES + TAG_BYTES {
            return Err(invalid("a piece is too long"));
        }
        let near = self.cursors.iter().enumerate().filter_map(|(index, cursor)| {
            let gap = piece.offset.checked_sub(cursor.offset)?;
            (cursor.pack == piece.pack && gap <= MAX_SKIP).then_some((gap, index))
        });
        // A cursor's stream may have been closed while it was idle.
        let kept = near.min().map(|(_, index)| self.cursors.remove(index));
        let cursor = match kept.map(|cursor| self.fetch(cursor, piece)) {
            Some(Ok(cursor)) => cursor,
            _ => self.cursor_at(piece).and_then(|cursor| self.fetch(cursor, piece))?,
        };
        cursor.key.open(piece.offset, &mut self.buffer)?;
        self.cursors.push(cursor);
        Ok(&self.buffer)
    }

    /// Like [`Self::read`], and lets a later version share the piece.
    pub fn read_and_remember(&mut self, piece: Piece) -> io::Result<&[u8]> {
        self.read(piece)?;
        if self.known.has_room() {
            self.known.remember(fingerprint(&self.buffer), piece);
        }
        Ok(&self.buffer)
    }

    /// The pieces remembered by [`Self::read_and_remember`].
    pub fn into_known(self) -> Known {
        self.known.within(self.packs)
    }

    fn cursor_at(&mut self, Piece { pack, offset, .. }: Piece) -> io::Result<Cursor<S::Object>> {
        let id =
            self.packs.get(pack as usize).ok_or_else(|| invalid("a piece has no pack"))?.id()?;
        if self.cursors.len() == MAX_CURSORS {
            self.cursors.remove(0);
        }
        // The host sees where a request starts, and a workload can choose a piece's offset to the byte.
        let offset = offset - offset % MAX_SKIP;
        let bytes = self.source.open(id, offset).map_err(|error| match error.kind() {
            // `NotFound` would suggest that the whole version is missing.
            io::ErrorKind::NotFound => invalid(format!("the host has lost the pack {id}")),
            _ => error,
        })?;
        Ok(Cursor { pack, offset, key: self.key.of(Role::Pack, id)?, bytes })
    }

    fn fetch(
        &mut self,
        mut cursor: Cursor<S::Object>,
        piece: Piece,
    ) -> io::Result<Cursor<S::Object>> {
        io::copy(
            &mut (&mut cursor.bytes).take((piece.offset - cursor.offset).into()),
            &mut io::sink(),
        )?;
        self.buffer.resize(piece.length as usize, 0);
        cursor.bytes.read_exact(&mut self.buffer).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => invalid("what the host has stored ends early"),
            _ => error,
        })?;
        Ok(Cursor { offset: piece.offset.saturating_add(piece.length), ..cursor })
    }
}
