//! The attested handshake: guest to verifier, client to guest and agent to agent.
//!
//! TLS 1.3 first proves that each side holds a key. Each side then proves whose key that is, with
//! certificates, evidence or both. Evidence is bound to this one TLS connection, so it is worthless
//! on any other. The connection is handed over only when both sides have accepted.
//!
//! ```text
//! initiator                 responder
//!     | <------- TLS -------> |
//!     | <------ nonces -----> |
//!     | <------ proof ------- |
//!     | - proof or refusal -> |
//!     | <-- accept, refusal - |
//! ```
#![forbid(unsafe_code)]

mod binding;
mod error;
mod exchange;
mod presented;
mod proof;
mod renewal;
// Public for the fuzzer.
#[doc(hidden)]
pub mod wire;

#[allow(unreachable_pub, reason = "it is generated")]
mod messages {
    include!(concat!(env!("OUT_DIR"), "/sealroom.handshake.rs"));
}

pub use binding::{Challenge, PeerChallenge};
pub use error::{HandshakeError, Rejection};
pub use exchange::{Connection, DEADLINE, Protocol, initiate, respond};
pub use messages::{Evidence, Proof};
pub use presented::{Attested, BoundEvidence, ProofError, UnverifiedProof};
pub use proof::Prover;
pub use renewal::{Awaited, Binding, Renewal};
