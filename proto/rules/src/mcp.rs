//! The MCP servers that a workload's Python can import.

use std::collections::BTreeMap;

use sealroom_identity::SecretName;
use serde::{Deserialize, Serialize};

use crate::{Error, Url, expected, require};

const MAX_SERVERS: usize = 64;
/// No module can be imported under these.
const PYTHON_KEYWORDS: &str = "and as assert async await break class continue def del elif else except finally for from global if import in is lambda nonlocal not or pass raise return try while with yield";

/// One `[mcp.NAME]` table. It grants nothing: the server needs an egress rule like any other.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct McpServer {
    /// Its endpoint for Streamable HTTP.
    pub url: Url,
    /// What each request carries, or if it is brokered, its surrogate.
    pub secret: Option<SecretName>,
    /// The header that is set to the bare secret. The default is `Authorization: Bearer`.
    pub header: Option<String>,
}

/// Each name becomes a file's name in the guest.
pub(crate) fn check(servers: &BTreeMap<String, McpServer>) -> Result<(), Error> {
    require(
        servers.len() <= MAX_SERVERS,
        format_args!("rules list at most {MAX_SERVERS} MCP servers"),
    )?;
    servers.iter().try_for_each(|(name, server)| {
        let is_module = name.len() <= 63
            && name.starts_with(|first: char| first.is_ascii_lowercase())
            && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
            && PYTHON_KEYWORDS.split(' ').all(|keyword| keyword != name);
        if !is_module {
            return Err(expected("a Python module's name of a to z, 0 to 9 and _", name));
        }
        require(
            server.header.is_none() || server.secret.is_some(),
            format_args!("[mcp.{name}] has a header and no secret"),
        )
    })
}
