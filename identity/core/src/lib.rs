//! Identities in a trust domain: names, keys, role certificates, the launch documents that tie VMs
//! to workloads, and the claims by which clients take sandboxes.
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
mod stored;
mod svid;
pub mod tls;
mod trust;

pub use anchor::{Anchor, Certified, Chain, ChainError, Undated, is_certificate};
pub use claim::{Claim, ClaimError, SignedClaim};
pub use credentials::{Credentials, PemError, certificates_to_pem};
pub use fields::length_prefixed;
pub use issue::{IssueError, Terms};
pub use key::{KeyError, PrivateKey, PublicKey};
pub use label::{Label, Role};
pub use launch::{LaunchDocument, LaunchError};
pub use names::{
    ClientName, ImageName, NameError, SandboxId, SecretName, TrustDomain, WorkloadName,
    WorkspaceName,
};
pub use stored::{ObjectId, StoragePrefix, StorageToken};
pub use svid::{SpiffeId, SpiffeIdError, SvidAuthority};
pub use trust::TrustBundle;
