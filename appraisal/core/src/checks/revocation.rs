//! Has the root revoked the intermediate? AMD's CRLs list no leaf certificates: those of outdated
//! firmware are refused by the policy's minimum patch levels (TCB floors) instead.

use sealroom_util::Timestamp;

use super::awaiting_chain;
use crate::chain::{Chain, Path, SignatureCache};
use crate::x509::{Certificate, Crl};
use crate::{Check, Endorsements, Outcome};

const NOT_LISTED: &str = "an intermediate that no CRL lists";
const CURRENT: &str = "a current CRL from the root";

/// The available CRLs that apply to a chain.
pub(crate) enum Revocation<'a> {
    NoChain,
    NoCrl,
    Supplied {
        intermediate: &'a Certificate,
        /// The CRLs that the chain's root signed, in date or not.
        authentic: Vec<&'a Crl>,
    },
}

impl<'a> Revocation<'a> {
    pub(crate) fn new(
        chain: &Chain<'a>,
        endorsements: &'a Endorsements,
        signatures: &SignatureCache,
    ) -> Self {
        match chain.path {
            Path::Verified { .. } if endorsements.crls.is_empty() => Self::NoCrl,
            Path::Verified { root, intermediate, .. } => Self::Supplied {
                intermediate,
                authentic: (endorsements.crls.iter().map(AsRef::as_ref))
                    .filter(|crl: &&Crl| signatures.verify(&crl.signed, &root.certificate))
                    .collect(),
            },
            _ => Self::NoChain,
        }
    }

    /// An authenticity check. An expired CRL counts too, because a revocation never expires.
    pub(crate) fn revocation_check(&self) -> Check {
        const NAME: &str = "revocation";
        match self {
            Self::NoChain => awaiting_chain(NAME, NOT_LISTED),
            Self::Supplied { intermediate, authentic } if !authentic.is_empty() => {
                let listed = authentic.iter().any(|crl| crl.lists(intermediate));
                let state = if listed { "revoked" } else { "not listed" };
                let actual = format!("serial {} is {state}", hex::encode(&intermediate.serial));
                Check::that(NAME, !listed, NOT_LISTED, actual).or_advise(
                    "Get a new certificate for the chip, issued by the current intermediate.",
                )
            }
            _ => Check::new(NAME, Outcome::Skipped, NOT_LISTED, "no CRL from the root"),
        }
    }

    /// A policy check: is there a current, complete CRL, so that not being listed means something?
    pub(crate) fn crl_check(&self, is_required: bool, at: Timestamp) -> Check {
        const NAME: &str = "crl";
        let (outcome, actual) = match (self, is_required) {
            (Self::NoChain, _) => return awaiting_chain(NAME, CURRENT),
            (Self::NoCrl, false) => (Outcome::Skipped, "none supplied".into()),
            (Self::NoCrl, true) => (Outcome::Failed, "none supplied".into()),
            (Self::Supplied { authentic, .. }, _) => {
                let periods =
                    authentic.iter().filter(|crl| crl.fault.is_none()).map(|crl| crl.signed.period);
                match periods.max_by_key(|period| period.contains(at)) {
                    Some(period) if period.contains(at) => {
                        (Outcome::Passed, format!("valid {period}"))
                    }
                    Some(period) => (Outcome::Failed, format!("valid {period}, not at {at}")),
                    None => (Outcome::Failed, "no complete CRL, as this root issued it".into()),
                }
            }
        };
        Check::new(NAME, outcome, CURRENT, actual)
            .or_advise("Supply the current CRL of this product. AMD's key service has it at /vcek/v1/PRODUCT/crl.")
    }
}
