//! Inclusion proofs (c2sp.org/tlog-proof): one record, and the proof that a checkpoint covers it.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use sealroom_identity::TrustBundle;
use sealroom_util::text;

use crate::error::not_genuine;
use crate::merkle::{self, Hash};
use crate::{Checkpoint, Error, Record, note};

const HEADER: &str = "c2sp.org/tlog-proof@v1";

/// A verified inclusion proof: a record that the log's owner cannot deny. Only [`InclusionProof::open`]
/// makes one.
#[derive(Debug, Clone)]
pub struct InclusionProof {
    text: String,
    record: Record,
    checkpoint: Checkpoint,
}

impl InclusionProof {
    /// The text of an inclusion proof. Its `extra` line holds the record.
    pub fn write(index: u64, record: &[u8], proof: &[Hash], checkpoint: &str) -> String {
        let proof: String =
            proof.iter().map(|hash| BASE64_STANDARD.encode(hash.as_bytes()) + "\n").collect();
        format!(
            "{HEADER}\nextra {}\nindex {index}\n{proof}\n{checkpoint}",
            BASE64_STANDARD.encode(record)
        )
    }

    /// Whether `bytes` start with an inclusion proof's header.
    pub fn begins(bytes: &[u8]) -> bool {
        text::decode(bytes).is_ok_and(|text| text.trim_start().starts_with(HEADER))
    }

    /// Checks that the log of `trust` holds the record in `bytes`. A byte order mark and CRLF line
    /// ends are accepted.
    pub fn open(bytes: &[u8], trust: &TrustBundle) -> Result<Self, Error> {
        let text = text::decode(bytes).unwrap_or_default();
        let parse = || {
            let (head, checkpoint) = text.trim_start().split_once("\n\n")?;
            let mut lines = head.strip_prefix(HEADER)?.strip_prefix('\n')?.split('\n');
            let record = BASE64_STANDARD.decode(lines.next()?.strip_prefix("extra ")?).ok()?;
            let index = note::number(lines.next()?.strip_prefix("index ")?)?;
            Some((record, index, lines.map(note::hash).collect::<Option<Vec<_>>>()?, checkpoint))
        };
        let (record, index, proof, checkpoint) =
            parse().ok_or(Error::Format("an inclusion proof"))?;
        let checkpoint = Checkpoint::open(checkpoint.as_bytes(), trust.anchor())?;
        if !merkle::includes(
            (checkpoint.size(), checkpoint.root()),
            index,
            merkle::leaf(&record),
            &proof,
        ) {
            return Err(not_genuine("the inclusion proof's checkpoint does not cover its record"));
        }
        let record = Record::parse(index, &record)?;
        record.require_kind(trust.evidence_kind())?;
        Ok(Self { record, checkpoint, text })
    }

    /// The record.
    pub fn record(&self) -> &Record {
        &self.record
    }

    /// Every log that extends this checkpoint holds the record.
    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }
}

impl fmt::Display for InclusionProof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
