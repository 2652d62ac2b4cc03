//! The audit log and its Merkle tree.

use sealroom_audit::merkle::{self, Hash};
use sealroom_audit::record::{Event, VERSION};
use sealroom_audit::{InclusionProof, LogKey, Record, export};
use sealroom_identity::SandboxId;
use sealroom_util::Sha256Digest;

use super::Tx;
use crate::database::params;
use crate::error::Error;

const PAGE_BYTES: usize = 1 << 20;
const RECORDS_PER_QUERY: u64 = 32;

pub(crate) struct Log<'t, 'c> {
    pub(super) tx: &'t Tx<'c>,
}

impl Log<'_, '_> {
    /// Appends a record, and returns its index.
    pub(crate) fn record(&self, event: Event) -> Result<u64, Error> {
        let index = self.size()?;
        let sandbox = provable_sandbox(&event);
        let record = Record {
            version: VERSION,
            index,
            at: self.tx.now,
            non_confidential: self.tx.evidence_kind.is_non_confidential(),
            evidence_kind: Some(self.tx.evidence_kind),
            event,
        };
        let record = serde_json::to_string(&record)?;
        if record.len() >= export::MAX_LINE_BYTES {
            return Err(Error::Invalid("the change is too large for one audit record".to_owned()));
        }
        let hashes = merkle::completed_by(index, merkle::leaf(record.as_bytes()), &self.nodes())?;
        let hashes: Vec<u8> = hashes.iter().flat_map(|hash| *hash.as_bytes()).collect();
        self.tx.execute(
            "INSERT INTO audit VALUES ($1, $2, $3, $4)",
            params![index, record, hashes, sandbox.map(|id| id.to_string())],
        )?;
        Ok(index)
    }

    /// Stores `content` as an attachment: a blob, such as a certificate, that records share. The
    /// next record must refer to it by the returned digest.
    pub(super) fn attach(&self, content: Vec<u8>) -> Result<Sha256Digest, Error> {
        let digest = Sha256Digest::of(&content);
        if self
            .tx
            .rows(
                "SELECT digest FROM attachments WHERE digest = $1",
                params![digest.to_string()],
                |_| Ok(()),
            )?
            .is_empty()
        {
            self.tx.execute(
                "INSERT INTO attachments VALUES ($1, $2, $3)",
                params![digest.to_string(), self.size()?, content],
            )?;
        }
        Ok(digest)
    }

    pub(super) fn attachment(&self, digest: &Sha256Digest) -> Result<Vec<u8>, Error> {
        self.tx
            .value("SELECT content FROM attachments WHERE digest = $1", params![digest.to_string()])
    }

    pub(super) fn get(&self, index: u64) -> Result<Record, Error> {
        let text: String =
            self.tx.value("SELECT record FROM audit WHERE sequence = $1", params![index])?;
        Record::parse(index, text.as_bytes()).map_err(Error::internal)
    }

    pub(crate) fn size(&self) -> Result<u64, Error> {
        self.tx.value("SELECT coalesce(max(sequence) + 1, 0) FROM audit", &[])
    }

    fn nodes(&self) -> impl Fn(u64, u32) -> Result<Hash, Error> {
        |last_leaf, height| {
            let hashes: Vec<u8> = self
                .tx
                .value("SELECT hashes FROM audit WHERE sequence = $1", params![last_leaf])?;
            let hash = hashes.as_chunks().0.get(height as usize).copied().map(Hash::from_bytes);
            hash.ok_or_else(|| {
                Error::Internal(format!("the hashes of record {last_leaf} are damaged"))
            })
        }
    }

    pub(crate) fn checkpoint(&self, key: &LogKey) -> Result<String, Error> {
        let size = self.size()?;
        key.sign(self.tx.epochs().current()?.id, size, merkle::root(size, &self.nodes())?)
            .map_err(Error::internal)
    }

    pub(crate) fn consistency(&self, earlier_size: u64) -> Result<Vec<Hash>, Error> {
        merkle::consistency(earlier_size, self.size()?, &self.nodes())
    }

    pub(crate) fn inclusion_proofs(
        &self,
        key: &LogKey,
        sandbox: SandboxId,
        start: u64,
        limit: u32,
    ) -> Result<Vec<String>, Error> {
        let checkpoint = self.checkpoint(key)?;
        let size = self.size()?;
        let query = "SELECT sequence, record FROM audit WHERE sandbox = $1 AND sequence >= $2 ORDER BY sequence LIMIT $3";
        self.tx.rows(query, params![sandbox.to_string(), start, limit], |row| {
            let index = row.get("sequence")?;
            let record = row.get::<String>("record")?;
            Ok(InclusionProof::write(
                index,
                record.as_bytes(),
                &merkle::inclusion(index, size, &self.nodes())?,
                &checkpoint,
            ))
        })
    }

    /// A page of an export, and the index at which the next begins.
    pub(crate) fn export(&self, mut next: u64, end: u64) -> Result<(Vec<u8>, u64), Error> {
        let size = self.size()?;
        if next >= end || end > size {
            return Err(Error::Invalid(format!(
                "expected a range within the log's {size} records"
            )));
        }
        let mut page = String::new();
        while next < end && page.len() < PAGE_BYTES {
            let range = params![next, end.min(next + RECORDS_PER_QUERY)];
            let attachments = "SELECT * FROM attachments WHERE first_record >= $1 AND first_record < $2 ORDER BY digest";
            let attachments = self.tx.rows(attachments, range, |row| {
                Ok((row.get::<u64>("first_record")?, export::attachment(row.get("content")?)))
            })?;
            let records =
                "SELECT record FROM audit WHERE sequence >= $1 AND sequence < $2 ORDER BY sequence";
            let records = self.tx.rows(records, range, |row| row.get::<String>("record"))?;
            if records.is_empty() {
                return Err(Error::Internal(format!("audit record {next} is missing")));
            }
            for record in &records {
                let named =
                    attachments.iter().filter(|(first, _)| *first == next).map(|(_, line)| line);
                page.extend(named.chain([record]).flat_map(|line| [line, "\n"]));
                next += 1;
                if page.len() >= PAGE_BYTES {
                    break;
                }
            }
        }
        Ok((page.into_bytes(), next))
    }
}

/// The sandbox whose list of inclusion proofs includes this event, if any.
fn provable_sandbox(event: &Event) -> Option<SandboxId> {
    match event {
        Event::Claimed { sandbox, .. } | Event::Revoked { sandbox, .. } => Some(*sandbox),
        Event::Finished { appraisal }
        | Event::WorkspaceOpened { appraisal, .. }
        | Event::WorkspaceSealed { appraisal, .. } => Some(appraisal.sandbox),
        Event::Admitted { released, appraisal, .. }
        | Event::Refreshed { released, appraisal }
        | Event::Permitted { released, appraisal, .. } => {
            (!released.is_empty()).then_some(appraisal.sandbox)
        }
        _ => None,
    }
}
