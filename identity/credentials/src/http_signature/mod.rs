//! HTTP message signatures (RFC 9421), in the profile of ANP (Agent Network Protocol). The signer
//! is named by its `did:wba`, ANP's kind of DID.

mod checker;

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Uri;
use sealroom_identity::KeyError;
use sealroom_util::{Sha256Digest, Timestamp};
use serde::{Deserialize, Serialize};

pub use self::checker::Checker;
use crate::ed25519::Ed25519Key;
use crate::{Cause, HolderError, Refusal};

const LIFETIME: Duration = Duration::from_secs(300);
const MAX_URL_BYTES: usize = 8 << 10;
const MAX_NONCE_BYTES: usize = 256;

/// What a signature covers.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HttpRequest {
    /// The method, in capitals.
    pub method: String,
    /// The whole URL.
    pub url: String,
    /// The SHA-256 of the body, if there is one.
    pub body_sha256: Option<Sha256Digest>,
    /// The server's nonce, if it gave one.
    pub nonce: Option<String>,
}

/// The headers to add to a request.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SignatureHeaders {
    /// `Signature-Input`.
    #[serde(rename = "Signature-Input")]
    pub input: String,
    /// `Signature`.
    #[serde(rename = "Signature")]
    pub signature: String,
    /// `Content-Digest`, if there is a body.
    #[serde(rename = "Content-Digest", skip_serializing_if = "Option::is_none")]
    pub content_digest: Option<String>,
}

impl HttpRequest {
    /// No value can hold a line break, so none can add a component of its own.
    fn components(&self) -> Result<Vec<(&'static str, String)>, Refusal> {
        let Self { method, url, .. } = self;
        if !(1..=32).contains(&method.len()) || !method.bytes().all(|it| it.is_ascii_uppercase()) {
            return Err(Cause::Malformed.refusal("an HTTP method in capitals", method));
        }
        let is_plain = url.len() <= MAX_URL_BYTES
            && url.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#');
        let authority = url
            .parse::<Uri>()
            .ok()
            .filter(|uri| is_plain && matches!(uri.scheme_str(), Some("http" | "https")))
            .and_then(|uri| {
                let default_port = if uri.scheme_str() == Some("http") { ":80" } else { ":443" };
                let authority = uri.authority()?.as_str();
                Some(authority.strip_suffix(default_port).unwrap_or(authority).to_ascii_lowercase())
            })
            .filter(|authority| !authority.contains('@'))
            .ok_or_else(|| Cause::Malformed.refusal("an HTTP URL with no user or fragment", url))?;
        let mut components = vec![
            ("@method", method.clone()),
            ("@target-uri", url.clone()),
            ("@authority", authority),
        ];
        components.extend(self.content_digest().map(|digest| ("content-digest", digest)));
        Ok(components)
    }

    fn content_digest(&self) -> Option<String> {
        self.body_sha256.map(|digest| format!("sha-256=:{}:", STANDARD.encode(digest.as_bytes())))
    }

    fn nonce(&self) -> Result<String, HolderError> {
        let Some(nonce) = &self.nonce else {
            let mut random = [0; 16];
            aws_lc_rs::rand::fill(&mut random).map_err(|_| KeyError::Library)?;
            return Ok(hex::encode(random));
        };
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"+/=._-".contains(&byte);
        if !(1..=MAX_NONCE_BYTES).contains(&nonce.len()) || !nonce.bytes().all(plain) {
            return Err(Cause::Malformed.refusal("a nonce in hex or base64", nonce).into());
        }
        Ok(nonce.clone())
    }
}

fn base(components: &[(&str, String)], parameters: &str) -> Vec<u8> {
    let lines: String =
        components.iter().map(|(name, value)| format!("\"{name}\": {value}\n")).collect();
    format!("{lines}\"@signature-params\": {parameters}").into_bytes()
}

/// ANP's verifier rebuilds the parameters in this order, and knows no others.
fn parameters(
    components: &[(&str, String)],
    did_wba: &str,
    created: Timestamp,
    nonce: &str,
) -> String {
    let names: Vec<_> = components.iter().map(|(name, _)| format!("\"{name}\"")).collect();
    format!(
        "({});created={};expires={};nonce=\"{nonce}\";keyid=\"{did_wba}#key-1\"",
        names.join(" "),
        created.unix(),
        created.plus(LIFETIME).unix(),
    )
}

pub(crate) fn sign(
    key: &Ed25519Key,
    did_wba: &str,
    request: &HttpRequest,
    now: Timestamp,
) -> Result<SignatureHeaders, HolderError> {
    let components = request.components()?;
    let parameters = parameters(&components, did_wba, now, &request.nonce()?);
    Ok(SignatureHeaders {
        signature: format!(
            "sig1=:{}:",
            STANDARD.encode(key.sign(&base(&components, &parameters))?)
        ),
        input: format!("sig1={parameters}"),
        content_digest: request.content_digest(),
    })
}
