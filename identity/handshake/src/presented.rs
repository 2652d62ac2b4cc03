//! The proof that a peer presented, and the checks that verify it.

use sealroom_appraisal::{
    Accepted, Appraiser, EndorsementError, Endorsements, Policy, Refusal, Report, ReportError,
};
use sealroom_identity::{Anchor, ChainError, PublicKey, Role, SandboxId, Undated};
use sealroom_util::Timestamp;

use crate::{Binding, Challenge, Evidence, Proof};

/// A proof lacks what was asked of it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ProofError {
    /// The certificates do not lead to the anchor, the trust domain's root key.
    #[error(transparent)]
    Chain(#[from] ChainError),
    /// The certificates are someone else's.
    #[error("the peer's certificate is not for the key that it holds")]
    OtherKey,
    /// There is no evidence.
    #[error("the peer showed no evidence")]
    NoEvidence,
    /// The evidence is of another kind.
    #[error("expected evidence of kind {:?}, found {:?}", Evidence::SEV_SNP, .0)]
    Kind(String),
    /// The evidence has more certificates and CRLs than [`Evidence::MAX_ENDORSEMENTS`].
    #[error("expected at most {} certificates and CRLs, found {}", Evidence::MAX_ENDORSEMENTS, .0)]
    TooManyEndorsements(usize),
    /// The report cannot be read.
    #[error(transparent)]
    Report(#[from] ReportError),
    /// One of the report's certificates cannot be read.
    #[error(transparent)]
    Endorsement(#[from] EndorsementError),
}

/// A peer's proof, not yet verified.
#[derive(Debug)]
pub struct UnverifiedProof {
    pub(crate) proof: Proof,
    pub(crate) challenge: Challenge,
}

impl UnverifiedProof {
    /// The certificates as received.
    pub fn certificates(&self) -> &[Vec<u8>] {
        &self.proof.certificates
    }

    /// The key that TLS proved the peer to hold.
    pub fn key(&self) -> &PublicKey {
        self.challenge.sender_key()
    }

    /// The credential as received. Empty if there is none.
    pub fn credential(&self) -> &[u8] {
        &self.proof.credential
    }

    /// The data that the peer sent with its report, such as its DID key, unverified. Only an
    /// appraisal shows that the report covers it.
    pub fn claims(&self) -> &[u8] {
        self.proof.evidence.as_ref().map_or(&[], |evidence| &evidence.claims)
    }

    /// The interval at which the peer asks both sides to attest again.
    pub fn renew_after_seconds(&self) -> u32 {
        self.proof.renew_after_seconds
    }

    /// What later proofs on this connection are bound to.
    pub fn binding(&self) -> Binding {
        Binding { peer: self.challenge.clone() }
    }

    /// Checks that `anchor` certifies the peer's key for `role`.
    pub fn certified(&self, anchor: &Anchor, role: Role) -> Result<Undated, ProofError> {
        self.own(anchor.check(&self.proof.certificates, role)?)
    }

    /// Checks that `anchor` certifies the peer's key for one of [`Role::CLIENTS`].
    pub fn certified_client(&self, anchor: &Anchor) -> Result<Undated, ProofError> {
        self.own(anchor.check_client(&self.proof.certificates)?)
    }

    fn own(&self, chain: Undated) -> Result<Undated, ProofError> {
        if chain.key() != self.challenge.sender_key() {
            return Err(ProofError::OtherKey);
        }
        Ok(chain)
    }

    /// Reads the peer's evidence.
    pub fn evidence(&self) -> Result<BoundEvidence, ProofError> {
        let evidence = self.proof.evidence.as_ref().ok_or(ProofError::NoEvidence)?;
        if evidence.kind != Evidence::SEV_SNP {
            return Err(ProofError::Kind(evidence.kind.chars().take(64).collect()));
        }
        if evidence.endorsements.len() > Evidence::MAX_ENDORSEMENTS {
            return Err(ProofError::TooManyEndorsements(evidence.endorsements.len()));
        }
        let mut endorsements = Endorsements::default();
        for der in &evidence.endorsements {
            endorsements.add_der(der)?;
        }
        Ok(BoundEvidence {
            report: Report::parse(&evidence.report)?,
            endorsements,
            claims: evidence.claims.clone(),
            challenge: self.challenge.clone(),
        })
    }
}

/// Evidence together with the connection that it must be bound to.
#[derive(Debug, Clone)]
pub struct BoundEvidence {
    report: Report,
    endorsements: Endorsements,
    claims: Vec<u8>,
    challenge: Challenge,
}

impl BoundEvidence {
    /// The key that the peer has proved it holds.
    pub fn key(&self) -> &PublicKey {
        self.challenge.sender_key()
    }

    /// The report, which nothing has checked yet. Use it only to choose a policy.
    pub fn unchecked_report(&self) -> &Report {
        &self.report
    }

    /// The certificates and CRLs, which nothing has checked yet.
    pub fn unchecked_endorsements(&self) -> &Endorsements {
        &self.endorsements
    }

    /// The peer's claims, which nothing has checked yet.
    pub fn unchecked_claims(&self) -> &[u8] {
        &self.claims
    }

    /// The bytes whose SHA-512 must be REPORT_DATA, with which an auditor ties the report to the key.
    pub fn binding(&self) -> Vec<u8> {
        self.challenge.preimage(&self.claims)
    }

    /// Lets `change` add or remove certificates and CRLs. An appraisal trusts none of them.
    pub fn endorse<T>(&mut self, change: impl FnOnce(&Report, &mut Endorsements) -> T) -> T {
        change(&self.report, &mut self.endorsements)
    }

    /// Appraises the evidence. REPORT_DATA must always match this connection, whatever `policy`
    /// says.
    pub fn appraise(
        &self,
        appraiser: &Appraiser,
        policy: Policy,
        at: Timestamp,
    ) -> Result<Attested, Refusal> {
        let policy = policy.expecting_report_data(self.challenge.report_data(&self.claims));
        let accepted =
            appraiser.appraise(&self.report, &self.endorsements, &policy, at).into_accepted()?;
        Ok(Attested { accepted, evidence: self.clone() })
    }
}

/// The peer holds its key inside a VM that met a policy. Only [`BoundEvidence::appraise`] makes one.
#[derive(Debug, Clone)]
pub struct Attested {
    accepted: Accepted,
    evidence: BoundEvidence,
}

impl Attested {
    /// The report and the checks that it passed.
    pub fn accepted(&self) -> &Accepted {
        &self.accepted
    }

    /// What was appraised.
    pub fn evidence(&self) -> &BoundEvidence {
        &self.evidence
    }

    /// The peer's key.
    pub fn key(&self) -> &PublicKey {
        self.evidence.challenge.sender_key()
    }

    /// The ID of the peer's VM.
    pub fn sandbox_id(&self) -> SandboxId {
        SandboxId::of_report_id(self.accepted.report().report_id().as_bytes())
    }

    /// The certificates that the report was checked with.
    pub fn endorsements(&self) -> &Endorsements {
        &self.evidence.endorsements
    }

    /// The bytes that the peer attests, which its report covers.
    pub fn claims(&self) -> &[u8] {
        &self.evidence.claims
    }
}
