//! Digests, timestamps and text files, as every part of Sealroom reads them.
#![forbid(unsafe_code)]

mod cache;
mod digest;
mod evidence_kind;
pub mod file;
pub mod hex_bytes;
mod signature_cache;
mod staged;
mod terminal;
pub mod text;
mod timestamp;

pub use cache::cache_folder;
pub use digest::{Measurement, Sha256Digest};
pub use evidence_kind::EvidenceKind;
pub use signature_cache::SignatureCache;
pub use terminal::Printable;
pub use timestamp::{Timestamp, TimestampError};
