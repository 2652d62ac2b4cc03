//! The messages between the attester and its proxy.
//!
//! The attester is PID 1 and holds the keys. The proxy parses all traffic of the workload and of peers (other
//! sandboxes), so the attester assumes that it may have been taken over, as OpenSSH's monitor does of its child.
//!
//! ```text
//! attester -- Start, then each Command, in order, on the proxy's standard input --> proxy
//! attester <-- one Request and its reply on each connection to REQUEST_SOCKET ----- proxy
//! ```
#![forbid(unsafe_code)]

mod authority;
mod cancellable;
mod client;
mod connection;
mod identity;
mod messages;
mod policy;

use std::net::Ipv4Addr;

pub use self::authority::SandboxCa;
pub use self::cancellable::Cancellable;
pub use self::client::{AttesterClient, Relayed};
pub use self::connection::Connection;
pub use self::identity::IssuedIdentity;
pub use self::messages::{
    AgentReply, Bytes, CallError, Command, Consent, Listener, PeerAdmission, Presentation,
    PresentationForm, Question, Request, Secret, Start,
};
pub use self::policy::{Policy, Surrogate, new_surrogate};

/// The abstract name at which the attester takes requests. Only the proxy is in its network namespace.
pub const REQUEST_SOCKET: &str = "sealroom-attester";
/// The addresses that stand for DNS names. RFC 2544 keeps this range off the internet.
pub const NAME_RANGE: (Ipv4Addr, u8) = (Ipv4Addr::new(198, 18, 0, 0), 16);
/// The egress proxy, on any port.
pub const EGRESS_PROXY: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
/// The proxy for calls to peers, on any port.
pub const PEER_PROXY: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);
