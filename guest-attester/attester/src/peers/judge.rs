//! Who may be a peer. The verifier knows the rules, the revocations and the date; only this guest
//! can tie the peer's evidence to the connection.

use std::sync::Arc;

use anyhow::Context;
use sealroom_peer::{
    EvidencePolicy, Issuer, Judge, Peer, Policy, Presented, Refusal, Revocation, Roots, TrustBundle,
};
use sealroom_proto::v1::PeerTerms;

use crate::verifier::{LinkError, Verifier};

pub(super) struct AskVerifier(pub(super) Arc<Verifier>);

impl Judge for AskVerifier {
    async fn judge(&self, presented: Presented) -> Result<Peer, Refusal> {
        let admitted = self.0.admit_peer(presented.key(), presented.credential()).await;
        let (terms, date) = admitted.map_err(|error| match error {
            LinkError::Refused(reason) => Refusal::Declined(reason),
            error => Refusal::Undecided(error.to_string()),
        })?;
        policy(terms)
            .map_err(|error| Refusal::Undecided(error.to_string()))?
            .check(&presented, date)
    }
}

fn policy(PeerTerms { trust, policy, rule }: PeerTerms) -> anyhow::Result<Policy> {
    let trust = TrustBundle::from_certificates(trust).context("the verifier named no anchor")?;
    let roots = Roots::of_domain(trust.anchor().simulated, trust.simulated_root())?;
    // The verifier has just read the status list.
    let issuer = Issuer::new(&trust, vec![rule.parse()?], Revocation::skipped());
    Ok(Policy::both(roots, EvidencePolicy::from_toml(policy.as_bytes())?, vec![issuer])?)
}
