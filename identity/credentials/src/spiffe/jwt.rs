//! Checking a JWT SVID.

use std::collections::BTreeMap;

use sealroom_identity::TrustDomain;
use sealroom_util::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::Bundle;
use crate::jws::{Token, require_audience};
use crate::{Cause, Refusal, json, jwk};

const MAX_ID_BYTES: usize = 2048;

/// A token that passed every check. Only [`JwtSvid::verify`] makes one.
#[derive(Debug, Clone)]
pub struct JwtSvid {
    subject: String,
    claims: Value,
}

#[derive(Deserialize)]
struct Claims {
    sub: String,
    exp: f64,
    nbf: Option<f64>,
}

impl JwtSvid {
    /// Checks `token` with the bundle of the domain that its subject names, and no other.
    pub fn verify(
        token: &str,
        bundles: &BTreeMap<TrustDomain, Bundle>,
        audience: &str,
        at: Timestamp,
    ) -> Result<Self, Refusal> {
        let token = Token::parse(token)?;
        if let Some(kind) = token.header.typ.as_deref().filter(|it| !["JWT", "JOSE"].contains(it)) {
            return Err(Cause::Type.refusal("JWT or JOSE", kind));
        }
        let Claims { sub, exp, nbf } = json::typed(&token.payload, "the claims of a JWT SVID")?;
        let domain =
            domain_of(&sub).ok_or_else(|| Cause::Malformed.refusal("a SPIFFE ID", &sub))?;
        let bundle = bundles
            .get(&domain)
            .ok_or_else(|| Cause::Issuer.refusal("our trust domain or a federated one", &domain))?;
        let kid = token.header.kid.as_str();
        let key = bundle.jwt().find(|key| key["kid"] == kid).ok_or_else(|| {
            Cause::Key.refusal(format_args!("a key of {domain}"), format_args!("{kid:?}"))
        })?;
        jwk::verify(key, &token)?;
        require_audience(&token.payload["aud"], audience)?;
        let from = nbf.unwrap_or(0.0);
        let now = at.unix() as f64;
        if !(from..exp).contains(&now) {
            let expected = format_args!("a time from {from} until {exp}, in seconds since 1970");
            return Err(Cause::Validity.refusal(expected, now));
        }
        Ok(Self { subject: sub, claims: token.payload })
    }

    /// The SPIFFE ID.
    pub fn subject(&self) -> &str {
        &self.subject
    }

    /// All its claims.
    pub fn claims(&self) -> &Value {
        &self.claims
    }
}

/// Other issuers' IDs have paths of any shape.
fn domain_of(id: &str) -> Option<TrustDomain> {
    let mut parts = id.strip_prefix("spiffe://").filter(|_| id.len() <= MAX_ID_BYTES)?.split('/');
    let domain = parts.next()?.parse().ok()?;
    let plain = |segment: &str| {
        !matches!(segment, "" | "." | "..")
            && segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    };
    parts.all(plain).then_some(domain)
}
