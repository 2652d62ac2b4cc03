//! What was issued to sandboxes, and what of it is withdrawn.

use rusqlite::params;
use sealroom_credentials::Issued;
use sealroom_credentials::vc::{LIST_LENGTH, Verified};
use sealroom_identity::{ClientName, PublicKey, SandboxId, WorkloadName};
use serde::{Deserialize, Serialize};

use super::audit::{Event, Evidence};
use super::{Tx, json, parsed};
use crate::access::{Claimed, Permit};
use crate::error::Error;

/// A workload can ask for tokens, and each costs an audit record.
const MAX_TOKENS_PER_IDENTITY: u32 = 64;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Identity {
    /// Its credential's place on the status lists.
    pub(crate) serial: u64,
    pub(crate) issued: Issued,
    pub(crate) did_document: String,
}

/// A credential that is neither expired nor withdrawn.
pub(crate) struct InForce {
    pub(crate) serial: u64,
    pub(crate) claimant: ClientName,
    /// What it was issued on.
    pub(crate) evidence: Evidence,
}

impl Tx<'_> {
    /// Records an issuance. `sign` gets the record's sequence number and the credential's serial.
    pub(crate) fn issue_identity(
        &self,
        guest: &Claimed,
        svid_key: &PublicKey,
        did_document: String,
        sign: impl FnOnce(u64, u64) -> Result<Issued, Error>,
    ) -> Result<Identity, Error> {
        let (id, until) = (guest.attested().sandbox_id().to_string(), guest.until());
        let serial = self.next_serial()?;
        let appraisal = self.appraisal(guest.attested(), &guest.workload().name)?;
        let did_key = guest.did_key().did();
        let record =
            self.record(Event::IdentityIssued { serial, svid_key, did_key, until, appraisal })?;
        self.execute(
            "INSERT INTO credentials VALUES (?, ?, ?, ?, 0)",
            params![serial, id, record, until.unix()],
        )?;
        let identity =
            Identity { serial, issued: sign(record.cast_unsigned(), serial)?, did_document };
        self.execute(
            "INSERT OR REPLACE INTO identities VALUES (?, ?, ?, 0)",
            params![id, serial, serde_json::to_string(&identity)?],
        )?;
        Ok(identity)
    }

    /// Returns the record's sequence number.
    pub(crate) fn record_token(&self, guest: &Claimed, audiences: &[String]) -> Result<u64, Error> {
        let count = "UPDATE identities SET tokens = tokens + 1 WHERE sandbox = ? AND tokens < ?";
        if self.execute(
            count,
            params![guest.attested().sandbox_id().to_string(), MAX_TOKENS_PER_IDENTITY],
        )? == 0
        {
            return Err(Error::Denied(format!(
                "a sandbox gets {MAX_TOKENS_PER_IDENTITY} JWT SVIDs with each identity; wait for its renewal"
            )));
        }
        let appraisal = self.appraisal(guest.attested(), &guest.workload().name)?;
        self.record(Event::TokenIssued { audiences, until: guest.until(), appraisal })
            .map(i64::cast_unsigned)
    }

    pub(crate) fn record_peer(
        &self,
        guest: &Claimed,
        peer: &Verified,
        credential: &[u8],
    ) -> Result<(), Error> {
        let appraisal = self.appraisal(guest.attested(), &guest.workload().name)?;
        let peer = &peer.credential().credential_subject.spiffe_id;
        self.record(Event::PeerAdmitted { peer, credential: self.attach(credential)?, appraisal })
            .map(drop)
    }

    fn next_serial(&self) -> Result<u64, Error> {
        Ok(self.sql.query_row(
            "SELECT coalesce(max(serial) + 1, 0) FROM credentials",
            [],
            |row| row.get(0),
        )?)
    }

    /// A sandbox's latest identity, if that is in force.
    pub(crate) fn identity(&self, id: SandboxId) -> Result<Option<Identity>, Error> {
        let query = "SELECT identity FROM identities JOIN credentials USING (serial)
                     WHERE identities.sandbox = ? AND expires > ? AND NOT withdrawn";
        Ok(self
            .rows(query, params![id.to_string(), self.now.unix()], |row| json(row, "identity"))?
            .pop())
    }

    pub(crate) fn credentials_in_force(
        &self,
        workload: &WorkloadName,
    ) -> Result<Vec<InForce>, Error> {
        let query = "SELECT serial, claimant, audit FROM credentials JOIN sandboxes ON sandbox = id
                     WHERE expires > ? AND NOT withdrawn AND workload = ?";
        self.rows(query, params![self.now.unix(), workload.as_str()], |row| {
            Ok(InForce {
                serial: row.get("serial")?,
                claimant: parsed(row, "claimant")?,
                evidence: self.evidence(row.get("audit")?)?,
            })
        })
    }

    pub(super) fn withdraw_all_of(&self, permit: &Permit<'_>, id: SandboxId) -> Result<(), Error> {
        let query =
            "SELECT serial FROM credentials WHERE expires > ? AND NOT withdrawn AND sandbox = ?";
        let serials =
            self.rows(query, params![self.now.unix(), id.to_string()], |row| Ok(row.get(0)?))?;
        self.withdraw(permit, &serials)
    }

    pub(crate) fn withdraw(&self, permit: &Permit<'_>, serials: &[u64]) -> Result<(), Error> {
        for serial in serials {
            self.execute("UPDATE credentials SET withdrawn = 1 WHERE serial = ?", [serial])?;
        }
        if !serials.is_empty() {
            self.record(Event::CredentialsWithdrawn { client: permit.client(), serials })?;
        }
        Ok(())
    }

    /// The withdrawn serials on a status list, or `None` if that list is not in use yet.
    pub(crate) fn withdrawn_on(&self, list: u64) -> Result<Option<Vec<u64>>, Error> {
        if list > self.next_serial()? / LIST_LENGTH {
            return Ok(None);
        }
        let query = "SELECT serial FROM credentials WHERE withdrawn AND serial >= ? AND serial < ?";
        self.rows(query, [list * LIST_LENGTH, (list + 1) * LIST_LENGTH], |row| Ok(row.get(0)?))
            .map(Some)
    }
}
