//! Checkpoints (c2sp.org/tlog-checkpoint): the signed size and root of the log.
//!
//! A second signature line, which other readers ignore, carries the log's key and a signature over
//! it by the anchor (the trust domain's root key). So `trust.pem` is all that it takes to check
//! one.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use sealroom_identity::{Anchor, PrivateKey, length_prefixed};
use sealroom_util::{hex_bytes, text};
use zeroize::Zeroizing;

use crate::Error;
use crate::error::not_genuine;
use crate::merkle::{self, Hash};
use crate::note::{self, Note};

const ED25519: &[u8] = &[1];
const ENDORSEMENT: &[u8] = b"\xffsealroom audit key v1";
const KEY_LEN: usize = 32;
const ES384_LEN: usize = 96;
const STORED_VERSION: u8 = 1;

hex_bytes! {
    /// Identifies the stretch of a log from its initialisation, or from a restore. A restore may
    /// lose records, so the log then takes a new origin line, and no origin ever signs two
    /// histories.
    pub struct Epoch(8);
}

fn origin_prefix(anchor: &Anchor) -> String {
    let evidence = if anchor.non_confidential { "simulated" } else { "amd" };
    format!("{}/sealroom/v1/{evidence}/", anchor.domain)
}

/// The message that the anchor signs to endorse the log's `key`.
fn endorsed(anchor: &Anchor, key: &[u8]) -> Vec<u8> {
    length_prefixed(&[&ENDORSEMENT[1..], origin_prefix(anchor).as_bytes(), key])
}

/// The key that signs checkpoints.
pub struct LogKey {
    signer: sealroom_credentials::Ed25519Key,
    endorsement: Vec<u8>,
    origin_prefix: String,
}

impl LogKey {
    /// Generates a key endorsed by `anchor_key`, in the form that [`Self::open`] reads. The result
    /// is not encrypted.
    pub fn generate(anchor: &Anchor, anchor_key: &PrivateKey) -> Result<Zeroizing<Vec<u8>>, Error> {
        let pkcs8 = note::generate_key()?;
        let endorsement = anchor_key
            .sign_es384(&endorsed(anchor, note::open_key(&pkcs8)?.public().as_bytes().as_slice()));
        let endorsement = endorsement.map_err(|_| Error::Key("the anchor's signature"))?;
        Ok(Zeroizing::new([&[STORED_VERSION], &endorsement[..], &pkcs8].concat()))
    }

    /// Reads a key that `anchor` has endorsed.
    pub fn open(stored: &[u8], anchor: &Anchor) -> Result<Self, Error> {
        let parts =
            stored.strip_prefix(&[STORED_VERSION]).and_then(|it| it.split_at_checked(ES384_LEN));
        let (endorsement, pkcs8) = parts.ok_or(Error::Key("a log key of version 1"))?;
        let signer = note::open_key(pkcs8)?;
        if !anchor
            .key
            .signed_es384(&endorsed(anchor, signer.public().as_bytes().as_slice()), endorsement)
        {
            return Err(Error::Key("a log key of this anchor"));
        }
        let endorsement = [signer.public().as_bytes().as_slice(), endorsement].concat();
        Ok(Self { signer, endorsement, origin_prefix: origin_prefix(anchor) })
    }

    /// The text of a checkpoint.
    pub fn sign(&self, epoch: Epoch, size: u64, root: Hash) -> Result<String, Error> {
        let origin = format!("{}{epoch}", self.origin_prefix);
        let text = format!("{origin}\n{size}\n{}\n", BASE64_STANDARD.encode(root.as_bytes()));
        let signature = note::sign(&self.signer, &text)?;
        let mut note = Note { text, signatures: Vec::new() };
        note.add(
            &origin,
            &[ED25519, self.signer.public().as_bytes().as_slice()].concat(),
            signature,
        );
        note.add(&origin, ENDORSEMENT, self.endorsement.clone());
        Ok(note.to_string())
    }
}

/// A state of the log that its owner has signed. Only [`Checkpoint::open`] makes one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Checkpoint {
    pub(crate) note: Note,
    origin: String,
    key: Vec<u8>,
    epoch: Epoch,
    size: u64,
    root: Hash,
}

impl Checkpoint {
    /// Checks that the log of `anchor` signed `bytes`. A byte order mark and CRLF line ends are
    /// accepted.
    pub fn open(bytes: &[u8], anchor: &Anchor) -> Result<Self, Error> {
        let parse = || {
            let note = Note::parse(&text::decode(bytes).ok()?)?;
            let [origin, size, root, ""] = note.text.split('\n').collect::<Vec<_>>()[..] else {
                return None;
            };
            Some((origin.to_owned(), note::number(size)?, note::hash(root)?, note))
        };
        let (origin, size, root, note) = parse().ok_or(Error::Format("a signed checkpoint"))?;
        let prefix = origin_prefix(anchor);
        let epoch = origin.strip_prefix(&prefix).and_then(|epoch| epoch.parse().ok());
        let epoch = epoch.ok_or_else(|| {
            not_genuine(format_args!(
                "expected a checkpoint of {prefix}, found one of {origin:.300}"
            ))
        })?;
        let (key, _) = (note.signature(&origin, ENDORSEMENT))
            .and_then(|it| it.split_at_checked(KEY_LEN))
            .filter(|(key, signature)| anchor.key.signed_es384(&endorsed(anchor, key), signature))
            .ok_or_else(|| not_genuine("the anchor has not endorsed the checkpoint's key"))?;
        let key = [ED25519, key].concat();
        note.signature(&origin, &key)
            .filter(|signature| note::signed(&key[1..], &note.text, signature))
            .ok_or_else(|| not_genuine("the checkpoint's signature is wrong"))?;
        Ok(Self { note, origin, key, epoch, size, root })
    }

    /// The epoch in which it was signed.
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// The number of records.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The root of their tree.
    pub fn root(&self) -> Hash {
        self.root
    }

    /// The log's key, as other tools for signed notes take it.
    pub fn verifier_key(&self) -> String {
        let Self { origin, key, .. } = self;
        format!(
            "{origin}+{}+{}",
            hex::encode(note::key_id(origin, key)),
            BASE64_STANDARD.encode(key)
        )
    }

    /// Checks by `proof` that this log begins with that of `earlier`.
    pub fn require_extends(&self, earlier: &Self, proof: &[Hash]) -> Result<(), Error> {
        if merkle::extends((self.size, self.root), (earlier.size, earlier.root), proof) {
            return Ok(());
        }
        Err(self.conflict_with(earlier))
    }

    pub(crate) fn conflict_with(&self, earlier: &Self) -> Error {
        let expected = earlier.size;
        let actual = self.size;
        let what = if actual < expected {
            format!("the log was cut: expected at least {expected} records, found {actual}")
        } else {
            format!(
                "the log has forked: its first {expected} records are not those that were signed before"
            )
        };
        let restored = if self.epoch == earlier.epoch {
            ""
        } else {
            "; it is of another epoch, so a restore may have lost them"
        };
        not_genuine(what + restored)
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.note.fmt(f)
    }
}
