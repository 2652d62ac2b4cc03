//! Refused guests: their audit records, and the failed checks, which a client may look up.

use sealroom_appraisal::{Check, Policy};
use sealroom_audit::record::Event;
use sealroom_identity::{SandboxId, WorkloadName};

use super::Tx;
use crate::access::GuestConnection;
use crate::database::params;
use crate::error::Error;

/// A host can start refused guests at will, so only the latest are kept.
const MAX_REFUSALS: i64 = 1000;

pub(crate) struct Refusals<'t, 'c> {
    pub(super) tx: &'t Tx<'c>,
}

impl Refusals<'_, '_> {
    pub(crate) fn record(
        &self,
        connection: &GuestConnection,
        workload: &WorkloadName,
        policy: &Policy,
        failed: &[Check],
        reason: String,
    ) -> Result<(), Error> {
        let failed = failed.iter().map(|check| check.name.clone()).collect();
        self.tx
            .log()
            .record(Event::GuestRefused {
                reason,
                failed,
                appraisal: self.tx.appraisals().of_connection(connection, workload, policy)?,
            })
            .map(drop)
    }

    /// `workload` is `None` if the guest's HOST_DATA matches no workload.
    pub(crate) fn remember(
        &self,
        sandbox: SandboxId,
        workload: Option<&WorkloadName>,
        failed: &[Check],
    ) -> Result<(), Error> {
        let sequence: i64 =
            self.tx.value("SELECT coalesce(max(sequence) + 1, 0) FROM refusals", &[])?;
        self.tx.execute(
            "DELETE FROM refusals WHERE sequence <= $1 OR sandbox = $2",
            params![sequence - MAX_REFUSALS, sandbox.to_string()],
        )?;
        let row = params![
            sequence,
            sandbox.to_string(),
            workload.map(WorkloadName::as_str),
            serde_json::to_string(failed)?
        ];
        self.tx.execute("INSERT INTO refusals VALUES ($1, $2, $3, $4)", row).map(drop)
    }

    pub(crate) fn failed_checks(
        &self,
        sandbox: SandboxId,
        workload: &WorkloadName,
    ) -> Result<Vec<Check>, Error> {
        self.tx.rows(
            "SELECT checks FROM refusals WHERE sandbox = $1 AND (workload = $2 OR workload IS NULL)",
            params![sandbox.to_string(), workload.as_str()],
            |row| row.json("checks"),
        )?
        .pop()
        .ok_or_else(|| Error::NotFound(format!("no refusal of sandbox {sandbox} is on record")))
    }
}
