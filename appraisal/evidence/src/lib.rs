//! Reads reports, certificates and CRLs as people save them.
//!
//! The content decides how a file is read, never its name. Nothing here verifies anything, and no
//! guest or service links this crate: they take raw reports and DER only.
#![forbid(unsafe_code)]

mod binary;
mod error;
mod fields;
mod json;
mod layers;
mod text;

use sealroom_appraisal::{AzureClaims, Endorsements, Report};

pub use error::{Cause, Error};
pub use layers::Layer;

/// The most bytes in a file, and the most that all the gzip in it may unpack to.
pub const MAX_BYTES: usize = 1 << 20;
/// The most [`Layer`]s around a report or a certificate.
pub const MAX_DEPTH: usize = 4;

/// A report, and what came in the same file.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Evidence {
    /// The report.
    pub report: Report,
    /// The runtime claims, if the report was in the wrapper of Azure's paravisor (HCL).
    pub azure_claims: Option<AzureClaims>,
    /// Any certificates and CRLs.
    pub endorsements: Endorsements,
}

impl From<Report> for Evidence {
    fn from(report: Report) -> Self {
        Self { report, azure_claims: None, endorsements: Endorsements::default() }
    }
}

/// What a file holds.
#[derive(Debug, Clone)]
pub enum Contents {
    /// A report, perhaps with certificates.
    Evidence(Evidence),
    /// At least one certificate or CRL, and no report.
    Endorsements(Endorsements),
}

/// Reads a file of either kind.
pub fn read(bytes: &[u8]) -> Result<Contents, Error> {
    if bytes.len() > MAX_BYTES {
        return Err(Cause::TooLarge.into());
    }
    layers::Reader::default().read(bytes)
}

/// Reads a file that must hold a report.
pub fn read_report(bytes: &[u8]) -> Result<Evidence, Error> {
    match read(bytes).map_err(|error| error.expecting("an SEV-SNP report"))? {
        Contents::Evidence(evidence) => Ok(evidence),
        Contents::Endorsements(_) => Err(Cause::OnlyEndorsements.into()),
    }
}

/// Reads the certificates and CRLs of a file that must hold at least one.
pub fn read_endorsements(bytes: &[u8]) -> Result<Endorsements, Error> {
    match read(bytes).map_err(|error| error.expecting("a certificate or a CRL, in DER or PEM"))? {
        Contents::Evidence(evidence) if evidence.endorsements.is_empty() => {
            Err(Cause::OnlyReport.into())
        }
        Contents::Evidence(Evidence { endorsements, .. })
        | Contents::Endorsements(endorsements) => Ok(endorsements),
    }
}
