//! Recording refusals. A refusal takes effect even if its record exceeds the rate limit or cannot
//! be written.

use sealroom_audit::record::{Actor, Denial, Event};
use sealroom_util::Timestamp;

use super::Verifier;
use crate::access::{FailedAppraisal, GuestConnection};
use crate::error::Error;
use crate::limits::Refused;
use crate::store::Tx;

pub(super) const ADMIT_PEER: &str = "AdmitPeer";

impl Verifier {
    pub(crate) fn record_denial(&self, by: Actor, mut denial: Denial, now: Timestamp) {
        self.record_refusal(Refused::Client(by.key), now, |tx| {
            if let Some(id) = denial.sandbox {
                denial.workload = tx.sandboxes().find(id)?.map(|sandbox| sandbox.workload.name);
            }
            tx.log().record(Event::Denied(Denial { by: Some(by), ..denial })).map(drop)
        });
    }

    /// Runs a guest's call with the latest cached CRL, and records it if it is refused. `by` is the
    /// client that the call is about.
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
        let id = connection.unverified_id();
        let (refused, reason) = match &result {
            Err(Error::Denied(reason)) if operation == ADMIT_PEER => {
                (Refused::PeerOf(id), reason.clone())
            }
            Err(Error::Denied(reason)) => (
                by.as_ref().map_or(Refused::RequestOf(id), |by| Refused::Client(by.key)),
                reason.clone(),
            ),
            Err(Error::GuestRefused(reason)) => {
                self.withdraw_from_refused(&connection, now);
                (Refused::Guest(id), reason.clone())
            }
            _ => return result,
        };
        self.record_refusal(refused, now, |tx| {
            if self.record_if_refused(tx, &connection)? {
                return Ok(());
            }
            let workload = connection.workload(tx)?.map(|it| it.name);
            tx.log()
                .record(Event::Denied(Denial {
                    by,
                    operation: operation.to_owned(),
                    workload,
                    sandbox: Some(id),
                    reason,
                }))
                .map(drop)
        });
        result
    }

    /// Records a guest that is refused at its handshake. Anyone can make up evidence, so only a
    /// report that a security processor signed is stored. Anyone can replay a report, so only one
    /// made for this connection reaches the audit log.
    pub(super) fn record_refused_handshake(
        &self,
        connection: &GuestConnection,
        failure: &FailedAppraisal,
        now: Timestamp,
    ) {
        self.withdraw_from_refused(connection, now);
        if failure.refusal.verdict().genuine() != Some(true) {
            return;
        }
        let workload = failure.workload.as_ref().map(|workload| &workload.name);
        let failed = failure.failed_checks();
        let is_replay = failed.iter().any(|check| check.name == "report_data");
        let chip = connection.evidence.unchecked_report().chip_id();
        self.record_refusal(
            if is_replay { Refused::ReplayOf(chip) } else { Refused::GuestOn(chip) },
            now,
            |tx| {
                if !is_replay {
                    self.record_if_refused(tx, connection)?;
                }
                tx.refusals().remember(connection.unverified_id(), workload, &failed)
            },
        );
    }

    /// A refused guest stops permanently, so nobody should rely on its credentials. Its evidence
    /// may no longer be genuine, so it is identified by the key that it enrolled with. No rate
    /// limit applies.
    fn withdraw_from_refused(&self, connection: &GuestConnection, now: Timestamp) {
        let id = connection.unverified_id();
        let key = connection.evidence.key().as_der();
        let has_any = |tx: &Tx<'_>| {
            Ok(tx.identities().find(id)?.is_some() && tx.sandboxes().get(id)?.attester_key == key)
        };
        let withdraw = || match self.store.read(now, has_any)? {
            true => {
                self.store.write(now, |tx| tx.identities().withdraw_without_record(id)).map(drop)
            }
            false => Ok(()),
        };
        if let Err(error) = withdraw() {
            tracing::error!(%error, "cannot withdraw a refused guest's credentials");
        }
    }

    /// Checks the guest again in this transaction, because the record must match the state at its
    /// own position in the log. Returns whether a refusal was recorded.
    fn record_if_refused(&self, tx: &Tx<'_>, connection: &GuestConnection) -> Result<bool, Error> {
        let (Err(Error::GuestRefused(reason)), Some(workload)) =
            (connection.authorise(tx, &self.appraiser, &self.anchor), connection.workload(tx)?)
        else {
            return Ok(false);
        };
        let policy = workload.policy(&self.anchor).map_err(Error::internal)?;
        let refusal = connection.evidence.appraise(&self.appraiser, policy.clone(), tx.now).err();
        let failed: Vec<_> =
            refusal.iter().flat_map(|it| it.verdict().refusals().cloned()).collect();
        tx.refusals().record(connection, &workload.name, &policy, &failed, reason).map(|()| true)
    }

    fn record_refusal(
        &self,
        refused: Refused,
        now: Timestamp,
        write: impl FnOnce(&Tx<'_>) -> Result<(), Error>,
    ) {
        if self.limits.may_record(refused)
            && let Err(error) = self.store.write(now, write)
        {
            tracing::error!(%error, "cannot record a refusal");
        }
    }
}
