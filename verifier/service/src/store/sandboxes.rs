//! Sandboxes: enrolled, claimed, revoked.

use rusqlite::{Row, params};
use sealroom_appraisal::Check;
use sealroom_formats::{Measurement, Timestamp};
use sealroom_identity::{ClientName, PublicKey, SandboxId, SignedClaim};
use serde::{Deserialize, Serialize};

use super::audit::Event;
use super::{Tx, Workload, json, optional, parsed};
use crate::access::{Guest, Permit};
use crate::error::Error;

const SELECT: &str = "SELECT * FROM sandboxes JOIN workloads ON workload = name";

#[derive(Debug, Clone)]
pub(crate) struct Sandbox {
    pub(crate) id: SandboxId,
    pub(crate) workload: Workload,
    pub(crate) claimant: Option<ClientName>,
    pub(crate) revoked: bool,
    pub(crate) enrolment: Enrolment,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Enrolment {
    pub(crate) attester_key: PublicKey,
    pub(crate) measurement: Measurement,
    pub(crate) enrolled_at: Timestamp,
    pub(crate) attested_at: Timestamp,
    pub(crate) checks: Vec<Check>,
}

impl Sandbox {
    fn from_row(row: &Row<'_>) -> Result<Self, Error> {
        Ok(Self {
            id: parsed(row, "id")?,
            workload: Workload::from_row(row)?,
            claimant: optional(row, "claimant")?,
            revoked: row.get("revoked")?,
            enrolment: json(row, "enrolment")?,
        })
    }
}

impl Tx<'_> {
    pub(crate) fn find_sandbox(&self, id: SandboxId) -> Result<Option<Sandbox>, Error> {
        Ok(self.rows(&format!("{SELECT} WHERE id = ?"), [id.to_string()], Sandbox::from_row)?.pop())
    }

    pub(crate) fn sandbox(&self, id: SandboxId) -> Result<Sandbox, Error> {
        self.find_sandbox(id)?.ok_or_else(|| Error::NotFound(format!("there is no sandbox {id}")))
    }

    /// The claimed sandboxes that `client` claimed or whose workload it owns.
    pub(crate) fn sandboxes_of(
        &self,
        client: &ClientName,
        after: Option<SandboxId>,
        include_revoked: bool,
        limit: usize,
    ) -> Result<Vec<Sandbox>, Error> {
        let query = format!(
            "{SELECT} WHERE ? IN (claimant, definition ->> 'owner') AND claimant IS NOT NULL
             AND id > ? AND revoked <= ? ORDER BY id LIMIT ?"
        );
        let after = after.map(|id| id.to_string()).unwrap_or_default();
        self.rows(
            &query,
            params![client.as_str(), after, include_revoked, limit],
            Sandbox::from_row,
        )
    }

    /// Enrols `guest`, or renews it.
    pub(crate) fn enrol(&self, guest: &Guest) -> Result<(), Error> {
        let (attested, workload) = (guest.attested(), &guest.workload().name);
        let appraisal = self.appraisal(attested, workload)?;
        let (event, enrolled_at) = match guest.sandbox() {
            Some(sandbox) => (Event::Renewed(appraisal), sandbox.enrolment.enrolled_at),
            None => (Event::Enrolled(appraisal), self.now),
        };
        self.record(event)?;
        let enrolment = Enrolment {
            attester_key: attested.key().clone(),
            measurement: attested.accepted().report().measurement(),
            enrolled_at,
            attested_at: self.now,
            checks: attested.accepted().checks().to_vec(),
        };
        self.execute(
            "INSERT INTO sandboxes (id, workload, enrolment) VALUES (?1, ?2, ?3)
             ON CONFLICT (id) DO UPDATE SET enrolment = ?3",
            params![
                attested.sandbox_id().to_string(),
                workload.as_str(),
                serde_json::to_string(&enrolment)?
            ],
        )?;
        Ok(())
    }

    pub(crate) fn claim(&self, permit: &Permit<'_>, claim: &SignedClaim) -> Result<(), Error> {
        let id = claim.claim().sandbox;
        let changed = self.execute(
            "UPDATE sandboxes SET claimant = ? WHERE id = ? AND claimant IS NULL AND NOT revoked",
            [permit.client().to_string(), id.to_string()],
        )?;
        if changed != 1 {
            return Err(Error::Conflict(format!("sandbox {id} is already claimed or killed")));
        }
        self.record(Event::Claimed { client: permit.client(), claim }).map(drop)
    }

    pub(crate) fn revoke(&self, permit: &Permit<'_>, id: SandboxId) -> Result<(), Error> {
        if self.execute(
            "UPDATE sandboxes SET revoked = 1 WHERE id = ? AND NOT revoked",
            [id.to_string()],
        )? == 1
        {
            self.record(Event::Revoked { client: permit.client(), sandbox: id })?;
        }
        self.withdraw_all_of(permit, id)
    }
}
