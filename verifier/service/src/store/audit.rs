//! Audit records: one JSON object for each change and each release.

use rusqlite::params;
use sealroom_appraisal::{Endorsements, Report};
use sealroom_formats::{Sha256Digest, Timestamp};
use sealroom_handshake::Attested;
use sealroom_identity::{
    ClientName, PublicKey, SandboxId, SecretName, SignedClaim, SpiffeId, WorkloadName,
};
use serde::{Deserialize, Serialize};

use super::{Definition, Tx, json};
use crate::error::Error;

const VERSION: u32 = 1;

#[derive(Serialize)]
struct Record<'a> {
    version: u32,
    at: Timestamp,
    simulated: bool,
    #[serde(flatten)]
    event: Event<'a>,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(super) enum Event<'a> {
    WorkloadDefined {
        workload: &'a WorkloadName,
        #[serde(flatten)]
        definition: &'a Definition,
    },
    SecretStored {
        client: &'a ClientName,
        workload: &'a WorkloadName,
        secret: &'a SecretName,
    },
    Enrolled(Appraisal<'a>),
    Renewed(Appraisal<'a>),
    Claimed {
        client: &'a ClientName,
        #[serde(flatten)]
        claim: &'a SignedClaim,
    },
    Admitted {
        client: &'a ClientName,
        released: Vec<&'a SecretName>,
        #[serde(flatten)]
        appraisal: Appraisal<'a>,
    },
    IdentityIssued {
        serial: u64,
        svid_key: &'a PublicKey,
        did_key: String,
        until: Timestamp,
        #[serde(flatten)]
        appraisal: Appraisal<'a>,
    },
    TokenIssued {
        audiences: &'a [String],
        until: Timestamp,
        #[serde(flatten)]
        appraisal: Appraisal<'a>,
    },
    PeerAdmitted {
        peer: &'a SpiffeId,
        credential: Sha256Digest,
        #[serde(flatten)]
        appraisal: Appraisal<'a>,
    },
    CredentialsWithdrawn {
        client: &'a ClientName,
        serials: &'a [u64],
    },
    Revoked {
        client: &'a ClientName,
        sandbox: SandboxId,
    },
}

/// All that it takes to repeat an appraisal later.
#[derive(Serialize)]
pub(super) struct Appraisal<'a> {
    sandbox: SandboxId,
    workload: &'a WorkloadName,
    attester_key: &'a PublicKey,
    report: String,
    binding: String,
    claims: String,
    endorsements: Vec<Sha256Digest>,
    policy: Sha256Digest,
}

/// What an earlier appraisal judged, and when.
pub(crate) struct Evidence {
    pub(crate) report: Report,
    pub(crate) endorsements: Endorsements,
    pub(crate) at: Timestamp,
}

impl Tx<'_> {
    /// Returns the record's sequence number.
    pub(super) fn record(&self, event: Event<'_>) -> Result<i64, Error> {
        let record = Record { version: VERSION, at: self.now, simulated: self.simulated, event };
        self.execute("INSERT INTO audit (record) VALUES (?)", [serde_json::to_string(&record)?])?;
        Ok(self.sql.last_insert_rowid())
    }

    pub(super) fn appraisal<'a>(
        &self,
        attested: &'a Attested,
        workload: &'a WorkloadName,
    ) -> Result<Appraisal<'a>, Error> {
        let endorsements = attested.endorsements().to_der();
        Ok(Appraisal {
            sandbox: attested.sandbox_id(),
            workload,
            attester_key: attested.key(),
            report: hex::encode(attested.accepted().report().as_bytes()),
            binding: hex::encode(attested.binding()),
            claims: hex::encode(attested.claims()),
            endorsements: endorsements
                .iter()
                .map(|der| self.attach(der))
                .collect::<Result<_, _>>()?,
            policy: self.attach(attested.policy().to_toml().as_bytes())?,
        })
    }

    /// The evidence of a record that holds an appraisal.
    pub(super) fn evidence(&self, sequence: i64) -> Result<Evidence, Error> {
        #[derive(Deserialize)]
        struct Stored {
            at: Timestamp,
            #[serde(with = "hex")]
            report: Vec<u8>,
            endorsements: Vec<String>,
        }
        let stored = self
            .rows("SELECT record FROM audit WHERE sequence = ?", [sequence], |row| {
                json::<Stored>(row, "record")
            })?
            .pop();
        let stored =
            stored.ok_or_else(|| Error::Internal(format!("audit record {sequence} is missing")))?;
        let mut endorsements = Endorsements::default();
        for digest in stored.endorsements {
            let der: Vec<u8> = self.sql.query_row(
                "SELECT content FROM attachments WHERE digest = ?",
                [digest],
                |row| row.get(0),
            )?;
            endorsements.add_der(&der).map_err(Error::internal)?;
        }
        Ok(Evidence {
            report: Report::parse(&stored.report).map_err(Error::internal)?,
            endorsements,
            at: stored.at,
        })
    }

    pub(super) fn attach(&self, content: &[u8]) -> Result<Sha256Digest, Error> {
        let digest = Sha256Digest::of(content);
        self.execute(
            "INSERT INTO attachments VALUES (?, ?) ON CONFLICT DO NOTHING",
            params![digest.to_string(), content],
        )?;
        Ok(digest)
    }
}
