//! How a secret may be used.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Destination, Egress, Error, Label, Labels, Protocol, expected, require};

const MAX_DESTINATIONS: usize = 32;
const MAX_USER_BYTES: usize = 256;
/// These frame or route a request.
const RESERVED_HEADERS: [&str; 9] = [
    "connection",
    "content-length",
    "expect",
    "host",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// The terms of use of one version of a secret. The default is readable, with no label.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SecretTerms {
    /// If set, the workload gets only a surrogate.
    pub brokering: Option<Brokering>,
    /// A sandbox that is given the secret gains these data-classification labels, which restrict where it may connect.
    pub labels: Labels,
}

/// Where the guest's proxy swaps the real value in.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Brokering {
    /// Only for these destinations.
    pub destinations: BTreeSet<Destination>,
    /// Only in this header.
    pub header: String,
    /// In `Basic`, only as this user's password. If the workload chose the name, it could pad the
    /// value until a server echoes only a part of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

impl Brokering {
    /// The default header is `Authorization`.
    pub fn new(destinations: impl IntoIterator<Item = Destination>, header: Option<&str>) -> Self {
        Self {
            destinations: destinations.into_iter().collect(),
            header: header.unwrap_or("authorization").to_ascii_lowercase(),
            user: None,
        }
    }
}

impl SecretTerms {
    /// Whether the real value may go to `destination` in a request.
    pub fn brokers_for(&self, destination: &Destination) -> bool {
        self.brokering.as_ref().is_some_and(|it| it.destinations.contains(destination))
    }

    /// Fails if the terms exceed a limit, or `egress` would show a brokered value to the host.
    pub fn check(&self, egress: &Egress) -> Result<(), Error> {
        require(
            self.labels.len() <= Label::MAX_COUNT,
            format_args!("a secret has at most {} labels", Label::MAX_COUNT),
        )?;
        let Some(Brokering { destinations, header, user }) = &self.brokering else { return Ok(()) };
        require(
            (1..=MAX_DESTINATIONS).contains(&destinations.len()),
            format_args!("a secret is brokered for 1 to {MAX_DESTINATIONS} destinations"),
        )?;
        let is_name = (1..=64).contains(&header.len())
            && header.bytes().all(|byte| {
                byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_".contains(&byte)
            });
        if !is_name || RESERVED_HEADERS.contains(&header.as_str()) {
            return Err(expected("the name of a header that carries a credential", header));
        }
        if let Some(user) = user
            && (user.len() > MAX_USER_BYTES
                || user.contains(|it: char| it == ':' || it.is_control()))
        {
            return Err(expected("a user name of at most 256 bytes, with no colon", user));
        }
        destinations.iter().try_for_each(|destination| match egress.protocol(destination) {
            None | Some(Protocol::Https) => Ok(()),
            Some(protocol) => Err(Error(format!("a secret cannot be brokered for {destination}: its rule is {protocol}, which the host may read"))),
        })
    }
}
