//! `did:key`, `did:web` and ANP's `did:wba`.

mod document;
mod location;

pub(crate) use document::sandbox_document;
pub use document::{Document, issuer_document};
pub(crate) use location::sandbox_did;
pub use location::{WebHost, url_of};
