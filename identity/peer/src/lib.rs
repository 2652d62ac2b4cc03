//! Mutually attested connections between agents, over any tokio stream.
//!
//! Each side proves what it runs before one application byte passes, and again at an interval.
//! Inside a Sealroom sandbox the attester does this for the workload. This crate serves a program
//! in any other SEV-SNP VM. `examples/two_agents.rs` needs no SEV-SNP hardware.
//!
//! A [`Judge`] is the callback that accepts or refuses a peer. [`Policy`] is the usual one.
//!
//! ```no_run
//! use sealroom_peer::{Endpoint, EvidencePolicy, Identity, Policy, Roots, Target, Tsm};
//!
//! # async fn example(their_policy: &[u8]) -> Result<(), Box<dyn std::error::Error>> {
//! let policy = Policy::evidence(Roots::amd(), EvidencePolicy::from_toml(their_policy)?);
//! let endpoint = Endpoint::new(Identity::new(Tsm::open("my-agent")?)?, policy);
//! let socket = tokio::net::TcpStream::connect("lab.example:7000").await?;
//! let stream = endpoint.connect(socket, Target::AnyAllowed).await?;
//! println!("talking to {}", stream.peer().launch_digest());
//! # Ok(()) }
//! ```
#![forbid(unsafe_code)]

mod endpoint;
mod http_adapters;
mod peer;
mod policy;
mod refusal;
mod stream;

pub use endpoint::{Endpoint, Error, Judge, Target};
pub use http_adapters::Connector;
pub use peer::Peer;
pub use policy::{Issuer, MixedEvidenceKinds, Policy, Revocation};
pub use refusal::Refusal;
pub use sealroom_appraisal::{Policy as EvidencePolicy, Roots};
pub use sealroom_credentials::PeerRule;
pub use sealroom_handshake::UnverifiedProof;
pub use sealroom_identity::{SandboxId, SpiffeId, TrustBundle};
pub use sealroom_prover::{Identity, Reporter, SignedReport, Tsm};
pub use stream::Stream;
