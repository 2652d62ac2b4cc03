//! Cosignatures (c2sp.org/tlog-cosignature, Ed25519), by which a witness attests that it has seen
//! only one history of the log.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use sealroom_util::Timestamp;
use zeroize::Zeroizing;

use crate::error::not_genuine;
use crate::merkle::Hash;
use crate::note::{self, Note};
use crate::{Checkpoint, Error};

const COSIGNATURE_V1: u8 = 4;
const HEADER: &str = "sealroom witness key v1";

fn message(time: u64, checkpoint: &Checkpoint) -> String {
    format!("cosignature/v1\ntime {time}\n{}", checkpoint.note.text)
}

/// A key that cosigns.
pub struct Witness {
    signer: sealroom_credentials::Ed25519Key,
    public: WitnessKey,
}

impl Witness {
    /// Generates a key, in the form that [`Self::open`] reads. The result is not encrypted.
    pub fn generate(name: &str) -> Result<Zeroizing<String>, Error> {
        if !note::is_key_name(name) {
            return Err(Error::Key("a name of printable ASCII, with no space and no '+'"));
        }
        let key = Zeroizing::new(BASE64_STANDARD.encode(note::generate_key()?));
        Ok(Zeroizing::new([HEADER, name, &key, ""].join("\n")))
    }

    /// Reads a key.
    pub fn open(stored: &str) -> Result<Self, Error> {
        let unreadable = Error::Key("a witness key of version 1");
        let [HEADER, name, key] = stored.trim().lines().collect::<Vec<_>>()[..] else {
            return Err(unreadable);
        };
        let signer =
            note::open_key(&Zeroizing::new(BASE64_STANDARD.decode(key).map_err(|_| unreadable)?))?;
        let key = [&[COSIGNATURE_V1], signer.public().as_bytes().as_slice()].concat();
        Ok(Self { signer, public: WitnessKey { name: name.to_owned(), key } })
    }

    /// What others check its cosignatures with.
    pub fn public(&self) -> &WitnessKey {
        &self.public
    }

    /// Cosigns `checkpoint`, but only if `proof` shows that it extends the one that was cosigned `last`.
    pub fn cosign(
        &self,
        mut checkpoint: Checkpoint,
        last: Option<&Checkpoint>,
        proof: &[Hash],
        now: Timestamp,
    ) -> Result<Checkpoint, Error> {
        last.map_or(Ok(()), |last| checkpoint.require_extends(last, proof))?;
        let time = now.unix().cast_unsigned();
        let WitnessKey { name, key } = &self.public;
        let signature = note::sign(&self.signer, &message(time, &checkpoint))?;
        checkpoint
            .note
            .signatures
            .retain(|it| it.key_id != note::key_id(name, key) || it.name != *name);
        checkpoint.note.add(name, key, [&time.to_be_bytes()[..], &signature].concat());
        // The result must still parse, or the witness could not compare the next checkpoint with
        // it.
        Note::parse(&checkpoint.to_string())
            .ok_or(Error::Format("a checkpoint with room for one more signature"))?;
        Ok(checkpoint)
    }
}

/// A witness's public key. Its text form is `NAME+ID+KEY`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WitnessKey {
    name: String,
    key: Vec<u8>,
}

impl WitnessKey {
    /// The witness's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// When this witness cosigned `checkpoint`.
    pub fn cosigned(&self, checkpoint: &Checkpoint) -> Result<Timestamp, Error> {
        let check = || {
            let (time, signature) =
                checkpoint.note.signature(&self.name, &self.key)?.split_first_chunk()?;
            let time = u64::from_be_bytes(*time);
            note::signed(&self.key[1..], &message(time, checkpoint), signature).then_some(())?;
            Timestamp::from_unix(time.cast_signed()).ok()
        };
        check().ok_or_else(|| {
            not_genuine(format_args!("{} has not cosigned the checkpoint", self.name))
        })
    }
}

impl fmt::Display for WitnessKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, key } = self;
        write!(f, "{name}+{}+{}", hex::encode(note::key_id(name, key)), BASE64_STANDARD.encode(key))
    }
}

impl FromStr for WitnessKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let [name, id, key] = text.trim().splitn(3, '+').collect::<Vec<_>>()[..] else {
                return None;
            };
            let key = BASE64_STANDARD
                .decode(key)
                .ok()
                .filter(|key| key.len() == 33 && key[0] == COSIGNATURE_V1)?;
            (note::is_key_name(name)
                && id.eq_ignore_ascii_case(&hex::encode(note::key_id(name, &key))))
            .then(|| Self { name: name.to_owned(), key })
        };
        parse().ok_or(Error::Format("a witness's key as NAME+ID+KEY"))
    }
}
