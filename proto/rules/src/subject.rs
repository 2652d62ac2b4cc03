//! What a guest asks its verifier to decide on.

use std::collections::BTreeMap;

use sealroom_util::Sha256Digest;
use serde::{Deserialize, Serialize};

use crate::{Destination, Protocol};

/// A request, connection or command. An approval applies to any equal subject. A subject may
/// contain patient data, so it is never logged.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase", deny_unknown_fields)]
#[allow(missing_docs, reason = "the fields bear the names that a webhook sees")]
pub enum Subject {
    Request {
        protocol: Protocol,
        destination: Destination,
        method: String,
        /// With its query.
        path: String,
        /// Set if a person or a webhook decides.
        details: Option<Details>,
    },
    Tunnel {
        destination: Destination,
    },
    Command {
        arguments: Vec<String>,
        environment: BTreeMap<String, String>,
        directory: String,
        manifest: Option<String>,
    },
}

/// The rest of a request, with any surrogate still in it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Details {
    /// In order of name.
    pub headers: Vec<(String, String)>,
    /// The size of the whole body.
    pub body_bytes: u64,
    /// The SHA-256 of the whole body.
    pub body_sha256: Sha256Digest,
    /// The whole body if it is UTF-8, and otherwise empty.
    pub body: String,
    /// The whole body if it is not UTF-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body_base64: Option<String>,
}

impl Subject {
    /// The size limit as JSON. Three subjects fit in one gRPC message.
    pub const MAX_BYTES: usize = 1280 << 10;

    /// `None` for a command.
    pub fn destination(&self) -> Option<&Destination> {
        match self {
            Self::Request { destination, .. } | Self::Tunnel { destination } => Some(destination),
            Self::Command { .. } => None,
        }
    }

    /// The line of which the audit log stores a salted hash: `METHOD URL`, or a command's arguments as JSON.
    pub fn line(&self) -> String {
        match self {
            Self::Request { protocol, destination, method, path, .. } => {
                format!("{method} {protocol}://{destination}{path}")
            }
            Self::Tunnel { destination } => format!("tcp://{destination}"),
            Self::Command { arguments, .. } => {
                serde_json::Value::from(arguments.as_slice()).to_string()
            }
        }
    }

    /// The SHA-256 of `salt` and then `line`.
    pub fn commitment(salt: &[u8; 32], line: &str) -> Sha256Digest {
        Sha256Digest::of(&[salt, line.as_bytes()].concat())
    }
}
