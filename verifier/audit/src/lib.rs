//! The verifier's audit log: its format, and the checker that anyone can run.
//!
//! The log is an RFC 9162 Merkle tree of JSON [`Record`]s. A [`Checkpoint`] signs its state, and a
//! [`InclusionProof`] is the inclusion proof of one record. [`check`] reads an export and replays each
//! decision.
//!
//! Nothing here touches the network or the clock.
#![forbid(unsafe_code)]
#![cfg_attr(
    not(feature = "check"),
    allow(dead_code, reason = "some parsing serves only the checker")
)]

#[cfg(feature = "check")]
mod check;
mod checkpoint;
#[cfg(feature = "check")]
mod disk_map;
mod error;
pub mod export;
mod inclusion_proof;
pub mod merkle;
mod note;
pub mod record;
#[cfg(feature = "check")]
mod replay;
mod row;
mod witness;

#[cfg(feature = "check")]
pub use check::{Expectations, Summary, check};
pub use checkpoint::{Checkpoint, Epoch, LogKey};
pub use error::Error;
pub use inclusion_proof::InclusionProof;
pub use note::MAX_NOTE_BYTES;
pub use record::Record;
pub use row::Row;
pub use witness::{Witness, WitnessKey};
