//! A stand-in for AMD that really signs: reports, certificates and CRLs in the real formats, under
//! a root of its own whose name says that it is simulated.
//!
//! It shares no parsing or signing code with `sealroom-appraisal`, so a mistake in one shows in
//! the other. [`FakeAmd`] is one chip. Tests that need a faulty chain edit a [`Blueprint`] and
//! hand it to a [`Factory`].
#![forbid(unsafe_code)]

mod blueprint;
mod chip;
mod factory;
mod report;
mod x509;

pub use blueprint::{Blueprint, Model, Product, Tcb};
pub use chip::FakeAmd;
pub use factory::Factory;
pub use report::{Guest, REPORT_LEN};
pub use x509::{CertificateSpec, CrlSpec, Extension};

/// Why a fake AMD could not be made or loaded.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The cryptographic library refused.
    #[error("could not {0} for the simulated security processor")]
    Crypto(&'static str),
    /// The stored bytes come from another version of Sealroom.
    #[error("expected simulated keys of format version {expected}, found version {actual}")]
    Version {
        /// The version that this program reads.
        expected: u8,
        /// The version stored.
        actual: u8,
    },
    /// The stored bytes are not what [`FakeAmd::to_bytes`] wrote.
    #[error("the simulated keys are damaged, or the file holds something else")]
    Damaged,
}
