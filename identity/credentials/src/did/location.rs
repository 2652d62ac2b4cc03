//! Where DIDs live on the web.
//!
//! `did:wba` is the variant of `did:web` that ANP (Agent Network Protocol) defines.

use std::fmt;
use std::num::NonZeroU16;
use std::str::FromStr;

use sealroom_identity::SandboxId;
use sealroom_util::serde_as_text;

use crate::{Cause, Multikey, Refusal};

const HTTPS_PORT: u16 = 443;
const MAX_DID_BYTES: usize = 2048;

/// `NAME[:PORT]`, at which a verifier's public documents are found. DIDs allow no IP address.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WebHost {
    name: String,
    port: u16,
}

impl WebHost {
    /// The DNS name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// `https://NAME[:PORT]`, which is also the issuer of JWT SVIDs.
    pub fn origin(&self) -> String {
        format!("https://{self}")
    }

    /// The issuer of credentials.
    pub(crate) fn issuer_did(&self) -> String {
        format!("did:web:{}", self.in_did())
    }

    /// The `did:wba` of a sandbox. Its last segment pins the key.
    pub(crate) fn sandbox_did(&self, id: SandboxId, key: &Multikey) -> String {
        sandbox_did(&self.in_did(), id, key)
    }

    fn in_did(&self) -> String {
        self.to_string().replace(':', "%3A")
    }
}

/// `host` is spelt as in a DID.
pub(crate) fn sandbox_did(host: &str, id: SandboxId, key: &Multikey) -> String {
    format!("did:wba:{host}:sandbox:{id}:e1_{}", key.thumbprint())
}

impl fmt::Display for WebHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            HTTPS_PORT => f.write_str(&self.name),
            port => write!(f, "{}:{port}", self.name),
        }
    }
}

impl FromStr for WebHost {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let wrong = || Cause::Malformed.refusal("a DNS name, with or without a port", text);
        let (name, port) = match text.split_once(':') {
            Some((name, port)) => (name, port.parse::<NonZeroU16>().map_err(|_| wrong())?.get()),
            None => (text, HTTPS_PORT),
        };
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        // Resolvers read a name that ends in a number, such as 0x7f.1, as an address.
        let last = name.rsplit('.').next().unwrap_or_default();
        if name.len() > 253
            || !name.split('.').all(is_label)
            || !last.starts_with(char::is_alphabetic)
        {
            return Err(wrong());
        }
        Ok(Self { name: name.to_ascii_lowercase(), port })
    }
}

serde_as_text!(WebHost);

/// The address of the document of a `did:web` or `did:wba`.
pub fn url_of(did: &str) -> Result<String, Refusal> {
    let wrong = || Cause::Malformed.refusal("a did:key, did:web or did:wba", did);
    let rest = did.strip_prefix("did:web:").or(did.strip_prefix("did:wba:"));
    let mut parts = rest.filter(|_| did.len() <= MAX_DID_BYTES).ok_or_else(wrong)?.split(':');
    let host = parts.next().unwrap_or_default().to_ascii_lowercase().replace("%3a", ":");
    let host: WebHost = host.parse()?;
    let path: Vec<_> = parts.collect();
    let plain = |segment: &&str| {
        !matches!(*segment, "" | "." | "..")
            && segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    };
    if !path.iter().all(plain) {
        return Err(wrong());
    }
    let folder = if path.is_empty() { ".well-known".to_owned() } else { path.join("/") };
    Ok(format!("{}/{folder}/did.json", host.origin()))
}
