//! What an attester vouches for in each handshake. Its report covers these bytes.

use std::collections::BTreeMap;

use sealroom_formats::Sha256Digest;
use serde::{Deserialize, Serialize};

use crate::{Cause, Multikey, Refusal, json};

const VERSION: u32 = 1;

/// Compact JSON. A reader ignores members that it does not know.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HandshakeClaims {
    version: u32,
    /// The key of the sandbox's DIDs.
    pub did_key: Multikey,
    /// The digest of the A2A card that it serves on each port.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub cards: BTreeMap<u16, Sha256Digest>,
}

impl HandshakeClaims {
    /// The claims of the holder of `did_key`.
    pub fn new(did_key: Multikey) -> Self {
        Self { version: VERSION, did_key, cards: BTreeMap::new() }
    }

    /// Reads claims.
    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        let claims: Self = json::typed(&json::parse(bytes)?, "handshake claims")?;
        Cause::Type.unless_equal(&VERSION, &claims.version).map(|()| claims)
    }

    /// The bytes to vouch for.
    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("numbers and keys always serialise")
    }
}
