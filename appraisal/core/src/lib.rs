//! Appraises SEV-SNP attestation reports.
//!
//! An [`Appraiser`] answers two questions about a [`Report`]. Is it *genuine*: signed by a chip
//! that its [`Endorsements`] tie to one of the [`Roots`]? And is it *accepted*: genuine, and does
//! it meet the [`Policy`]? Only the second yields an [`Accepted`].
//!
//! Nothing here reads a file, a clock or the network.
#![forbid(unsafe_code)]

mod appraiser;
mod azure;
mod chain;
mod checks;
mod coverage;
mod endorsements;
mod policy;
mod report;
mod roots;
mod table;
mod verdict;
mod verified;
mod x509;

pub use appraiser::Appraiser;
pub use azure::AzureClaims;
pub use coverage::Coverage;
pub use endorsements::{EndorsementError, Endorsements};
pub use policy::{Loosening, Policy, PolicyError};
pub use report::features::Feature;
pub use report::{
    ChipId, Cpuid, FamilyId, FirmwareVersion, HostData, ImageId, KeyDigest, Product, Report,
    ReportData, ReportError, ReportId, Signer, Tcb, TcbVersion,
};
pub use roots::{Roots, RootsError};
pub use verdict::{Accepted, Check, Outcome, Refusal, Verdict};
pub use verified::{Subject, VerificationError, VerifiedEndorsement};

/// The tables of a [`Policy`], for code that gives a policy another encoding.
pub mod policy_tables {
    pub use crate::policy::{
        Cpu, CrlRule, Expected, FirmwarePolicy, Floor, Floors, GuestPolicy, PlatformPolicy, Rule,
    };
}
