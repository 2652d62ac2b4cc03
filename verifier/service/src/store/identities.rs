//! The identities issued to sandboxes, and which of their credentials are withdrawn (revoked).

use sealroom_audit::record::{Bytes, Event};
use sealroom_credentials::Issued;
use sealroom_credentials::vc::{LIST_LENGTH, Verified};
use sealroom_identity::{PublicKey, SandboxId, WorkloadName};
use serde::{Deserialize, Serialize};

use super::{Sandbox, Tx};
use crate::access::{Claimed, Permit};
use crate::database::params;
use crate::error::Error;

/// A workload can ask for tokens, and each costs an audit record.
const MAX_TOKENS_PER_IDENTITY: u32 = 64;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Identity {
    /// The credential's index in the status lists.
    pub(crate) serial: u64,
    pub(crate) issued: Issued,
    pub(crate) did_document: String,
}

/// A credential that is neither expired nor withdrawn.
pub(crate) struct InForce {
    pub(crate) serial: u64,
    pub(crate) sandbox: SandboxId,
    /// The index of the audit record of its issuance.
    pub(crate) record: u64,
}

pub(crate) struct Identities<'t, 'c> {
    pub(super) tx: &'t Tx<'c>,
}

impl Identities<'_, '_> {
    /// Records an issuance. `sign` gets the record's index and the credential's serial.
    pub(crate) fn issue(
        &self,
        guest: &Claimed,
        svid_key: &PublicKey,
        did_document: String,
        sign: impl FnOnce(u64, u64) -> Result<Issued, Error>,
    ) -> Result<Identity, Error> {
        let id = guest.attested().sandbox_id().to_string();
        let until = guest.until();
        let serial = self.next_serial()?;
        let appraisal = self.tx.appraisals().of_guest(guest)?;
        let svid_key = svid_key.id();
        let did_key = guest.did_key().did();
        let record = self.tx.log().record(Event::IdentityIssued {
            serial,
            svid_key,
            did_key,
            until,
            appraisal,
        })?;
        self.tx.execute(
            "INSERT INTO credentials VALUES ($1, $2, $3, $4, 0)",
            params![serial, id.as_str(), record, until.unix()],
        )?;
        let identity = Identity { serial, issued: sign(record, serial)?, did_document };
        self.tx.execute(
            "INSERT INTO identities VALUES ($1, $2, $3, 0) ON CONFLICT (sandbox) DO UPDATE SET serial = $2, identity = $3, tokens = 0",
            params![id, serial, serde_json::to_string(&identity)?],
        )?;
        Ok(identity)
    }

    /// Returns the record's index.
    pub(crate) fn record_token(&self, guest: &Claimed, audiences: &[String]) -> Result<u64, Error> {
        let count = "UPDATE identities SET tokens = tokens + 1 WHERE sandbox = $1 AND tokens < $2";
        if self.tx.execute(
            count,
            params![guest.attested().sandbox_id().to_string(), MAX_TOKENS_PER_IDENTITY],
        )? == 0
        {
            return Err(Error::Denied(format!(
                "a sandbox gets {MAX_TOKENS_PER_IDENTITY} JWT SVIDs with each identity; wait for its renewal"
            )));
        }
        self.tx.log().record(Event::TokenIssued {
            audiences: audiences.to_vec(),
            until: guest.until(),
            appraisal: self.tx.appraisals().of_guest(guest)?,
        })
    }

    pub(crate) fn record_peer(
        &self,
        guest: &Claimed,
        peer: &Verified,
        key: &PublicKey,
        credential: &[u8],
    ) -> Result<(), Error> {
        self.tx
            .log()
            .record(Event::PeerAdmitted {
                peer: peer.credential().credential_subject.spiffe_id.clone(),
                peer_key: key.clone(),
                credential: Bytes(credential.to_vec()),
                appraisal: self.tx.appraisals().of_guest(guest)?,
            })
            .map(drop)
    }

    /// Whether the credential that `record` issued to `sandbox` is withdrawn.
    pub(crate) fn is_withdrawn(&self, sandbox: SandboxId, record: u64) -> Result<bool, Error> {
        let query = "SELECT count(*) FROM credentials WHERE sandbox = $1 AND expires > $2 AND audit = $3 AND withdrawn = 1";
        self.tx.value(query, params![sandbox.to_string(), self.tx.now.unix(), record])
    }

    pub(super) fn next_serial(&self) -> Result<u64, Error> {
        let unused: u64 =
            self.tx.value("SELECT coalesce(max(serial) + 1, 0) FROM credentials", &[])?;
        Ok(unused.max(self.tx.epochs().current()?.first_serial))
    }

    /// A sandbox's latest identity, if that is in force.
    pub(crate) fn find(&self, id: SandboxId) -> Result<Option<Identity>, Error> {
        let query = "SELECT identity FROM identities JOIN credentials USING (serial)
                     WHERE identities.sandbox = $1 AND expires > $2 AND withdrawn = 0";
        Ok(self
            .tx
            .rows(query, params![id.to_string(), self.tx.now.unix()], |row| row.json("identity"))?
            .pop())
    }

    /// The sandboxes of `workload` for which [`Self::find`] has one.
    pub(crate) fn sandboxes_with_identity(
        &self,
        workload: &WorkloadName,
    ) -> Result<Vec<SandboxId>, Error> {
        let query = "SELECT id FROM identities JOIN credentials USING (serial) JOIN sandboxes ON identities.sandbox = id
                     WHERE workload = $1 AND expires > $2 AND withdrawn = 0";
        self.tx.rows(query, params![workload.as_str(), self.tx.now.unix()], |row| row.parsed("id"))
    }

    pub(crate) fn credentials_in_force(
        &self,
        workload: &WorkloadName,
    ) -> Result<Vec<InForce>, Error> {
        let query = "SELECT serial, sandbox, credentials.audit FROM credentials JOIN sandboxes ON sandbox = id
                     WHERE expires > $1 AND withdrawn = 0 AND workload = $2";
        self.tx.rows(query, params![self.tx.now.unix(), workload.as_str()], |row| {
            Ok(InForce {
                serial: row.get("serial")?,
                sandbox: row.parsed("sandbox")?,
                record: row.get("audit")?,
            })
        })
    }

    /// Withdraws the credentials of a guest that has finished or was refused. The caller records
    /// that event, so this writes no audit record.
    pub(crate) fn withdraw_without_record(&self, id: SandboxId) -> Result<(), Error> {
        let statement = "UPDATE credentials SET withdrawn = 1 WHERE sandbox = $1 AND expires > $2";
        self.tx.execute(statement, params![id.to_string(), self.tx.now.unix()]).map(drop)
    }

    pub(super) fn withdraw_all_of(
        &self,
        permit: &Permit<'_>,
        sandbox: &Sandbox,
    ) -> Result<(), Error> {
        let query =
            "SELECT serial FROM credentials WHERE expires > $1 AND withdrawn = 0 AND sandbox = $2";
        let serials =
            self.tx.rows(query, params![self.tx.now.unix(), sandbox.id.to_string()], |row| {
                row.get("serial")
            })?;
        self.withdraw(permit, &sandbox.workload.name, serials)
    }

    pub(crate) fn withdraw(
        &self,
        permit: &Permit<'_>,
        workload: &WorkloadName,
        serials: Vec<u64>,
    ) -> Result<(), Error> {
        for serial in &serials {
            self.tx.execute(
                "UPDATE credentials SET withdrawn = 1 WHERE serial = $1",
                params![*serial],
            )?;
        }
        if !serials.is_empty() {
            self.tx.log().record(Event::CredentialsWithdrawn {
                by: permit.actor(),
                workload: workload.clone(),
                serials,
            })?;
        }
        Ok(())
    }

    /// The withdrawn serials on a status list, or `None` if that list is not in use yet.
    pub(crate) fn withdrawn_on(&self, list: u64) -> Result<Option<Vec<u64>>, Error> {
        if list > self.next_serial()? / LIST_LENGTH {
            return Ok(None);
        }
        let serials = list * LIST_LENGTH..(list + 1) * LIST_LENGTH;
        // A restore withdraws the credentials whose records it lost too.
        if serials.end <= self.tx.epochs().current()?.first_serial {
            return Ok(Some(serials.collect()));
        }
        let query =
            "SELECT serial FROM credentials WHERE withdrawn = 1 AND serial >= $1 AND serial < $2";
        self.tx.rows(query, params![serials.start, serials.end], |row| row.get("serial")).map(Some)
    }
}
