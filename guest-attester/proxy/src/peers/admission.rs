//! Who may be a peer: another sandbox that this one calls, or is called by. The verifier knows the rules, the
//! revocations and the date; only this guest can tie the peer's evidence to the connection.

use anyhow::Context;
use sealroom_ipc::{AttesterClient, CallError, PeerAdmission};
use sealroom_peer::{
    Issuer, Judge, Peer, Policy, Refusal, Revocation, Roots, TrustBundle, UnverifiedProof,
};

pub(super) struct AskVerifier;

impl Judge for AskVerifier {
    async fn judge(&self, presented: UnverifiedProof) -> Result<Peer, Refusal> {
        let admitted = AttesterClient.admit_peer(presented.key().clone(), presented.credential());
        let admission = admitted.await.map_err(|error| match error {
            CallError::Denied(reason) => Refusal::Declined(reason),
            error => Refusal::Undecided(error.to_string()),
        })?;
        let date = admission.date;
        policy(admission)
            .map_err(|error| Refusal::Undecided(error.to_string()))?
            .check(&presented, date)
    }
}

fn policy(PeerAdmission { trust, policy, rule, .. }: PeerAdmission) -> anyhow::Result<Policy> {
    let certificates = trust.into_iter().map(|certificate| certificate.0).collect();
    let trust =
        TrustBundle::from_certificates(certificates).context("the verifier named no anchor")?;
    let roots = Roots::of_domain(trust.evidence_kind(), trust.simulated_root())?;
    // The verifier has just checked the credential's status list for a revocation.
    let issuer = Issuer::new(&trust, vec![rule.parse()?], Revocation::skipped());
    Ok(Policy::both(roots, sealroom_policy::from_message(policy)?, vec![issuer])?)
}
