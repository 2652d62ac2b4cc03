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
    pub(crate) fn claim(
        &self,
        caller: &Caller,
        claim: Claim,
        signature: &[u8],
        now: Timestamp,
    ) -> Result<Sandbox, Error> {
        let signed = claim.verify(&self.anchor, caller.certificate(), signature);
        let signed = signed.map_err(|error| Error::Denied(error.to_string()))?;
        let Claim { sandbox: id, attester_key, workload } = signed.claim();
        self.store
            .write(now, |tx| {
                let sandbox = tx.sandbox(*id)?;
                let permit = caller.authorise(Action::Use(&sandbox.workload), now)?;
                if sandbox.workload.name != *workload {
                    let actual = &sandbox.workload.name;
                    return Err(Error::Invalid(format!(
                        "expected a guest of workload {workload}, but {id} is of {actual}"
                    )));
                }
                if sandbox.enrolment.attester_key != *attester_key {
                    return Err(Error::Invalid(format!(
                        "sandbox {id} enrolled with another attester key"
                    )));
                }
                tx.claim(&permit, &signed)?;
                tx.sandbox(*id)
            })
            .map(Durable::into_inner)
    }

    pub(crate) fn sandbox(
        &self,
        caller: &Caller,
        id: SandboxId,
        now: Timestamp,
    ) -> Result<Sandbox, Error> {
        let sandbox = self.store.read(now, |tx| tx.sandbox(id))?;
        caller.authorise(Action::View(&sandbox), now)?;
        Ok(sandbox)
    }

    /// One page, and the ID after which the next begins.
    pub(crate) fn sandboxes(
        &self,
        caller: &Caller,
        after: Option<SandboxId>,
        include_revoked: bool,
        now: Timestamp,
    ) -> Result<(Vec<Sandbox>, Option<SandboxId>), Error> {
        let page = self
            .store
            .read(now, |tx| tx.sandboxes_of(caller.name(), after, include_revoked, PAGE_SIZE))?;
        for sandbox in &page {
            caller.authorise(Action::View(sandbox), now)?;
        }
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
                let permit = caller.authorise(Action::Revoke(&tx.sandbox(id)?), now)?;
                tx.revoke(&permit, id)?;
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
            caller.authorise(Action::Use(&tx.workload(workload)?), now)?;
            tx.refusal(id, workload)
        })
    }
}
