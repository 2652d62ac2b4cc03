//! The names under which hosts store encrypted job results and workspaces (saved copies of a
//! sandbox's `/workspace`).
//!
//! Each is a set of objects. Its *head* is the object that is read first, and names the others.

use sealroom_util::{Sha256Digest, hex_bytes};

use crate::{KeyError, length_prefixed};

hex_bytes! {
    /// The prefix under which a host stores the objects of one workspace, or of one job's results.
    /// Knowing it is enough to read their ciphertext.
    pub struct StoragePrefix(16);
}

hex_bytes! {
    /// Authorises writes under one storage prefix, which is the token's hash. It decrypts nothing,
    /// and the host learns it.
    pub struct StorageToken(16);
}

hex_bytes! {
    /// The ID of one object under a storage prefix: the version that wrote it, and 16 bytes more.
    pub struct ObjectId(24);
}

fn random() -> Result<[u8; 16], KeyError> {
    let mut bytes = [0; 16];
    aws_lc_rs::rand::fill(&mut bytes).map(|()| bytes).map_err(|_| KeyError::Library)
}

impl StorageToken {
    /// Generates a random value.
    pub fn random() -> Result<Self, KeyError> {
        random().map(Self)
    }

    /// The storage prefix that this token may write to.
    pub fn prefix(&self) -> StoragePrefix {
        let digest = Sha256Digest::of(&length_prefixed(&[b"sealroom shelf v1", &self.0]));
        StoragePrefix(std::array::from_fn(|index| digest.as_bytes()[index]))
    }
}

impl ObjectId {
    /// The head of a job's results.
    pub const RESULTS: Self = Self([0; 24]);

    /// Generates a random value.
    pub fn random(version: u64) -> Result<Self, KeyError> {
        random().map(|rest| Self::of(version, &rest))
    }

    /// The head of a workspace's version.
    pub fn head(version: u64, hash: &Sha256Digest) -> Self {
        Self::of(version, &hash.as_bytes()[..16])
    }

    fn of(version: u64, rest: &[u8]) -> Self {
        let mut bytes = [0; 24];
        bytes[..8].copy_from_slice(&version.to_be_bytes());
        bytes[8..].copy_from_slice(rest);
        Self(bytes)
    }

    /// The version that wrote this object.
    pub fn version(&self) -> u64 {
        u64::from_be_bytes(std::array::from_fn(|index| self.0[index]))
    }
}
