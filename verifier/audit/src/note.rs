//! Signed notes (c2sp.org/signed-note), and the Ed25519 keys that sign them.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use sealroom_credentials::{Ed25519Key, Multikey};
use sealroom_util::Sha256Digest;
use zeroize::Zeroizing;

use crate::Error;

/// The largest checkpoint or inclusion proof that is read.
pub const MAX_NOTE_BYTES: usize = 256 << 10;
const MAX_SIGNATURES: usize = 100;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Note {
    /// Includes the final newline.
    pub(crate) text: String,
    pub(crate) signatures: Vec<Signature>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Signature {
    pub(crate) name: String,
    pub(crate) key_id: [u8; 4],
    pub(crate) bytes: Vec<u8>,
}

/// `key` starts with the byte of its signature type.
pub(crate) fn key_id(name: &str, key: &[u8]) -> [u8; 4] {
    let digest = Sha256Digest::of(&[name.as_bytes(), b"\n", key].concat());
    std::array::from_fn(|index| digest.as_bytes()[index])
}

pub(crate) fn is_key_name(name: &str) -> bool {
    (1..=512).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'+')
}

/// Accepts only the canonical decimal form.
pub(crate) fn number(text: &str) -> Option<u64> {
    text.parse().ok().filter(|number: &u64| number.to_string() == text)
}

pub(crate) fn hash(text: &str) -> Option<Sha256Digest> {
    Some(Sha256Digest::from_bytes(BASE64_STANDARD.decode(text).ok()?.try_into().ok()?))
}

impl Note {
    pub(crate) fn parse(note: &str) -> Option<Self> {
        let (text, lines) = note.trim_matches('\n').rsplit_once("\n\n")?;
        let signature = |line: &str| {
            let (name, encoded) = line.strip_prefix("— ")?.split_once(' ')?;
            // No signature covers a name, and terminals show it.
            (!name.contains(char::is_control)).then_some(())?;
            let decoded = BASE64_STANDARD.decode(encoded).ok()?;
            let (key_id, bytes) = decoded.split_first_chunk()?;
            Some(Signature { name: name.to_owned(), key_id: *key_id, bytes: bytes.to_vec() })
        };
        let is_bounded =
            note.len() <= MAX_NOTE_BYTES && lines.split('\n').count() <= MAX_SIGNATURES;
        is_bounded.then_some(())?;
        Some(Self {
            text: format!("{text}\n"),
            signatures: lines.split('\n').map(signature).collect::<Option<_>>()?,
        })
    }

    pub(crate) fn signature(&self, name: &str, key: &[u8]) -> Option<&[u8]> {
        let id = key_id(name, key);
        self.signatures.iter().find(|it| it.name == name && it.key_id == id).map(|it| &*it.bytes)
    }

    pub(crate) fn add(&mut self, name: &str, key: &[u8], bytes: Vec<u8>) {
        self.signatures.push(Signature { name: name.to_owned(), key_id: key_id(name, key), bytes });
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.text)?;
        self.signatures.iter().try_for_each(|Signature { name, key_id, bytes }| {
            writeln!(f, "— {name} {}", BASE64_STANDARD.encode([key_id, &bytes[..]].concat()))
        })
    }
}

/// A new key, in PKCS#8.
pub(crate) fn generate_key() -> Result<Zeroizing<Vec<u8>>, Error> {
    Ed25519Key::generate().and_then(|key| key.to_pkcs8()).map_err(|_| Error::Key("random bytes"))
}

pub(crate) fn open_key(pkcs8: &[u8]) -> Result<Ed25519Key, Error> {
    Ed25519Key::from_pkcs8(pkcs8).map_err(|_| Error::Key("Ed25519 in PKCS#8"))
}

pub(crate) fn sign(key: &Ed25519Key, message: &str) -> Result<Vec<u8>, Error> {
    key.sign(message.as_bytes()).map_err(|_| Error::Key("a signature"))
}

pub(crate) fn signed(key: &[u8], message: &str, signature: &[u8]) -> bool {
    key.try_into().is_ok_and(|key| Multikey::from_bytes(key).signed(message.as_bytes(), signature))
}
