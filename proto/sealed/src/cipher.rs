//! AES-256-GCM, under one key for each object. An object is written once, so a piece's offset is its nonce.

use std::io;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::digest::{SHA512_256, digest};
use aws_lc_rs::hkdf::{HKDF_SHA256, Prk, Salt};
use sealroom_identity::ObjectId;

use crate::invalid;

pub(crate) const TAG_BYTES: usize = 16;

/// The key for all the objects of one workspace or job. It cannot be printed, and is wiped on drop.
#[derive(Clone)]
pub struct Key(Prk);

/// What an object is: a head (the root of a stored version) or a pack (encrypted pieces of content). A workload
/// chooses a pack's content, which must never pass for a head.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    Head = 1,
    Pack = 2,
}

pub(crate) struct ObjectKey(LessSafeKey);

impl Key {
    /// The size of a key.
    pub const BYTES: usize = 32;

    /// Takes random bytes.
    pub fn new(bytes: &[u8]) -> io::Result<Self> {
        if bytes.len() != Self::BYTES {
            return Err(invalid(format!(
                "expected a key of {} bytes, found {}",
                Self::BYTES,
                bytes.len()
            )));
        }
        Ok(Self(Salt::new(HKDF_SHA256, b"sealroom sealed v1").extract(bytes)))
    }

    pub(crate) fn of(&self, role: Role, object: ObjectId) -> io::Result<ObjectKey> {
        let info = [&[role as u8][..], object.as_bytes()];
        let key = self.0.expand(&info, &AES_256_GCM).map_err(invalid)?;
        Ok(ObjectKey(LessSafeKey::new(UnboundKey::from(key))))
    }
}

fn nonce(offset: u32) -> Nonce {
    let mut nonce = [0; NONCE_LEN];
    nonce[NONCE_LEN - 4..].copy_from_slice(&offset.to_be_bytes());
    Nonce::assume_unique_for_key(nonce)
}

impl ObjectKey {
    pub(crate) fn seal(&self, offset: u32, bytes: &mut Vec<u8>) -> io::Result<()> {
        self.0.seal_in_place_append_tag(nonce(offset), Aad::empty(), bytes).map_err(invalid)
    }

    pub(crate) fn open(&self, offset: u32, bytes: &mut Vec<u8>) -> io::Result<()> {
        let opened = self.0.open_in_place(nonce(offset), Aad::empty(), bytes);
        let length = opened.map_err(|_| invalid("what the host has stored was changed"))?.len();
        bytes.truncate(length);
        Ok(())
    }
}

/// Tells whether content has changed. Times cannot, since the host owns the guest's clock.
pub(crate) fn fingerprint(content: &[u8]) -> [u8; 32] {
    let digest = digest(&SHA512_256, content);
    std::array::from_fn(|index| digest.as_ref()[index])
}
