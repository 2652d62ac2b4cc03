//! Sandboxes, from enrolment (the first attestation) through their claim (a client's signed request
//! to take one) to their end.

use std::collections::BTreeMap;
use std::time::Duration;

use sealroom_audit::record::{Bytes, Event};
use sealroom_identity::{Claim, ClientName, SandboxId, SignedClaim, WorkloadName, WorkspaceName};
use sealroom_util::{Measurement, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Tx, Workload};
use crate::access::{Claimed, Guest, Permit};
use crate::database::{Row, params};
use crate::error::Error;

/// The longest time between a guest's attestations. A short identity lifetime shortens it.
pub(crate) const RENEWAL_INTERVAL: Duration = Duration::from_secs(300);
/// A sandbox that has not attested for this long no longer counts as live.
pub(crate) const LIVENESS_TIMEOUT: Duration = RENEWAL_INTERVAL.saturating_mul(2);
const LIVE: &str = "revoked = 0 AND attested_at >= $1 AND (ends_at > $2 OR ends_at IS NULL)";
const SELECT: &str = "SELECT * FROM sandboxes JOIN workloads ON workload = name";

#[derive(Debug, Clone)]
pub(crate) struct Sandbox {
    pub(crate) id: SandboxId,
    pub(crate) workload: Workload,
    /// The client that claimed it.
    pub(crate) claimant: Option<ClientName>,
    pub(crate) revoked: bool,
    /// As SubjectPublicKeyInfo.
    pub(crate) attester_key: Vec<u8>,
    pub(crate) measurement: Measurement,
    pub(crate) enrolled_at: Timestamp,
    pub(crate) attested_at: Timestamp,
    /// The index of the audit record of the latest attestation.
    pub(crate) record: u64,
    /// `None` until the sandbox is claimed.
    pub(crate) ends_at: Option<Timestamp>,
    pub(crate) labels: BTreeMap<String, String>,
    /// The kinds of data that it has received, such as `phi`. Unlike `labels`, they limit where it
    /// may connect.
    pub(crate) data_labels: sealroom_rules::Labels,
    pub(crate) setup: Setup,
}

/// The settings that a claimant chooses before anything runs in the sandbox.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Setup {
    pub(crate) disk_mib: u32,
    pub(crate) workspace: Option<WorkspaceName>,
    pub(crate) is_job: bool,
    pub(crate) memory_mib: u32,
    pub(crate) checkpoint_seconds: u32,
}

/// What a client asks for with its claim.
#[derive(Default)]
pub(crate) struct ClaimTerms {
    pub(crate) lifetime: Option<Duration>,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) request_id: Option<String>,
    pub(crate) setup: Setup,
}

impl Sandbox {
    pub(crate) fn has_expired(&self, now: Timestamp) -> bool {
        self.ends_at.is_some_and(|end| now >= end)
    }

    /// This sandbox, with `workload` in place of its workload's stored definition.
    pub(crate) fn under(self, workload: &Workload) -> Self {
        Self { workload: workload.clone(), ..self }
    }

    /// Whether a workload update has removed trust in this sandbox's image, or its claimant's
    /// access.
    pub(crate) fn is_cut_off(&self) -> bool {
        let definition = &self.workload.definition;
        let may_run = match definition.retirement(self.measurement) {
            Some(retired) => !retired.is_cut_off && self.claimant.is_some(),
            None => definition.measurements.contains(&self.measurement),
        };
        !may_run || self.claimant.as_ref().is_some_and(|name| !self.workload.allows(name))
    }

    fn from_row(row: &Row) -> Result<Self, Error> {
        Ok(Self {
            id: row.parsed("id")?,
            workload: Workload::from_row(row)?,
            claimant: row.optional("claimant")?,
            revoked: row.get("revoked")?,
            attester_key: row.get("attester_key")?,
            measurement: row.parsed("measurement")?,
            enrolled_at: row.time("enrolled_at")?,
            attested_at: row.time("attested_at")?,
            record: row.get("audit")?,
            ends_at: row.get::<Option<i64>>("ends_at")?.map(|_| row.time("ends_at")).transpose()?,
            labels: row.json("labels")?,
            data_labels: row.json("data_labels")?,
            setup: row.json("setup")?,
        })
    }
}

pub(crate) struct Sandboxes<'t, 'c> {
    pub(super) tx: &'t Tx<'c>,
}

impl Sandboxes<'_, '_> {
    pub(crate) fn find(&self, id: SandboxId) -> Result<Option<Sandbox>, Error> {
        Ok(self
            .tx
            .rows(&format!("{SELECT} WHERE id = $1"), params![id.to_string()], Sandbox::from_row)?
            .pop())
    }

    pub(crate) fn get(&self, id: SandboxId) -> Result<Sandbox, Error> {
        self.find(id)?.ok_or_else(|| Error::NoSandbox(id.to_string()))
    }

    /// The sandboxes claimed by `claimant`, or by anyone if that is `None`.
    pub(crate) fn list(
        &self,
        claimant: Option<&ClientName>,
        after: Option<SandboxId>,
        include_ended: bool,
        limit: usize,
    ) -> Result<Vec<Sandbox>, Error> {
        let query = format!(
            "{SELECT} WHERE claimant = coalesce($1, claimant) AND id > $2
             AND revoked <= $3 AND ends_at > $5 ORDER BY id LIMIT $4"
        );
        let after = after.map(|id| id.to_string()).unwrap_or_default();
        self.tx.rows(
            &query,
            params![
                claimant.map(ClientName::as_str),
                after,
                include_ended,
                limit,
                if include_ended { 0 } else { self.tx.now.unix() }
            ],
            Sandbox::from_row,
        )
    }

    pub(crate) fn find_by_request(
        &self,
        claimant: &ClientName,
        request_id: &str,
    ) -> Result<Option<Sandbox>, Error> {
        let query = format!(
            "{SELECT} WHERE claimant = $1 AND request_id = $2 AND revoked = 0 AND ends_at > $3"
        );
        Ok(self
            .tx
            .rows(
                &query,
                params![claimant.as_str(), request_id, self.tx.now.unix()],
                Sandbox::from_row,
            )?
            .pop())
    }

    /// The live sandboxes of `workload`, each with the audit record index of its latest
    /// attestation.
    pub(crate) fn live(&self, workload: &WorkloadName) -> Result<Vec<(SandboxId, u64)>, Error> {
        let query = &format!("SELECT id, audit FROM sandboxes WHERE {LIVE} AND workload = $3");
        self.tx.rows(
            query,
            params![
                self.tx.now.minus(LIVENESS_TIMEOUT).unix(),
                self.tx.now.unix(),
                workload.as_str()
            ],
            |row| Ok((row.parsed("id")?, row.get("audit")?)),
        )
    }

    /// The launch digests of the workload's claimed sandboxes that have not ended, including those
    /// that have stopped attesting.
    pub(crate) fn measurements_in_use(
        &self,
        workload: &WorkloadName,
    ) -> Result<Vec<Measurement>, Error> {
        let query = "SELECT DISTINCT measurement FROM sandboxes WHERE revoked = 0 AND ends_at > $1 AND workload = $2";
        // A sandbox that has just expired may still be saving its workspace.
        let since = self.tx.now.minus(LIVENESS_TIMEOUT).unix();
        self.tx.rows(query, params![since, workload.as_str()], |row| row.parsed("measurement"))
    }

    pub(crate) fn count_live(&self) -> Result<i64, Error> {
        self.tx.value(
            &format!("SELECT count(*) FROM sandboxes WHERE {LIVE}"),
            params![self.tx.now.minus(LIVENESS_TIMEOUT).unix(), self.tx.now.unix()],
        )
    }

    /// Enrols `guest`, or renews it.
    pub(crate) fn enrol(&self, guest: &Guest) -> Result<(), Error> {
        let attested = guest.attested();
        let appraisal = self.tx.appraisals().of_guest(guest)?;
        let record = self.tx.log().record(match guest.sandbox() {
            Some(_) => Event::Renewed { appraisal },
            None => Event::Enrolled { appraisal },
        })?;
        self.tx.execute(
            "INSERT INTO sandboxes VALUES ($1, $2, NULL, 0, $3, $4, $5, $5, $6, NULL, '{}', NULL, '[]', '{}')
             ON CONFLICT (id) DO UPDATE SET attested_at = $5, audit = $6",
            params![
                attested.sandbox_id().to_string(),
                guest.workload().name.as_str(),
                attested.key().as_der().to_vec(),
                attested.accepted().report().measurement().to_string(),
                self.tx.now.unix(),
                record,
            ],
        )
        .map(drop)
    }

    pub(crate) fn claim(
        &self,
        permit: &Permit<'_>,
        signed: &SignedClaim,
        terms: &ClaimTerms,
        until: Timestamp,
    ) -> Result<(), Error> {
        let Claim { sandbox, attester_key, workload } = signed.claim().clone();
        if let Some(request_id) = &terms.request_id
            && let Some(other) = self.find_by_request(&permit.actor().client, request_id)?
        {
            return Err(Error::Conflict(format!("this request already has sandbox {}", other.id)));
        }
        let changed = self.tx.execute(
            "UPDATE sandboxes SET claimant = $1, ends_at = $3, labels = $4, request_id = $5, setup = $6
             WHERE id = $2 AND claimant IS NULL AND revoked = 0",
            params![
                permit.actor().client.as_str(),
                sandbox.to_string(),
                until.unix(),
                serde_json::to_string(&terms.labels)?,
                terms.request_id.as_deref(),
 serde_json::to_string(&terms.setup)?
            ],
        )?;
        if changed != 1 {
            return Err(Error::Conflict(format!("sandbox {sandbox} is already claimed or killed")));
        }
        self.tx.clients().note_entry(permit, sandbox)?;
        let signature = Bytes(signed.signature().to_vec());
        self.tx
            .log()
            .record(Event::Claimed {
                by: permit.actor(),
                sandbox,
                workload,
                attester_key,
                signature,
                until,
                workspace: terms.setup.workspace.clone(),
            })
            .map(drop)
    }

    pub(crate) fn extend(
        &self,
        permit: &Permit<'_>,
        sandbox: &Sandbox,
        until: Timestamp,
    ) -> Result<(), Error> {
        if sandbox.revoked || sandbox.ends_at.is_none() || sandbox.has_expired(self.tx.now) {
            return Err(Error::Conflict(format!(
                "sandbox {} has ended, or was never claimed",
                sandbox.id
            )));
        }
        if self.tx.execute(
            "UPDATE sandboxes SET ends_at = $2 WHERE id = $1 AND ends_at < $2",
            params![sandbox.id.to_string(), until.unix()],
        )? == 1
        {
            self.tx.log().record(Event::Extended {
                by: permit.actor(),
                sandbox: sandbox.id,
                workload: sandbox.workload.name.clone(),
                until,
            })?;
        }
        Ok(())
    }

    pub(crate) fn finish(&self, guest: &Claimed) -> Result<(), Error> {
        let id = guest.attested().sandbox_id();
        self.tx
            .execute("UPDATE sandboxes SET revoked = 1 WHERE id = $1", params![id.to_string()])?;
        self.tx.identities().withdraw_without_record(id)?;
        self.tx
            .log()
            .record(Event::Finished { appraisal: self.tx.appraisals().of_guest(guest)? })
            .map(drop)
    }

    pub(crate) fn revoke(&self, permit: &Permit<'_>, sandbox: &Sandbox) -> Result<(), Error> {
        if self.tx.execute(
            "UPDATE sandboxes SET revoked = 1 WHERE id = $1 AND revoked = 0",
            params![sandbox.id.to_string()],
        )? == 1
        {
            self.tx.log().record(Event::Revoked {
                by: permit.actor(),
                sandbox: sandbox.id,
                workload: sandbox.workload.name.clone(),
            })?;
        }
        self.tx.identities().withdraw_all_of(permit, sandbox)
    }
}
