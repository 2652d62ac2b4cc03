//! Recording refusals. A refusal stands even if its record cannot be written.

use sealroom_audit::record::{Actor, Denial, Event};
use sealroom_formats::Timestamp;

use super::Verifier;
use crate::access::{GuestConnection, Unfit};
use crate::error::Error;
use crate::store::Tx;

impl Verifier {
    pub(crate) fn record_denial(&self, mut denial: Denial, now: Timestamp) {
        self.record_refusal(now, |tx| {
            if let Some(id) = denial.sandbox {
                denial.workload = tx.find_sandbox(id)?.map(|sandbox| sandbox.workload.name);
            }
            tx.record(Event::Denied(denial)).map(drop)
        });
    }

    /// Runs one call of a guest, with the CRL that is cached by now. `by` is the client that it asks about.
    pub(super) fn for_guest<T>(
        &self,
        connection: &GuestConnection,
        operation: &str,
        by: Option<Actor>,
        now: Timestamp,
        work: impl FnOnce(&GuestConnection) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let connection = self.with_latest_crl(connection, now)?;
        let result = work(&connection);
        if let Err(Error::Denied(reason) | Error::GuestRefused(reason)) = &result {
            self.record_refusal(now, |tx| {
                if self.record_if_unfit(tx, &connection)? {
                    return Ok(());
                }
                let (workload, sandbox) =
                    (connection.workload(tx)?.map(|it| it.name), Some(connection.claimed_id()));
                tx.record(Event::Denied(Denial {
                    by,
                    operation: operation.to_owned(),
                    workload,
                    sandbox,
                    reason: reason.clone(),
                }))
                .map(drop)
            });
        }
        result
    }

    /// For a guest that is refused at its handshake. Anyone can make up evidence, so only what a
    /// security processor signed reaches the disk. Anyone can replay a report, so only what it signed
    /// for this connection reaches the log.
    pub(super) fn remember(
        &self,
        connection: &GuestConnection,
        unfit: &Unfit,
        now: Timestamp,
    ) -> Result<(), Error> {
        if unfit.refusal.verdict().genuine() != Some(true) {
            return Ok(());
        }
        self.limits.refusals.take(&connection.evidence.unchecked_report().chip_id())?;
        let (workload, failed) =
            (unfit.workload.as_ref().map(|workload| &workload.name), unfit.failed_checks());
        self.record_refusal(now, |tx| {
            if failed.iter().all(|check| check.name != "report_data") {
                self.record_if_unfit(tx, connection)?;
            }
            tx.remember_refusal(connection.claimed_id(), workload, &failed)
        });
        Ok(())
    }

    /// Judges the guest again, since its record must hold for the state at its own place in the log.
    fn record_if_unfit(&self, tx: &Tx<'_>, connection: &GuestConnection) -> Result<bool, Error> {
        let (Err(Error::GuestRefused(reason)), Some(workload)) =
            (connection.authorise(tx, &self.appraiser, &self.anchor), connection.workload(tx)?)
        else {
            return Ok(false);
        };
        let policy = workload.policy(&self.anchor).map_err(Error::internal)?;
        let refusal = connection.evidence.appraise(&self.appraiser, policy.clone(), tx.now).err();
        let failed: Vec<_> =
            refusal.iter().flat_map(|it| it.verdict().refusals().cloned()).collect();
        tx.record_refused_guest(connection, &workload.name, &policy, &failed, reason).map(|()| true)
    }

    fn record_refusal(&self, now: Timestamp, write: impl FnOnce(&Tx<'_>) -> Result<(), Error>) {
        if let Err(error) = self.store.write(now, write) {
            tracing::error!(%error, "cannot record a refusal");
        }
    }
}
