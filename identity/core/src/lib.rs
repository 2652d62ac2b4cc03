//! Who is who in a trust domain: names, keys, role certificates, launch documents and claims.
#![forbid(unsafe_code)]

mod anchor;
mod claim;
pub mod cose;
mod credentials;
mod fields;
mod issue;
mod key;
mod label;
mod launch;
mod names;
pub mod tls;

pub use anchor::{Anchor, Certified, Chain, ChainError, Undated};
pub use claim::{Claim, ClaimError, SignedClaim};
pub use credentials::{Credentials, PemError, TrustBundle};
pub use fields::length_prefixed;
pub use issue::{IssueError, Terms};
pub use key::{KeyError, PrivateKey, PublicKey};
pub use label::{Label, Role};
pub use launch::{LaunchDocument, LaunchError};
pub use names::{
    ClientName, ImageName, NameError, SandboxId, SecretName, TrustDomain, WorkloadName,
};
