//! Hosts and ports, each in one spelling.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use sealroom_util::serde_as_text;
use serde::{Deserialize, Serialize};

use crate::{Error, expected};

/// The protocol used with a destination. If its rules differ, the first in this order holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Protocol {
    /// HTTP in TLS that the guest's proxy verifies.
    #[default]
    Https,
    /// Plain HTTP, which the host may read.
    Http,
    /// Bytes that the guest's proxy does not look at, and the host may read.
    Tcp,
}

impl Protocol {
    /// The port that a URL may leave out.
    pub(crate) fn default_port(self) -> Option<u16> {
        match self {
            Self::Https => Some(443),
            Self::Http => Some(80),
            Self::Tcp => None,
        }
    }

    /// Takes the scheme off `text`. Without one it is `https`.
    pub(crate) fn split(text: &str) -> Result<(Self, &str), Error> {
        let Some((scheme, rest)) = text.split_once("://") else { return Ok((Self::Https, text)) };
        let known = [Self::Https, Self::Http, Self::Tcp]
            .into_iter()
            .find(|it| scheme.eq_ignore_ascii_case(&it.to_string()));
        Ok((known.ok_or_else(|| expected("https, http or tcp", scheme))?, rest))
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Https => "https",
            Self::Http => "http",
            Self::Tcp => "tcp",
        })
    }
}

/// A DNS name in lower case, or an IP address.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Host(String);

impl Host {
    /// The name and the usual addresses of a loopback.
    pub const LOCAL: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

    /// An IPv6 address has no brackets here.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// `None` for a name.
    pub fn address(&self) -> Option<IpAddr> {
        self.0.parse().ok()
    }

    /// Whether it is the name or the usual address of a loopback.
    pub fn is_local(&self) -> bool {
        Self::LOCAL.contains(&self.as_str())
    }
}

impl From<IpAddr> for Host {
    fn from(address: IpAddr) -> Self {
        Self(address.to_canonical().to_string())
    }
}

impl FromStr for Host {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        if let Ok(address) = bare
            .parse::<Ipv6Addr>()
            .map(IpAddr::V6)
            .or_else(|_| text.parse::<Ipv4Addr>().map(IpAddr::V4))
        {
            return Ok(address.into());
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        // Resolvers read `127.1` and `0x7f000001` as addresses.
        let last = name.rsplit('.').next().unwrap_or_default();
        let is_number = last.starts_with("0x") || last.bytes().all(|byte| byte.is_ascii_digit());
        if name.len() > 253 || is_number || !name.split('.').all(is_label) {
            return Err(expected("a host's name in ASCII, or an IP address", text));
        }
        Ok(Self(name))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.contains(':') { write!(f, "[{}]", self.0) } else { f.write_str(&self.0) }
    }
}

/// A host, or with `*.` every name below it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostPattern {
    host: Host,
    is_wildcard: bool,
}

impl HostPattern {
    /// `None` for a wildcard.
    pub fn exact(&self) -> Option<&Host> {
        (!self.is_wildcard).then_some(&self.host)
    }

    /// Whether the pattern matches `host`.
    pub fn matches(&self, host: &Host) -> bool {
        keys(host).any(|key| key == self.key())
    }

    pub(crate) fn key(&self) -> String {
        format!("{}{}", if self.is_wildcard { "." } else { "" }, self.host.0)
    }
}

/// The keys of the patterns that match `host`: itself, and each ending of whole labels with its dot.
pub(crate) fn keys(host: &Host) -> impl Iterator<Item = &str> {
    std::iter::once(host.as_str()).chain(host.0.match_indices('.').map(|(dot, _)| &host.0[dot..]))
}

impl FromStr for HostPattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let below = text.strip_prefix("*.");
        let host: Host = below.unwrap_or(text).parse()?;
        if below.is_some() && host.address().is_some() {
            return Err(expected("a name after '*.'", text));
        }
        Ok(Self { host, is_wildcard: below.is_some() })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.is_wildcard { "*." } else { "" }, self.host)
    }
}

/// One port of one host.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Destination {
    /// The host.
    pub host: Host,
    /// Never 0.
    pub port: u16,
}

/// Reads `HOST[:PORT]`.
pub(crate) fn host_and_port<H: FromStr<Err = Error>>(
    text: &str,
    protocol: Protocol,
) -> Result<(H, u16), Error> {
    let (host, port) = match text
        .rsplit_once(':')
        .filter(|(host, _)| host.ends_with(']') || !host.contains(':'))
    {
        Some((host, port)) => {
            (host, port.parse().ok().filter(|number| *number > 0 && !port.starts_with('+')))
        }
        None => (text, protocol.default_port()),
    };
    Ok((
        host.parse()?,
        port.ok_or_else(|| expected("HOST:PORT, with a port from 1 to 65535", text))?,
    ))
}

impl Destination {
    /// Reads `HOST[:PORT]`, as it stands in a URL of `protocol`.
    pub fn parse(text: &str, protocol: Protocol) -> Result<Self, Error> {
        host_and_port(text, protocol).map(|(host, port)| Self { host, port })
    }

    /// The reverse of [`Self::parse`].
    pub fn authority(&self, protocol: Protocol) -> String {
        if protocol.default_port() == Some(self.port) {
            self.host.to_string()
        } else {
            self.to_string()
        }
    }
}

impl FromStr for Destination {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text, Protocol::Https)
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

serde_as_text!(HostPattern);
serde_as_text!(Destination);
