//! What a peer must prove.

use std::io;
use std::sync::Arc;

use sealroom_appraisal::Appraiser;
use sealroom_credentials::vc::{Platform, Signed, Subject};
use sealroom_credentials::{Cause, HandshakeClaims, Multikey};
use sealroom_identity::Anchor;
use sealroom_util::Timestamp;

use crate::peer::Facts;
use crate::{EvidencePolicy, Judge, Peer, PeerRule, Refusal, Roots, TrustBundle, UnverifiedProof};

/// Fresh evidence, a verifier's credential, or both. Its clones share one cache of certificates.
#[derive(Clone)]
pub struct Policy(Arc<Requirement>);

enum Requirement {
    Evidence(EvidenceRule),
    Credential(Vec<Issuer>),
    Both(EvidenceRule, Vec<Issuer>),
}

struct EvidenceRule {
    appraiser: Appraiser,
    policy: EvidencePolicy,
}

/// A trust domain whose credentials are trusted.
pub struct Issuer {
    /// The domain's name and root key.
    anchor: Anchor,
    allowed: Vec<PeerRule>,
    revocation: Revocation,
}

type Fetch = dyn Fn(&str) -> io::Result<Vec<u8>> + Send + Sync;

/// How to find out whether a credential is revoked.
pub struct Revocation(Option<Box<Fetch>>);

/// A policy would take simulated evidence and AMD's.
#[derive(Debug, thiserror::Error)]
#[error("one policy cannot take both simulated evidence and AMD's")]
#[non_exhaustive]
pub struct MixedEvidenceKinds;

impl Revocation {
    /// `fetch` gets the status list at a URL that the issuer signed. It may block, and it may cache:
    /// a list is refused once it is 5 minutes old.
    pub fn fetching(fetch: impl Fn(&str) -> io::Result<Vec<u8>> + Send + Sync + 'static) -> Self {
        Self(Some(Box::new(fetch)))
    }

    /// Skips the check. A revoked peer is then accepted until its credential expires.
    pub fn skipped() -> Self {
        Self(None)
    }
}

impl Issuer {
    /// Accepts the `allowed` workloads of the trust domain of `trust`.
    pub fn new(trust: &TrustBundle, allowed: Vec<PeerRule>, revocation: Revocation) -> Self {
        Self { anchor: trust.anchor().clone(), allowed, revocation }
    }
}

impl Policy {
    /// The peer's report must lead to `roots` and meet `policy`, whose `report_data` is ignored.
    pub fn evidence(roots: Roots, policy: EvidencePolicy) -> Self {
        Self(Arc::new(Requirement::Evidence(EvidenceRule {
            appraiser: Appraiser::new(roots),
            policy,
        })))
    }

    /// The peer must hold the attester key that a credential of one of `issuers` names.
    pub fn credential(issuers: Vec<Issuer>) -> Result<Self, MixedEvidenceKinds> {
        require_kind(&issuers, issuers.first().is_some_and(|first| first.anchor.non_confidential))?;
        Ok(Self(Arc::new(Requirement::Credential(issuers))))
    }

    /// Both of those, and of the same VM.
    pub fn both(
        roots: Roots,
        policy: EvidencePolicy,
        issuers: Vec<Issuer>,
    ) -> Result<Self, MixedEvidenceKinds> {
        require_kind(&issuers, roots.evidence_kind().is_non_confidential())?;
        let evidence = EvidenceRule { appraiser: Appraiser::new(roots), policy };
        Ok(Self(Arc::new(Requirement::Both(evidence, issuers))))
    }

    /// Checks a proof as of `at`. It blocks while a status list is fetched.
    pub fn check(&self, presented: &UnverifiedProof, at: Timestamp) -> Result<Peer, Refusal> {
        let claims = HandshakeClaims::parse(presented.claims())?;
        let (facts, subject) = match &*self.0 {
            Requirement::Evidence(rule) => (rule.check(presented, &claims, at)?, None),
            Requirement::Credential(issuers) => {
                let (facts, subject) = check_credential(issuers, presented, at)?;
                Refusal::unless_equal("did", facts.did_key, claims.did_key)?;
                (facts, Some(subject))
            }
            Requirement::Both(rule, issuers) => {
                let fresh = rule.check(presented, &claims, at)?;
                let (certified, subject) = check_credential(issuers, presented, at)?;
                certified.require_same_vm(&fresh)?;
                (fresh, Some(subject))
            }
        };
        Ok(Peer { facts, subject })
    }
}

/// This trusts the local clock. In a VM whose host controls the clock, implement [`Judge`] with a
/// trusted source of time.
impl Judge for Policy {
    async fn judge(&self, presented: UnverifiedProof) -> Result<Peer, Refusal> {
        if matches!(*self.0, Requirement::Evidence(_)) {
            return self.check(&presented, Timestamp::now());
        }
        let policy = self.clone();
        let check = tokio::task::spawn_blocking(move || policy.check(&presented, Timestamp::now()));
        check.await.map_err(|error| Refusal::Undecided(error.to_string()))?
    }
}

fn require_kind(issuers: &[Issuer], simulated: bool) -> Result<(), MixedEvidenceKinds> {
    issuers
        .iter()
        .all(|issuer| issuer.anchor.non_confidential == simulated)
        .then_some(())
        .ok_or(MixedEvidenceKinds)
}

impl EvidenceRule {
    fn check(
        &self,
        presented: &UnverifiedProof,
        claims: &HandshakeClaims,
        at: Timestamp,
    ) -> Result<Facts, Refusal> {
        let attested = presented.evidence()?.appraise(&self.appraiser, self.policy.clone(), at);
        let attested = attested.map_err(|refusal| Refusal::Evidence(Box::new(refusal)))?;
        let accepted = attested.accepted();
        Ok(Facts {
            id: attested.sandbox_id(),
            did_key: claims.did_key,
            launch_digest: accepted.report().measurement(),
            platform: Platform::of(accepted),
            simulated: accepted.evidence_kind().is_non_confidential(),
        })
    }
}

fn check_credential(
    issuers: &[Issuer],
    presented: &UnverifiedProof,
    at: Timestamp,
) -> Result<(Facts, Subject), Refusal> {
    if presented.credential().is_empty() {
        return Err(Cause::Type.refusal("a credential", "none").into());
    }
    let signed = Signed::read(presented.credential())?;
    let domain = signed.claimed_domain()?;
    let issuer = issuers.iter().find(|issuer| issuer.anchor.domain == domain);
    let issuer = issuer.ok_or_else(|| Cause::Issuer.refusal("a trusted domain", &domain))?;
    let credential =
        signed.verify(&issuer.anchor, at)?.of_peer(presented.key(), &issuer.allowed, &domain)?;
    let verified = match &issuer.revocation.0 {
        None => credential.skip_status(),
        Some(fetch) => {
            let list = fetch(credential.status_url())
                .map_err(|error| Refusal::Undecided(error.to_string()))?;
            credential.check_status(&list)?
        }
    };
    let subject = verified.credential().credential_subject.clone();
    let facts = Facts {
        id: subject.spiffe_id.sandbox,
        did_key: Multikey::from_did(&subject.id)?,
        launch_digest: subject.launch_digest,
        platform: subject.platform.clone(),
        simulated: subject.simulated,
    };
    Ok((facts, subject))
}
