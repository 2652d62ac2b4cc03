//! The format of sealed (encrypted) files, as protocol buffers.
//!
//! Content is cut into pieces, which are encrypted one by one and stored end to end in objects called packs. The
//! index of entries is cut into pages, stored likewise. A version's root object, its head, lists the packs and
//! the pages.

use std::collections::BTreeMap;
use std::io;

use sealroom_identity::ObjectId;

use crate::invalid;

/// Starts a head. Its object ID follows, and then the sealed [`Head`].
pub(crate) const MAGIC: &[u8; 16] = b"sealroom-seal/2\n";
/// Format 1 is format 2 without owners, attributes, whiteouts and layers.
pub(crate) const READABLE: [&[u8; 16]; 2] = [MAGIC, b"sealroom-seal/1\n"];
/// The most content in one piece.
pub const PIECE_BYTES: usize = 256 << 10;
pub(crate) const PAGE_BYTES: usize = 64 << 10;
/// A pack ends with the piece that takes it past this.
pub(crate) const PACK_BYTES: u32 = 4 << 20;
pub(crate) const MAX_PACKS: usize = 1 << 16;
pub(crate) const MAX_HEAD_BYTES: usize = 8 << 20;

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Head {
    #[prost(message, repeated, tag = "1")]
    pub(crate) packs: Vec<Pack>,
    #[prost(message, repeated, tag = "2")]
    pub(crate) pages: Vec<Piece>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Pack {
    #[prost(bytes = "vec", tag = "1")]
    pub(crate) id: Vec<u8>,
    #[prost(uint32, tag = "2")]
    pub(crate) size: u32,
}

impl Pack {
    pub(crate) fn id(&self) -> io::Result<ObjectId> {
        ObjectId::try_from(&self.id[..]).map_err(invalid)
    }
}

/// Where some sealed bytes lie.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct Piece {
    /// The pack's index in the head's list.
    #[prost(uint32, tag = "1")]
    pub(crate) pack: u32,
    #[prost(uint32, tag = "2")]
    pub(crate) offset: u32,
    /// Includes the authentication tag.
    #[prost(uint32, tag = "3")]
    pub(crate) length: u32,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Page {
    #[prost(message, repeated, tag = "1")]
    pub(crate) lines: Vec<Line>,
}

/// An index record: a new entry, or a piece of the preceding file's content.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Line {
    #[prost(message, optional, tag = "1")]
    pub(crate) entry: Option<Entry>,
    #[prost(message, optional, tag = "2")]
    pub(crate) piece: Option<Piece>,
    #[prost(uint64, tag = "3")]
    pub(crate) at: u64,
}

/// A file, or anything else with a name.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Entry {
    /// What it is.
    #[prost(enumeration = "Kind", tag = "1")]
    pub kind: i32,
    /// Its name. In a tree, only the last component of the path.
    #[prost(bytes = "vec", tag = "2")]
    pub name: Vec<u8>,
    /// The permission bits.
    #[prost(uint32, tag = "3")]
    pub mode: u32,
    /// In seconds since 1970.
    #[prost(int64, tag = "4")]
    pub modified_at: i64,
    /// The nanoseconds past that.
    #[prost(int64, tag = "5")]
    pub modified_nanos: i64,
    /// A file's size. What no piece covers is a hole.
    #[prost(uint64, tag = "6")]
    pub size: u64,
    /// Where a symbolic link points, or the earlier path of a hard link's file.
    #[prost(bytes = "vec", tag = "7")]
    pub target: Vec<u8>,
    /// Unset for the tree's usual owner.
    #[prost(message, optional, tag = "8")]
    pub owner: Option<Owner>,
    /// Extended attributes, by name.
    #[prost(btree_map = "string, bytes", tag = "9")]
    pub attributes: BTreeMap<String, Vec<u8>>,
}

/// A user and a group.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct Owner {
    /// The user's ID.
    #[prost(uint32, tag = "1")]
    pub uid: u32,
    /// The group's ID.
    #[prost(uint32, tag = "2")]
    pub gid: u32,
}

/// What an [`Entry`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, prost::Enumeration)]
pub enum Kind {
    /// Its content follows.
    File = 0,
    /// Its entries follow, up to an [`Self::End`].
    Folder = 1,
    /// Has the mode and the time of the folder that it ends.
    End = 2,
    /// A symbolic link.
    Symlink = 3,
    /// Another name of an earlier entry.
    HardLink = 4,
    /// A named pipe.
    Pipe = 5,
    /// Hides the image's file of this name, as in overlayfs.
    Whiteout = 6,
    /// Another tree follows: the changes to the image that this names.
    Layer = 7,
}
