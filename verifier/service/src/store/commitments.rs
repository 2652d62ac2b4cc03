//! Salted hashes (commitments), which the audit log holds in place of request paths and command
//! arguments.

use sealroom_audit::record::Event;
use sealroom_rules::Subject;
use sealroom_util::Sha256Digest;

use super::Tx;
use crate::database::params;
use crate::error::Error;
use crate::vault::Vault;

pub(crate) struct Commitment {
    pub(super) seed: Vec<u8>,
    pub(super) digest: Sha256Digest,
}

impl Commitment {
    pub(crate) fn to(subject: &Subject, vault: &Vault) -> Result<Self, Error> {
        let mut seed = vec![0; 32];
        aws_lc_rs::rand::fill(&mut seed).map_err(Error::internal)?;
        Ok(Self::seeded(subject, seed, vault))
    }

    pub(super) fn seeded(subject: &Subject, seed: Vec<u8>, vault: &Vault) -> Self {
        Self { digest: Subject::commitment(&vault.salt(&seed), &subject.line()), seed }
    }
}

pub(crate) struct Commitments<'t, 'c> {
    pub(super) tx: &'t Tx<'c>,
}

impl Commitments<'_, '_> {
    pub(super) fn record(&self, event: Event, commitment: &Commitment) -> Result<(), Error> {
        self.tx
            .execute(
                "INSERT INTO salts VALUES ($1, $2)",
                params![self.tx.log().record(event)?, commitment.seed.clone()],
            )
            .map(drop)
    }

    pub(crate) fn salt(&self, record: u64, vault: &Vault) -> Result<Vec<u8>, Error> {
        let found = self
            .tx
            .rows("SELECT seed FROM salts WHERE audit = $1", params![record], |row| {
                row.get::<Vec<u8>>("seed").map(|seed| vault.salt(&seed).to_vec())
            })?
            .pop();
        found.ok_or_else(|| Error::NotFound(format!("record {record} has no commitment")))
    }
}
