//! Verifies saved reports and job receipts. Missing certificates come from AMD's key service or its
//! cache. `sealroom verify`, `sealroom receipt verify` and the Python SDK share this crate.
#![forbid(unsafe_code)]

mod conclusion;
mod receipt;
mod report;

use sealroom_appraisal::{EndorsementError, Roots, RootsError};
use sealroom_identity::TrustBundle;
use sealroom_util::file::FileError;

pub use self::conclusion::Conclusion;
pub use self::receipt::{Findings, ReceiptCheck};
pub use self::report::{AppraisedReport, ReportAppraiser, azure_claims, key_service};

/// Why no appraisal could be made. A refusal is a verdict, not an error.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The trusted roots cannot be read.
    #[error(transparent)]
    Unreadable(#[from] sealroom_evidence::Error),
    /// The trusted certificates are not valid roots.
    #[error(transparent)]
    Roots(#[from] RootsError),
    /// The file holds neither a trust bundle nor a single simulated root.
    #[error("expected a trust.pem or one simulated root, found {0} other certificates")]
    NoTrust(usize),
    /// There are too many certificates.
    #[error(transparent)]
    Endorsements(#[from] EndorsementError),
    /// The cache cannot be read, and it may hold a revocation.
    #[error(transparent)]
    Cache(#[from] sealroom_kds::Error),
    /// The bytes are not a job receipt.
    #[error(transparent)]
    Receipt(#[from] sealroom_receipt::Error),
    /// An input or an output cannot be read.
    #[error(transparent)]
    File(#[from] FileError),
    /// Neither a launch digest nor a trust bundle was given, so any code could have signed the
    /// receipt.
    #[error(
        "any code can sign a receipt: name its launch digest, or rely on its owner's trust.pem"
    )]
    Unanchored,
}

/// Reads a trust domain's `trust.pem`, or a simulated root by itself.
pub fn read_roots(bytes: &[u8]) -> Result<Roots, Error> {
    let certificates = sealroom_evidence::read_endorsements(bytes)?.to_der();
    match (TrustBundle::from_certificates(certificates.clone()), certificates.as_slice()) {
        (Some(bundle), _) => roots_of(&bundle),
        (None, [root]) => Ok(Roots::simulated(root)?),
        (None, several) => Err(Error::NoTrust(several.len())),
    }
}

fn roots_of(trust: &TrustBundle) -> Result<Roots, Error> {
    Ok(Roots::of_domain(trust.evidence_kind(), trust.simulated_root())?)
}
