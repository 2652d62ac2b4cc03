//! Verifiable Credentials 2.0: their content, their three forms, presentations and status lists.
//!
//! ```no_run
//! # use sealroom_credentials::vc::Signed;
//! # use sealroom_util::Timestamp;
//! # fn example(anchor: &sealroom_identity::Anchor, token: &[u8], list: &[u8]) -> Result<(), sealroom_credentials::Refusal> {
//! let verified = Signed::read(token)?.verify(anchor, Timestamp::now())?.check_status(list)?;
//! println!("{}", verified.credential().credential_subject.spiffe_id);
//! # Ok(()) }
//! ```

pub(crate) mod cose;
mod model;
mod signed;
pub(crate) mod status;
mod verify;

pub use model::{CONTEXT_DOCUMENT, Credential, IssuedBy, Platform, Subject};
pub(crate) use model::{CONTEXTS, CREDENTIAL_TYPES, ENVELOPE, PRESENTATION_TYPE};
pub use signed::{Form, Signed};
pub use status::{LIST_LENGTH, StatusEntry};
pub use verify::{StatusUnknown, Verified};
