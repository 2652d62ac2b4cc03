//! The pieces of one version, which the next need not write again.
//!
//! A version is an encrypted snapshot of files. Their content is cut into pieces, which are stored end to end in
//! objects called packs.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;

use sealroom_identity::ObjectId;

use crate::Piece;
use crate::cipher::TAG_BYTES;
use crate::format::Pack;

/// Later pieces are not remembered, which bounds the memory.
const MAX_PIECES: usize = 100_000;

/// The pieces of an earlier version, by their content.
#[derive(Default)]
pub struct Known {
    pub(crate) packs: Vec<Pack>,
    pieces: HashMap<[u8; 32], Piece>,
    /// Content of any other length is not worth hashing.
    lengths: HashSet<u32>,
}

impl Known {
    /// All the packs of that version.
    pub fn packs(&self) -> io::Result<BTreeSet<ObjectId>> {
        self.packs.iter().map(Pack::id).collect()
    }

    pub(crate) fn has_room(&self) -> bool {
        self.pieces.len() < MAX_PIECES
    }

    pub(crate) fn may_hold(&self, content: &[u8]) -> bool {
        u32::try_from(content.len() + TAG_BYTES).is_ok_and(|length| self.lengths.contains(&length))
    }

    pub(crate) fn find(&self, fingerprint: &[u8; 32]) -> Option<Piece> {
        self.pieces.get(fingerprint).copied()
    }

    pub(crate) fn remember(&mut self, fingerprint: [u8; 32], piece: Piece) {
        if self.has_room() {
            self.pieces.entry(fingerprint).or_insert(piece);
        }
    }

    /// A pack that is mostly out of date is not shared, so that it can be deleted after the next
    /// version.
    pub(crate) fn within(self, packs: Vec<Pack>) -> Self {
        let mut pieces = self.pieces;
        let mut used = vec![0_u32; packs.len()];
        for piece in pieces.values() {
            used[piece.pack as usize] = used[piece.pack as usize].saturating_add(piece.length);
        }
        pieces.retain(|_, piece| used[piece.pack as usize] >= packs[piece.pack as usize].size / 2);
        Self { lengths: pieces.values().map(|piece| piece.length).collect(), packs, pieces }
    }
}
