//! Writing one version.
//!
//! A version is an encrypted snapshot of files. Their content is cut into pieces, which are stored end to end in
//! objects called packs. The root object, the head, lists the packs and the pages of the index.

use std::collections::{BTreeSet, HashMap};
use std::io;

use prost::Message;
use sealroom_identity::ObjectId;

use crate::cipher::{ObjectKey, Role, TAG_BYTES, fingerprint};
use crate::format::{
    Head, Line, MAGIC, MAX_HEAD_BYTES, MAX_PACKS, PACK_BYTES, PAGE_BYTES, Pack, Page,
};
use crate::{Entry, Key, Known, PIECE_BYTES, Piece, invalid};

/// Where objects go, one after another.
pub trait Sink {
    /// Ends the object before, if any, and starts this one.
    fn begin(&mut self, object: ObjectId) -> io::Result<()>;
    /// Adds to the latest object.
    fn append(&mut self, bytes: &[u8]) -> io::Result<()>;
    /// Ends the latest object, and returns once all are durable.
    fn sync(&mut self) -> io::Result<()>;
}

/// A version whose packs are durable.
pub struct Written {
    /// For the caller to store.
    pub head: Vec<u8>,
    /// All the packs that the head names, including those of earlier versions.
    pub packs: BTreeSet<ObjectId>,
    /// The total size of the version's files.
    pub content_bytes: u64,
    /// The new packs and the head.
    pub uploaded_bytes: u64,
    /// Its packs, and after [`Writer::remembering`] its pieces.
    pub known: Known,
}

/// Takes entries, each followed by its content.
pub struct Writer<'a, S> {
    sink: &'a mut S,
    key: &'a Key,
    version: u64,
    known: &'a Known,
    remembered: Option<Known>,
    head: Head,
    /// The index in `head` of each earlier pack that it names.
    pack_indices: HashMap<u32, u32>,
    open: Option<(u32, ObjectKey)>,
    page: Vec<u8>,
    content_bytes: u64,
    uploaded_bytes: u64,
}

impl<'a, S: Sink> Writer<'a, S> {
    /// Pieces that are in `known` are shared instead of written again.
    pub fn new(sink: &'a mut S, key: &'a Key, version: u64, known: &'a Known) -> Self {
        Self {
            sink,
            key,
            version,
            known,
            remembered: None,
            head: Head::default(),
            pack_indices: HashMap::new(),
            open: None,
            page: Vec::new(),
            content_bytes: 0,
            uploaded_bytes: 0,
        }
    }

    /// Hashes new pieces too, so that a later version can share them.
    #[must_use]
    pub fn remembering(self) -> Self {
        Self { remembered: Some(Known::default()), ..self }
    }

    /// A buffer that [`Self::content`] never has to grow.
    pub fn buffer() -> Vec<u8> {
        Vec::with_capacity(PIECE_BYTES + TAG_BYTES)
    }

    /// Starts an entry.
    pub fn entry(&mut self, entry: Entry) -> io::Result<()> {
        self.line(Line { entry: Some(entry), piece: None, at: 0 })
    }

    /// Takes at most [`PIECE_BYTES`] of the latest entry, from its offset `at`, and empties `content`.
    pub fn content(&mut self, at: u64, content: &mut Vec<u8>) -> io::Result<()> {
        self.content_bytes += content.len() as u64;
        let is_wanted =
            self.known.may_hold(content) || self.remembered.as_ref().is_some_and(Known::has_room);
        let fingerprint = is_wanted.then(|| fingerprint(content));
        let piece = match fingerprint.and_then(|it| self.known.find(&it)) {
            Some(piece) => Piece { pack: self.pack_index(piece.pack)?, ..piece },
            None => self.seal(content)?,
        };
        if let Some((remembered, fingerprint)) = self.remembered.as_mut().zip(fingerprint) {
            remembered.remember(fingerprint, piece);
        }
        content.clear();
        self.line(Line { entry: None, piece: Some(piece), at })
    }

    /// Like [`Self::content`], for a piece of the version that `known` came from.
    #[cfg(feature = "tree")]
    pub(crate) fn share(&mut self, at: u64, piece: Piece) -> io::Result<()> {
        let piece = Piece { pack: self.pack_index(piece.pack)?, ..piece };
        self.line(Line { entry: None, piece: Some(piece), at })
    }

    /// Returns once every pack is durable.
    pub fn finish(mut self) -> io::Result<Written> {
        self.flush_page()?;
        self.sink.sync()?;
        let id = ObjectId::random(self.version).map_err(invalid)?;
        let mut sealed = self.head.encode_to_vec();
        self.key.of(Role::Head, id)?.seal(0, &mut sealed)?;
        let head = [&MAGIC[..], id.as_bytes(), &sealed].concat();
        if head.len() > MAX_HEAD_BYTES {
            return Err(invalid("there are too many files to seal"));
        }
        Ok(Written {
            packs: self.head.packs.iter().map(Pack::id).collect::<Result<_, _>>()?,
            content_bytes: self.content_bytes,
            uploaded_bytes: self.uploaded_bytes + head.len() as u64,
            known: self.remembered.unwrap_or_default().within(self.head.packs),
            head,
        })
    }

    fn line(&mut self, line: Line) -> io::Result<()> {
        // Messages that lie end to end read as one.
        Page { lines: vec![line] }.encode(&mut self.page)?;
        if self.page.len() >= PAGE_BYTES { self.flush_page() } else { Ok(()) }
    }

    fn flush_page(&mut self) -> io::Result<()> {
        let mut page = std::mem::take(&mut self.page);
        self.seal(&mut page).map(|piece| self.head.pages.push(piece))
    }

    fn pack_index(&mut self, earlier: u32) -> io::Result<u32> {
        if let Some(index) = self.pack_indices.get(&earlier) {
            return Ok(*index);
        }
        let pack = self.known.packs.get(earlier as usize);
        let index = self.list(pack.ok_or_else(|| invalid("a piece has no pack"))?.clone())?;
        self.pack_indices.insert(earlier, index);
        Ok(index)
    }

    fn list(&mut self, pack: Pack) -> io::Result<u32> {
        let index = self.head.packs.len();
        if index == MAX_PACKS {
            return Err(invalid(format!(
                "a sealed version has at most {MAX_PACKS} packs of {PACK_BYTES} bytes"
            )));
        }
        self.head.packs.push(pack);
        index.try_into().map_err(invalid)
    }

    fn seal(&mut self, bytes: &mut Vec<u8>) -> io::Result<Piece> {
        if bytes.len() > PIECE_BYTES {
            return Err(invalid(format!("expected a piece of at most {PIECE_BYTES} bytes")));
        }
        let (pack, key) = match self.open.take() {
            Some(open) => open,
            None => {
                let id = ObjectId::random(self.version).map_err(invalid)?;
                self.sink.begin(id)?;
                (
                    self.list(Pack { id: id.as_bytes().to_vec(), size: 0 })?,
                    self.key.of(Role::Pack, id)?,
                )
            }
        };
        let size = &mut self.head.packs[pack as usize].size;
        key.seal(*size, bytes)?;
        self.sink.append(bytes)?;
        let piece = Piece { pack, offset: *size, length: bytes.len().try_into().map_err(invalid)? };
        *size += piece.length;
        self.uploaded_bytes += u64::from(piece.length);
        self.open = (*size < PACK_BYTES).then_some((pack, key));
        Ok(piece)
    }
}
