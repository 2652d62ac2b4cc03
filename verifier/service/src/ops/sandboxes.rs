//! What clients do with sandboxes.

use std::time::Duration;

use sealroom_appraisal::Check;
use sealroom_identity::{Claim, ClientName, SandboxId, WorkloadName};
use sealroom_util::Timestamp;

use super::Verifier;
use crate::access::{Action, Caller};
use crate::error::Error;
use crate::store::{ClaimTerms, Durable, Sandbox};

const PAGE_SIZE: usize = 200;
const DEFAULT_LIFETIME: Duration = Duration::from_hours(1);
const MAX_LIFETIME: Duration = Duration::from_hours(30 * 24);

fn end_of(lifetime: Duration, now: Timestamp) -> Result<Timestamp, Error> {
    if lifetime.is_zero() || lifetime > MAX_LIFETIME {
        return Err(Error::Invalid(format!(
            "expected a lifetime of 1 to {} seconds, found {}",
            MAX_LIFETIME.as_secs(),
            lifetime.as_secs()
        )));
    }
    Ok(now.plus(lifetime))
}

fn is_plain(text: &str, most: usize) -> bool {
    text.len() <= most && !text.contains(char::is_control)
}

fn check_request_id(id: Option<&str>) -> Result<(), Error> {
    id.is_none_or(|id| is_plain(id, 128)).then_some(()).ok_or_else(|| {
        Error::Invalid("expected a request ID of at most 128 bytes, on one line".to_owned())
    })
}

fn check_limits(ClaimTerms { labels, request_id, .. }: &ClaimTerms) -> Result<(), Error> {
    if labels.len() > 32
        || !labels
            .iter()
            .all(|(key, value)| !key.is_empty() && is_plain(key, 63) && is_plain(value, 256))
    {
        return Err(Error::Invalid("expected at most 32 labels, with keys of 1 to 63 bytes and values of up to 256, each on one line".to_owned()));
    }
    check_request_id(request_id.as_deref())
}

impl Verifier {
    /// Assigns an attested guest to the caller, who signed `claim` to ask for it. Also returns the
    /// inclusion proof of the claim's audit record.
    pub(crate) fn claim(
        &self,
        caller: &Caller,
        claim: Claim,
        signature: &[u8],
        terms: &ClaimTerms,
        now: Timestamp,
    ) -> Result<(Sandbox, String), Error> {
        let until = check_limits(terms)
            .and_then(|()| end_of(terms.lifetime.unwrap_or(DEFAULT_LIFETIME), now))?;
        let signed = claim.verify(&self.anchor, caller.certificate(), signature);
        let signed = signed.map_err(|error| Error::Denied(error.to_string()))?;
        let Claim { sandbox: id, attester_key, workload } = signed.claim();
        self.store
            .write(now, |tx| {
                let sandbox = tx.sandboxes().get(*id)?;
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
                if sandbox.workload.definition.retirement(sandbox.measurement).is_some() {
                    return Err(Error::Denied(format!(
                        "{id} is of an earlier image of {workload}"
                    )));
                }
                if let Some(name) = &terms.setup.workspace {
                    // The owner has a workspace's key, and could use it to read or write any of the
                    // sandbox's files.
                    if sandbox.workload.definition.locked || terms.setup.is_job {
                        return Err(Error::Invalid(
                            "a locked workload or a job takes no workspace".to_owned(),
                        ));
                    }
                    tx.workspaces().lease(&permit, &self.vault, name, &sandbox)?;
                }
                tx.sandboxes().claim(&permit, &signed, terms, until)?;
                Ok((
                    tx.sandboxes().get(*id)?,
                    tx.log().inclusion_proofs(&self.log_key, *id, 0, 1)?.concat(),
                ))
            })
            .map(Durable::into_inner)
    }

    /// The sandbox, and the checks of its latest attestation.
    pub(crate) fn sandbox(
        &self,
        caller: &Caller,
        id: SandboxId,
        now: Timestamp,
    ) -> Result<(Sandbox, Vec<Check>), Error> {
        let (evidence, sandbox) = self.store.read(now, |tx| {
            let sandbox = tx.sandboxes().get(id)?;
            caller.authorise(tx, Action::View(&sandbox))?;
            Ok((tx.appraisals().evidence(sandbox.record)?, sandbox))
        })?;
        Ok((sandbox, evidence.under(&evidence.policy, &self.appraiser).checks().to_vec()))
    }

    /// One page, and the ID after which the next begins.
    pub(crate) fn sandboxes(
        &self,
        caller: &Caller,
        after: Option<SandboxId>,
        include_ended: bool,
        now: Timestamp,
    ) -> Result<(Vec<Sandbox>, Option<SandboxId>), Error> {
        let page = self.store.read(now, |tx| {
            caller.authorise(tx, Action::List)?;
            let claimant = (!caller.administers()).then_some(caller.name());
            tx.sandboxes().list(claimant, after, include_ended, PAGE_SIZE)
        })?;
        let next = page.get(PAGE_SIZE - 1).map(|last| last.id);
        Ok((page, next))
    }

    /// The caller's sandbox with this idempotency key, unless it has ended.
    pub(crate) fn requested_sandbox(
        &self,
        caller: &Caller,
        request_id: &str,
        now: Timestamp,
    ) -> Result<Option<Sandbox>, Error> {
        check_request_id(Some(request_id))?;
        self.store.read(now, |tx| {
            caller
                .authorise(tx, Action::List)
                .and_then(|_| tx.sandboxes().find_by_request(caller.name(), request_id))
        })
    }

    pub(crate) fn extend(
        &self,
        caller: &Caller,
        id: SandboxId,
        lifetime: Duration,
        now: Timestamp,
    ) -> Result<Sandbox, Error> {
        let until = end_of(lifetime, now)?;
        let extended = self.store.write(now, |tx| {
            let sandbox = tx.sandboxes().get(id)?;
            tx.sandboxes().extend(
                &caller.authorise(tx, Action::Extend(&sandbox))?,
                &sandbox,
                until,
            )?;
            tx.sandboxes().get(id)
        });
        extended.map(Durable::into_inner)
    }

    pub(crate) fn revoke(
        &self,
        caller: &Caller,
        id: SandboxId,
        now: Timestamp,
    ) -> Result<Sandbox, Error> {
        self.store
            .write(now, |tx| {
                let sandbox = tx.sandboxes().get(id)?;
                tx.sandboxes()
                    .revoke(&caller.authorise(tx, Action::Revoke(&sandbox))?, &sandbox)?;
                tx.sandboxes().get(id)
            })
            .map(Durable::into_inner)
    }

    /// The sandboxes that have not yet acknowledged a change to `workload`, or the revocation of
    /// `client`.
    pub(crate) fn unconfirmed(
        &self,
        caller: &Caller,
        workload: Option<&WorkloadName>,
        client: Option<&ClientName>,
        now: Timestamp,
    ) -> Result<Vec<SandboxId>, Error> {
        self.inspect(caller, now, |tx| match (workload, client) {
            (Some(name), None) => {
                tx.confirmations().unconfirmed_of_workload(&tx.workloads().get(name)?.name)
            }
            (None, Some(name)) => tx.confirmations().unconfirmed_of_client(name),
            _ => Err(Error::Invalid("expected either a workload or a client".to_owned())),
        })
    }

    pub(crate) fn refusal(
        &self,
        caller: &Caller,
        workload: &WorkloadName,
        id: SandboxId,
        now: Timestamp,
    ) -> Result<Vec<Check>, Error> {
        self.store.read(now, |tx| {
            caller.authorise(tx, Action::Read(&tx.workloads().get(workload)?))?;
            tx.refusals().failed_checks(id, workload)
        })
    }
}
