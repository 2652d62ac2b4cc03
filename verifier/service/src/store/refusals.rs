//! Why recent guests were refused, kept so that the client who asked for one can learn it.

use rusqlite::params;
use sealroom_appraisal::Check;
use sealroom_identity::{SandboxId, WorkloadName};

use super::{Tx, json};
use crate::error::Error;

/// A host can start refused guests at will, so only the latest are kept.
const MAX_REFUSALS: i64 = 1000;

impl Tx<'_> {
    /// `workload` is `None` if the guest's HOST_DATA is that of no workload.
    pub(crate) fn remember_refusal(
        &self,
        sandbox: SandboxId,
        workload: Option<&WorkloadName>,
        failed: &[Check],
    ) -> Result<(), Error> {
        self.execute(
            "INSERT OR REPLACE INTO refusals (sandbox, workload, checks) VALUES (?, ?, ?)",
            params![
                sandbox.to_string(),
                workload.map(WorkloadName::as_str),
                serde_json::to_string(failed)?
            ],
        )?;
        let oldest_kept = self.sql.last_insert_rowid() - MAX_REFUSALS + 1;
        self.execute("DELETE FROM refusals WHERE sequence < ?", [oldest_kept]).map(drop)
    }

    pub(crate) fn refusal(
        &self,
        sandbox: SandboxId,
        workload: &WorkloadName,
    ) -> Result<Vec<Check>, Error> {
        self.rows(
            "SELECT checks FROM refusals WHERE sandbox = ? AND (workload = ? OR workload IS NULL)",
            [sandbox.to_string(), workload.to_string()],
            |row| json(row, "checks"),
        )?
        .pop()
        .ok_or_else(|| Error::NotFound(format!("no refusal of sandbox {sandbox} is on record")))
    }
}
