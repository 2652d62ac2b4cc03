//! `did:key`, `did:web`, and the `did:wba` of ANP (Agent Network Protocol).

mod document;
mod location;

pub(crate) use document::sandbox_document;
pub use document::{Document, issuer_document};
pub(crate) use location::sandbox_did;
pub use location::{WebHost, url_of};
