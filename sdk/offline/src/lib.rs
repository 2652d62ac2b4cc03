//! Judges reports and receipts as people keep them, with the certificates that AMD's key service
//! or its cache can add. `sealroom verify`, `sealroom receipt verify` and the Python SDK share it.
#![forbid(unsafe_code)]

mod conclusion;
mod receipt;
mod report;

use sealroom_appraisal::{EndorsementError, Roots, RootsError};
use sealroom_identity::TrustBundle;
use sealroom_util::file::FileError;

pub use self::conclusion::Conclusion;
pub use self::receipt::{Findings, ReceiptCheck};
pub use self::report::{Judge, Judged, azure_claims, key_service};

/// Why nothing could be judged. A refusal is no error.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The trusted roots cannot be read.
    #[error(transparent)]
    Unreadable(#[from] sealroom_evidence::Error),
    /// They are not roots.
    #[error(transparent)]
    Roots(#[from] RootsError),
    /// They are other certificates.
    #[error("expected a trust.pem or one simulated root, found {0} other certificates")]
    NoTrust(usize),
    /// There are too many certificates.
    #[error(transparent)]
    Endorsements(#[from] EndorsementError),
    /// The cache cannot be read, and it may hold a revocation.
    #[error(transparent)]
    Cache(#[from] sealroom_kds::Error),
    /// The bytes are no receipt.
    #[error(transparent)]
    Receipt(#[from] sealroom_receipt::Error),
    /// An input or an output cannot be read.
    #[error(transparent)]
    File(#[from] FileError),
    /// Nothing says whose code may have signed a receipt.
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
    Ok(Roots::of_domain(trust.anchor().simulated, trust.simulated_root())?)
}
