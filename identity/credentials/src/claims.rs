//! What an attester vouches for in each handshake. Its report covers these bytes.

use serde::{Deserialize, Serialize};

use crate::{Cause, Multikey, Refusal, json};

const VERSION: u32 = 1;

/// Compact JSON. A reader ignores members that it does not know.
///
/// Anyone who opens a handshake gets them, and the audit log has them. So nothing that a workload
/// chooses belongs here.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HandshakeClaims {
    version: u32,
    /// The key of the sandbox's DIDs.
    pub did_key: Multikey,
}

impl HandshakeClaims {
    /// The claims of the holder of `did_key`.
    pub fn new(did_key: Multikey) -> Self {
        Self { version: VERSION, did_key }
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
