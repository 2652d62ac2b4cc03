//! Why a peer is not accepted.

use std::fmt::Display;

use sealroom_credentials::Cause;
use sealroom_handshake::{ProofError, Rejection};
use sealroom_util::Printable;

/// Why a peer is not accepted. The peer itself is told only the name of the check.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// Its evidence is missing or cannot be read.
    #[error(transparent)]
    Proof(#[from] ProofError),
    /// Its evidence is not genuine, not of this connection, or does not meet the policy.
    #[error(transparent)]
    Evidence(Box<sealroom_appraisal::Refusal>),
    /// Its credential, the claims sent with its report, or its agent card are refused.
    #[error(transparent)]
    Credential(#[from] sealroom_credentials::Refusal),
    /// The peer is not the one that was asked for, or its proofs are of two different VMs.
    #[error("{check}: expected {expected}, found {actual}")]
    Mismatch {
        /// What was compared.
        check: &'static str,
        /// What was wanted.
        expected: String,
        /// What was found.
        actual: String,
    },
    /// A [`crate::Judge`] has a reason of its own.
    #[error("{}", Printable(.0))]
    Declined(String),
    /// The check could not be made.
    #[error("cannot decide: {}", Printable(.0))]
    Undecided(String),
}

impl Refusal {
    pub(crate) fn unless_equal<T: PartialEq + Display>(
        check: &'static str,
        expected: T,
        actual: T,
    ) -> Result<(), Self> {
        if expected == actual {
            return Ok(());
        }
        Err(Self::Mismatch { check, expected: expected.to_string(), actual: actual.to_string() })
    }

    pub(crate) fn into_rejection(self) -> Rejection<Self> {
        let checks = match &self {
            Self::Undecided(_) => return Rejection::undecided(self),
            Self::Credential(refusal) if refusal.cause == Cause::Status => {
                return Rejection::undecided(self);
            }
            Self::Proof(_) => "evidence".to_owned(),
            Self::Evidence(refusal) => {
                let names = refusal.verdict().refusals().map(|check| check.name.to_string());
                names.collect::<Vec<_>>().join(", ")
            }
            Self::Credential(refusal) => refusal.cause.to_string(),
            Self::Mismatch { check, .. } => (*check).to_owned(),
            Self::Declined(_) => {
                return Rejection::telling(self, "its policy does not admit you as a peer");
            }
        };
        Rejection::telling(self, format!("failed checks: {checks}"))
    }
}
