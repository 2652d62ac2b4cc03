//! What claimed guests report about themselves: which revision of the rules they enforce, and
//! whether they are saving a workspace or have stopped. These reports grant nothing, so they have
//! no audit records.

use std::time::Duration;

use sealroom_identity::{ClientName, SandboxId, WorkloadName};

use super::{MAX_IDENTITY_LIFETIME, Sandbox, Tx};
use crate::database::{Value, params};
use crate::error::Error;

/// How long a report of saving stays valid. A guest repeats the report more often than this.
const SAVE_REPORT_VALIDITY: Duration = Duration::from_secs(30);
/// How long after its lifetime ends a guest may take to report that it is saving.
const SAVE_REPORT_GRACE: Duration = Duration::from_secs(15);
const MAX_LISTED: usize = 1000;

pub(crate) struct Confirmations<'t, 'c> {
    pub(super) tx: &'t Tx<'c>,
}

impl Confirmations<'_, '_> {
    fn set(&self, id: SandboxId, column: &str, value: Value) -> Result<(), Error> {
        let row = "INSERT INTO confirmations VALUES ($1, 0, 0, 0) ON CONFLICT DO NOTHING";
        self.tx.execute(row, params![id.to_string()])?;
        let update = format!("UPDATE confirmations SET {column} = $2 WHERE sandbox = $1");
        self.tx.execute(&update, &[id.to_string().into(), value]).map(drop)
    }

    pub(crate) fn confirm_revision(&self, id: SandboxId, revision: u64) -> Result<(), Error> {
        self.set(id, "revision", revision.into())
    }

    pub(crate) fn confirm_closing(&self, id: SandboxId) -> Result<(), Error> {
        self.set(id, "closing_until", self.tx.now.plus(SAVE_REPORT_VALIDITY).unix().into())
    }

    pub(crate) fn confirm_stop(&self, id: SandboxId) -> Result<(), Error> {
        self.set(id, "has_stopped", true.into())
    }

    pub(crate) fn confirmed_revision(&self, id: SandboxId) -> Result<u64, Error> {
        let query = "SELECT coalesce(max(revision), 0) FROM confirmations WHERE sandbox = $1";
        self.tx.value(query, params![id.to_string()])
    }

    /// Whether the sandbox may be saving its workspace for the last time.
    pub(super) fn is_closing(&self, sandbox: &Sandbox) -> Result<bool, Error> {
        let query = "SELECT * FROM confirmations WHERE sandbox = $1";
        let reported = self.tx.rows(query, params![sandbox.id.to_string()], |row| {
            Ok((row.time("closing_until")? > self.tx.now, row.get::<bool>("has_stopped")?))
        })?;
        let (is_saving, has_stopped) = reported.first().copied().unwrap_or_default();
        let has_just_expired = sandbox.has_expired(self.tx.now)
            && !sandbox.has_expired(self.tx.now.minus(SAVE_REPORT_GRACE));
        Ok(!sandbox.revoked && !has_stopped && (is_saving || has_just_expired))
    }

    /// The claimed, live sandboxes of `workload` that may still use earlier rules or secrets.
    pub(crate) fn unconfirmed_of_workload(
        &self,
        workload: &WorkloadName,
    ) -> Result<Vec<SandboxId>, Error> {
        self.unconfirmed(
            "revoked = 0 AND workload = $3 AND coalesce(revision, 0) < $4",
            params![workload.as_str(), self.tx.secrets().revision(workload)?],
        )
    }

    /// The sandboxes that the latest revocation of `client` has killed, and that may still run.
    pub(crate) fn unconfirmed_of_client(
        &self,
        client: &ClientName,
    ) -> Result<Vec<SandboxId>, Error> {
        self.unconfirmed(
            "revoked = 1 AND revision = $4 AND id IN (SELECT sandbox FROM entries JOIN clients USING (key_id) WHERE name = $3)",
            params![client.as_str(), 0_u64],
        )
    }

    /// Makes the sandbox count as unconfirmed until it reports that it has stopped.
    pub(super) fn await_stop(&self, id: SandboxId) -> Result<(), Error> {
        self.confirm_revision(id, 0)
    }

    fn unconfirmed(&self, condition: &str, more: &[Value]) -> Result<Vec<SandboxId>, Error> {
        let query = format!(
            "SELECT id FROM sandboxes LEFT JOIN confirmations ON sandbox = id
             WHERE attested_at >= $1 AND ends_at > $2 AND coalesce(has_stopped, 0) = 0 AND {condition}
             ORDER BY id LIMIT {MAX_LISTED}"
        );
        // Until its credentials expire, a guest that cannot reach the verifier keeps its egress.
        let times = params![self.tx.now.minus(MAX_IDENTITY_LIFETIME).unix(), self.tx.now.unix()];
        self.tx.rows(&query, &[times, more].concat(), |row| row.parsed("id"))
    }
}
