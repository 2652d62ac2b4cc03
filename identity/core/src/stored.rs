//! The names under which hosts keep ciphertext.

use sealroom_util::{Sha256Digest, hex_bytes};

use crate::{KeyError, length_prefixed};

hex_bytes! {
    /// All the objects of one workspace, or of one job's results. It is enough for reading them.
    pub struct StoragePrefix(16);
}

hex_bytes! {
    /// What a host wants to see before it changes a shelf. It opens nothing, and the host knows it.
    pub struct StorageToken(16);
}

hex_bytes! {
    /// One object on a shelf: the version that wrote it, and 16 bytes more.
    pub struct ObjectId(24);
}

fn random() -> Result<[u8; 16], KeyError> {
    let mut bytes = [0; 16];
    aws_lc_rs::rand::fill(&mut bytes).map(|()| bytes).map_err(|_| KeyError::Library)
}

impl StorageToken {
    /// A new one.
    pub fn random() -> Result<Self, KeyError> {
        random().map(Self)
    }

    /// The shelf that it is for.
    pub fn prefix(&self) -> StoragePrefix {
        let digest = Sha256Digest::of(&length_prefixed(&[b"sealroom shelf v1", &self.0]));
        StoragePrefix(std::array::from_fn(|index| digest.as_bytes()[index]))
    }
}

impl ObjectId {
    /// The head of a job's results.
    pub const RESULTS: Self = Self([0; 24]);

    /// A new one.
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

    /// The version that wrote it.
    pub fn version(&self) -> u64 {
        u64::from_be_bytes(std::array::from_fn(|index| self.0[index]))
    }
}
