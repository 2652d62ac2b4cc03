//! Ed25519 keys. ANP (Agent Network Protocol), `eddsa-jcs-2022` and the audit log's checkpoints,
//! which are C2SP signed notes, need this algorithm.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use sealroom_identity::KeyError;
use sealroom_util::serde_as_text;
use serde_json::json;
use zeroize::Zeroizing;

use crate::{Cause, Refusal, jwk, jws};

/// The multicodec `ed25519-pub`.
const CODEC: [u8; 2] = [0xed, 0x01];

/// A public Ed25519 key. Its text form is multibase, as in a `did:key`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Multikey([u8; 32]);

impl Multikey {
    /// Wraps a raw key (RFC 8032). An invalid one verifies no signature.
    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    /// The raw key.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    /// The `did:key`.
    pub fn did(&self) -> String {
        format!("did:key:{self}")
    }

    /// The key that a `did:key` encodes.
    pub fn from_did(did: &str) -> Result<Self, Refusal> {
        did.strip_prefix("did:key:").ok_or_else(|| Cause::Key.refusal("a did:key", did))?.parse()
    }

    /// The one verification method of its `did:key`.
    pub(crate) fn did_url(&self) -> String {
        format!("{}#{self}", self.did())
    }

    pub(crate) fn thumbprint(&self) -> String {
        jwk::thumbprint(&json!({ "crv": "Ed25519", "kty": "OKP", "x": jws::encode(self.0) }))
    }

    /// Whether `signature` is this key's signature over `message`.
    pub fn signed(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, self.0).verify(message, signature).is_ok()
    }
}

impl fmt::Display for Multikey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&to_multibase(&[&CODEC[..], &self.0].concat()))
    }
}

impl FromStr for Multikey {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        from_multibase::<34>(text)
            .and_then(|bytes| bytes.strip_prefix(&CODEC)?.try_into().ok())
            .map(Self)
            .ok_or_else(|| Cause::Key.refusal("an Ed25519 Multikey, which starts with z6Mk", text))
    }
}

serde_as_text!(Multikey);

pub(crate) fn to_multibase(bytes: &[u8]) -> String {
    format!("z{}", bs58::encode(bytes).into_string())
}

pub(crate) fn from_multibase<const N: usize>(text: &str) -> Option<[u8; N]> {
    // Base 58 takes quadratic time.
    let digits = text.strip_prefix('z').filter(|digits| digits.len() <= 2 * N)?;
    bs58::decode(digits).into_vec().ok()?.try_into().ok()
}

/// A private Ed25519 key. It cannot be printed.
pub struct Ed25519Key {
    pair: Ed25519KeyPair,
    public: Multikey,
}

impl Ed25519Key {
    /// Makes a new key.
    pub fn generate() -> Result<Self, KeyError> {
        Self::new(Ed25519KeyPair::generate().map_err(|_| KeyError::Library)?)
    }

    /// Reads a key in PKCS#8.
    pub fn from_pkcs8(der: &[u8]) -> Result<Self, KeyError> {
        Self::new(Ed25519KeyPair::from_pkcs8(der).map_err(|_| KeyError::Private)?)
    }

    fn new(pair: Ed25519KeyPair) -> Result<Self, KeyError> {
        let public = pair.public_key().as_ref().try_into().map_err(|_| KeyError::Library)?;
        Ok(Self { pair, public: Multikey(public) })
    }

    /// Exports the private key, unencrypted, in PKCS#8.
    pub fn to_pkcs8(&self) -> Result<Zeroizing<Vec<u8>>, KeyError> {
        let document = self.pair.to_pkcs8v1().map_err(|_| KeyError::Library)?;
        Ok(Zeroizing::new(document.as_ref().to_vec()))
    }

    /// The public key.
    pub fn public(&self) -> Multikey {
        self.public
    }

    /// Signs `message`.
    pub fn sign(&self, message: &[u8]) -> Result<Vec<u8>, KeyError> {
        Ok(self.pair.try_sign(message).map_err(|_| KeyError::Library)?.as_ref().to_vec())
    }
}
