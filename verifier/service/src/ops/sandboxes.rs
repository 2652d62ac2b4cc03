//! What clients do with sandboxes.

use sealroom_appraisal::Check;
use sealroom_formats::Timestamp;
use sealroom_identity::{Claim, SandboxId, WorkloadName};

use super::Verifier;
use crate::access::{Action, Caller};
use crate::error::Error;
use crate::store::{Durable, Sandbox};

const PAGE_SIZE: usize = 200;

impl Verifier {
    /// Returns the receipt of the claim too.
    pub(crate) fn claim(
        &self,
        caller: &Caller,
        claim: Claim,
        signature: &[u8],
        now: Timestamp,
    ) -> Result<(Sandbox, String), Error> {
        let signed = claim.verify(&self.anchor, caller.certificate(), signature);
        let signed = signed.map_err(|error| Error::Denied(error.to_string()))?;
        let Claim { sandbox: id, attester_key, workload } = signed.claim();
        self.store
            .write(now, |tx| {
                let sandbox = tx.sandbox(*id)?;
                let permit = caller.authorise(tx, Action::Claim(&sandbox.workload))?;
                if sandbox.workload.name != *workload {
                    let actual = &sandbox.workload.name;
                    return Err(Error::Denied(format!(
                        "expected a guest of workload {workload}, but {id} is of {actual}"
                    )));
                }
                if sandbox.attester_key != attester_key.as_der() {
                    return Err(Error::Denied(format!(
                        "sandbox {id} enrolled with another attester key"
                    )));
                }
                tx.claim(&permit, &signed)?;
                Ok((tx.sandbox(*id)?, tx.receipts(&self.log_key, *id, 0, 1)?.concat()))
            })
            .map(Durable::into_inner)
    }

    /// With the checks of its latest attestation.
    pub(crate) fn sandbox(
        &self,
        caller: &Caller,
        id: SandboxId,
        now: Timestamp,
    ) -> Result<(Sandbox, Vec<Check>), Error> {
        let (evidence, sandbox) = self.store.read(now, |tx| {
            let sandbox = tx.sandbox(id)?;
            caller.authorise(tx, Action::View(&sandbox))?;
            Ok((tx.evidence(sandbox.record)?, sandbox))
        })?;
        Ok((sandbox, evidence.under(&evidence.policy, &self.appraiser).checks().to_vec()))
    }

    /// One page, and the ID after which the next begins.
    pub(crate) fn sandboxes(
        &self,
        caller: &Caller,
        after: Option<SandboxId>,
        include_revoked: bool,
        now: Timestamp,
    ) -> Result<(Vec<Sandbox>, Option<SandboxId>), Error> {
        let page = self.store.read(now, |tx| {
            caller.authorise(tx, Action::List)?;
            let claimant = (!caller.administers()).then_some(caller.name());
            tx.sandboxes_of(claimant, after, include_revoked, PAGE_SIZE)
        })?;
        let next = page.get(PAGE_SIZE - 1).map(|last| last.id);
        Ok((page, next))
    }

    pub(crate) fn revoke(
        &self,
        caller: &Caller,
        id: SandboxId,
        now: Timestamp,
    ) -> Result<Sandbox, Error> {
        self.store
            .write(now, |tx| {
                let sandbox = tx.sandbox(id)?;
                tx.revoke(&caller.authorise(tx, Action::Revoke(&sandbox))?, &sandbox)?;
                tx.sandbox(id)
            })
            .map(Durable::into_inner)
    }

    pub(crate) fn refusal(
        &self,
        caller: &Caller,
        workload: &WorkloadName,
        id: SandboxId,
        now: Timestamp,
    ) -> Result<Vec<Check>, Error> {
        self.store.read(now, |tx| {
            caller.authorise(tx, Action::Read(&tx.workload(workload)?))?;
            tx.refusal(id, workload)
        })
    }
}
