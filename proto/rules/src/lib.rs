//! What a workload may reach and run. The attester, the verifier and the audit checker all decide
//! with this code, and it does no input or output. `docs/network.md` describes the format.
#![forbid(unsafe_code)]

mod action;
mod certificates;
mod commands;
mod cookies;
mod destination;
mod egress;
mod label;
mod lints;
mod manifest;
mod mcp;
mod messages;
mod packages;
mod path;
mod restrictions;
mod rules;
mod secrets;
mod subject;
mod url;

pub use action::Action;
pub use certificates::{Certificate, TiedCa};
pub use commands::{CALLS, CommandRule, CommandRuling, Commands};
pub use cookies::Cookies;
pub use destination::{Destination, Host, HostPattern, Protocol};
pub use egress::{Egress, EgressRule, Only, Ruling, TokenExchange, WEBSOCKET};
pub use label::{Label, Labels};
pub use manifest::Manifest;
pub use mcp::McpServer;
pub use packages::{Mirror, Registry};
pub use path::{PathPattern, RequestPath};
pub use rules::{MAX_BYTES, PeerClearance, Rules};
pub use secrets::{Brokering, SecretTerms, check_locked_variable, variable_value};
pub use subject::{Details, Subject};
pub use url::Url;

/// Text that is no valid rule, or a thing that the rules refuse. It says why, and never quotes a
/// path or an argument of a workload's, so it may be recorded.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

fn expected(what: impl std::fmt::Display, found: &str) -> Error {
    Error(format!("expected {what}, found {:?}", found.chars().take(260).collect::<String>()))
}

fn require(holds: bool, otherwise: impl std::fmt::Display) -> Result<(), Error> {
    holds.then_some(()).ok_or_else(|| Error(otherwise.to_string()))
}
