//! The data that a guest's attester (its first process) sends with its report in each attested
//! handshake. The report covers these bytes.

use serde::{Deserialize, Serialize};

use crate::{Cause, Multikey, Refusal, json};

const VERSION: u32 = 1;

/// Compact JSON. A reader ignores members that it does not know.
///
/// Anyone who opens a handshake gets these claims, and the audit log records them. So nothing that
/// a workload chooses belongs here.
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

    /// The bytes that the report covers.
    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("numbers and keys always serialise")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_hold_a_version_and_a_key_and_nothing_else() {
        let key = "z6MkhaXgBZDvotDkL5257faiztiGiC2QtKLGpbnnEGta2doK";
        let bare = format!(r#"{{"version":1,"did_key":"{key}"}}"#);
        let with_cards = bare.replace('}', r#","cards":{"8080":"00"}}"#);
        assert_eq!(
            HandshakeClaims::parse(with_cards.as_bytes()).unwrap().to_bytes(),
            bare.as_bytes()
        );
    }
}
