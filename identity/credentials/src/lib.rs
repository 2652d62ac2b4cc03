//! A sandbox's public identity: SPIFFE bundles and tokens, DIDs and Verifiable Credentials.
//!
//! Nothing here touches the network or the clock. JSON-LD contexts are compared and never fetched.
#![forbid(unsafe_code)]

pub mod card_signature;
mod claims;
pub mod did;
mod ed25519;
mod holder;
pub mod http_signature;
mod integrity;
mod issuer;
pub mod json;
mod jwk;
mod jws;
mod keys;
mod peer_rule;
mod refusal;
pub mod spiffe;
pub mod vc;

pub use claims::HandshakeClaims;
pub use ed25519::{Ed25519Key, Multikey};
pub use holder::{Holder, HolderError};
pub use issuer::{Grant, Issued, Issuer};
pub use keys::{IssuerKeys, SigningError};
pub use peer_rule::PeerRule;
pub use refusal::{Cause, Refusal};

/// The largest token, credential or document that is read.
pub const MAX_BYTES: usize = 64 << 10;
