//! Compact JWS (RFC 7515). The reader chooses the key, and the key decides the algorithm.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sealroom_identity::KeyError;
use serde::Deserialize;
use serde_json::Value;

use crate::refusal::bounded;
use crate::{Cause, Refusal, json};

const HEADERS: [&str; 4] = ["alg", "kid", "typ", "cty"];

pub(crate) fn encode(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

pub(crate) fn decode(text: &str) -> Result<Vec<u8>, Refusal> {
    URL_SAFE_NO_PAD.decode(text).map_err(|error| Cause::Malformed.refusal("base64url", error))
}

pub(crate) fn sign(
    header: &Value,
    payload: &[u8],
    sign: impl FnOnce(&[u8]) -> Result<Vec<u8>, KeyError>,
) -> Result<String, KeyError> {
    let input = format!("{}.{}", encode(header.to_string()), encode(payload));
    Ok(format!("{input}.{}", encode(sign(input.as_bytes())?)))
}

#[derive(Deserialize)]
pub(crate) struct Header {
    pub(crate) alg: String,
    #[serde(default)]
    pub(crate) kid: String,
    pub(crate) typ: Option<String>,
}

/// A token whose signature nothing has checked.
pub(crate) struct Token {
    pub(crate) header: Header,
    pub(crate) payload: Value,
    pub(crate) signed_bytes: Vec<u8>,
    pub(crate) signature: Vec<u8>,
}

impl Token {
    pub(crate) fn parse(text: &str) -> Result<Self, Refusal> {
        bounded(text.as_bytes())?;
        let [header, payload, signature] = text.splitn(4, '.').collect::<Vec<_>>()[..] else {
            return Err(Cause::Malformed.refusal("a JWT of three parts", "something else"));
        };
        let signed_bytes = format!("{header}.{payload}").into_bytes();
        let members = json::parse(&decode(header)?)?;
        let mut names = members.as_object().into_iter().flat_map(|object| object.keys());
        if let Some(name) = names.find(|name| !HEADERS.contains(&name.as_str())) {
            let expected = "only alg, kid, typ and cty, since a token never brings its own key";
            return Err(Cause::Header.refusal(expected, name));
        }
        if !members.is_object() {
            return Err(Cause::Malformed.refusal("a JWT header", members));
        }
        let header: Header = json::typed(&members, "a JWT header")?;
        if header.alg.eq_ignore_ascii_case("none") {
            return Err(Cause::Algorithm.refusal("a signed token", "alg: none"));
        }
        let payload = json::parse(&decode(payload)?)?;
        Ok(Self { header, payload, signed_bytes, signature: decode(signature)? })
    }
}

/// Checks that `aud`, which is one text or a list, holds `audience`.
pub(crate) fn require_audience(aud: &Value, audience: &str) -> Result<(), Refusal> {
    let listed = aud.as_array().map_or(std::slice::from_ref(aud), Vec::as_slice);
    if audience.is_empty() || !listed.iter().any(|entry| entry == audience) {
        return Err(Cause::Audience.refusal(format_args!("{audience:?}"), aud));
    }
    Ok(())
}
