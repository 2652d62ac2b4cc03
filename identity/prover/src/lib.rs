//! A confidential VM's keys, and the reports that attest them.
#![forbid(unsafe_code)]

mod identity;
mod tsm;

pub use identity::{Identity, Reporter, SignedReport};
pub use tsm::Tsm;
