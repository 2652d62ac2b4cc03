//! The address of a webhook, a token service or an MCP server.

use std::fmt;
use std::str::FromStr;

use sealroom_util::serde_as_text;

use crate::{Destination, Error, Protocol, expected};

/// An `https` URL.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Url {
    /// Its server.
    pub destination: Destination,
    /// With its query.
    pub path: String,
}

impl FromStr for Url {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (Protocol::Https, rest) = Protocol::split(text)? else {
            return Err(expected("an https URL", text));
        };
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        if !path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#') {
            return Err(expected("an https URL in ASCII", text));
        }
        Ok(Self { destination: authority.parse()?, path: format!("/{path}") })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "https://{}{}", self.destination.authority(Protocol::Https), self.path)
    }
}

serde_as_text!(Url);
