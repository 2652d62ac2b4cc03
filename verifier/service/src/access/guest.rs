//! Whether a guest is authorised to continue.

use std::time::Duration;

use sealroom_appraisal::{Appraiser, Policy, Refusal};
use sealroom_handshake::{Attested, BoundEvidence};
use sealroom_identity::{Anchor, SandboxId};
use sealroom_util::Timestamp;

use crate::error::Error;
use crate::store::{RENEWAL_INTERVAL, Sandbox, Tx, Workload};

/// Evidence describes the guest at the time of the handshake, so a connection must not rely on it
/// for long.
const MAX_EVIDENCE_AGE: Duration = Duration::from_secs(600);
/// A guest whose client went away before claiming it (taking it as its sandbox) would otherwise run
/// for ever.
const MAX_WAIT_FOR_CLAIM: Duration = Duration::from_secs(600);

/// What a guest presented when it connected.
#[derive(Clone)]
pub(crate) struct GuestConnection {
    pub(crate) evidence: BoundEvidence,
    pub(crate) since: Timestamp,
    /// Whether the guest presented a certificate, and so has enrolled before.
    pub(crate) is_returning: bool,
}

/// A guest that meets its workload's current policy, and is not revoked.
pub(crate) struct Guest {
    connection: GuestConnection,
    attested: Attested,
    workload: Workload,
    policy: Policy,
    sandbox: Option<Sandbox>,
}

/// What a guest's call is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Work,
    /// Saving its workspace, or reporting that it has stopped. Neither grants the guest anything,
    /// so both are allowed after its lifetime ends or a workload update shuts out its image or
    /// client, as long as it meets the policy.
    Ending,
}

/// Evidence that does not meet a policy.
pub(crate) struct FailedAppraisal {
    /// `None` if the `HOST_DATA` in the guest's report matches no workload.
    pub(crate) workload: Option<Workload>,
    pub(crate) refusal: Box<Refusal>,
}

impl GuestConnection {
    /// The sandbox ID in the report, which cannot be trusted until the report is appraised.
    pub(crate) fn unverified_id(&self) -> SandboxId {
        SandboxId::of_report_id(self.evidence.unchecked_report().report_id().as_bytes())
    }

    /// Appraises the evidence under the policy of `workload`, which its HOST_DATA chose.
    pub(crate) fn appraise(
        &self,
        workload: Option<Workload>,
        appraiser: &Appraiser,
        anchor: &Anchor,
        now: Timestamp,
    ) -> Result<Result<(Attested, Workload, Policy), FailedAppraisal>, Error> {
        // The default policy expects no measurement and so accepts nothing. It still tells whether
        // the evidence is genuine.
        let policy = workload.as_ref().map(|workload| workload.policy(anchor)).transpose();
        let policy = policy.map_err(Error::internal)?.unwrap_or_default();
        match (self.evidence.appraise(appraiser, policy.clone(), now), workload) {
            (Ok(attested), Some(workload)) => Ok(Ok((attested, workload, policy))),
            (Ok(_), None) => Err(Error::internal("the default policy accepted a guest")),
            (Err(refusal), workload) => {
                Ok(Err(FailedAppraisal { workload, refusal: Box::new(refusal) }))
            }
        }
    }

    pub(crate) fn workload(&self, tx: &Tx<'_>) -> Result<Option<Workload>, Error> {
        tx.workloads().find_by_host_data(self.evidence.unchecked_report().host_data())
    }

    pub(crate) fn authorise(
        &self,
        tx: &Tx<'_>,
        appraiser: &Appraiser,
        anchor: &Anchor,
    ) -> Result<Guest, Error> {
        self.authorise_for(Purpose::Work, tx, appraiser, anchor)
    }

    /// Runs before every call of a guest, in the transaction that acts on it.
    pub(crate) fn authorise_for(
        &self,
        purpose: Purpose,
        tx: &Tx<'_>,
        appraiser: &Appraiser,
        anchor: &Anchor,
    ) -> Result<Guest, Error> {
        if tx.now.since(self.since) > MAX_EVIDENCE_AGE {
            return Err(Error::Stale);
        }
        let (attested, workload, policy) =
            self.appraise(self.workload(tx)?, appraiser, anchor, tx.now)??;
        let sandbox = tx.sandboxes().find(attested.sandbox_id())?;
        let refuse = |reason: &str| Err(Error::GuestRefused(reason.to_owned()));
        // Such a guest may have secrets, and a claim that no record shows.
        if sandbox.is_none() && self.is_returning {
            return refuse("this sandbox enrolled in records that a restore has lost");
        }
        let retired = workload.definition.retirement(attested.accepted().report().measurement());
        if retired.is_some() && sandbox.as_ref().is_none_or(|sandbox| sandbox.claimant.is_none()) {
            return refuse("its workload has another image by now");
        }
        let is_for_work = purpose == Purpose::Work;
        if is_for_work && retired.is_some_and(|it| it.is_cut_off) {
            return refuse("its image was replaced, and its sandboxes cut off");
        }
        if let Some(sandbox) = &sandbox {
            if sandbox.attester_key != attested.key().as_der()
                || sandbox.workload.name != workload.name
            {
                return refuse("this sandbox ID belongs to another attester");
            }
            if sandbox.revoked {
                return refuse("this sandbox was killed");
            }
            if is_for_work && sandbox.has_expired(tx.now) {
                return refuse("this sandbox's lifetime is over");
            }
            // The claimant may have a connection open, which only stopping the guest closes.
            if is_for_work && sandbox.claimant.as_ref().is_some_and(|name| !workload.allows(name)) {
                return refuse("this sandbox's claimant may no longer use its workload");
            }
            if sandbox.claimant.is_none() && tx.now.since(sandbox.enrolled_at) > MAX_WAIT_FOR_CLAIM
            {
                return refuse("nobody claimed this sandbox in time");
            }
        }
        Ok(Guest { connection: self.clone(), attested, workload, policy, sandbox })
    }
}

impl Guest {
    pub(crate) fn connection(&self) -> &GuestConnection {
        &self.connection
    }

    /// The workload's policy, which the guest met.
    pub(crate) fn policy(&self) -> &Policy {
        &self.policy
    }

    pub(crate) fn attested(&self) -> &Attested {
        &self.attested
    }

    pub(crate) fn workload(&self) -> &Workload {
        &self.workload
    }

    /// When the guest must attest again, so that it learns in time that its lifetime has ended.
    pub(crate) fn renew_after(&self, now: Timestamp) -> Duration {
        let left = self
            .sandbox()
            .and_then(|sandbox| sandbox.ends_at)
            .map_or(Duration::MAX, |end| end.since(now));
        RENEWAL_INTERVAL.min(self.workload.definition.identity.lifetime() / 3).min(left)
    }

    pub(crate) fn labels(&self) -> sealroom_rules::Labels {
        self.sandbox().map(|sandbox| sandbox.data_labels.clone()).unwrap_or_default()
    }

    /// `None` before the guest first enrols.
    pub(crate) fn sandbox(&self) -> Option<&Sandbox> {
        self.sandbox.as_ref()
    }
}

impl FailedAppraisal {
    pub(crate) fn failed_checks(&self) -> Vec<sealroom_appraisal::Check> {
        self.refusal.verdict().refusals().cloned().collect()
    }
}

impl From<FailedAppraisal> for Error {
    fn from(failure: FailedAppraisal) -> Self {
        let names: Vec<_> =
            failure.failed_checks().iter().map(|check| check.name.to_string()).collect();
        Self::GuestRefused(format!("failed checks: {}", names.join(", ")))
    }
}
