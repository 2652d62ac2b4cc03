//! The keys of one trust domain, as its bundle endpoint serves them.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sealroom_identity::is_certificate;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::refusal::bounded;
use crate::{Cause, IssuerKeys, Refusal, json, jwk};

const X509: &str = "x509-svid";
const JWT: &str = "jwt-svid";
const REFRESH_HINT_SECONDS: u64 = 300;

/// A JWK set with SPIFFE's members. It never holds the keys of two domains.
#[derive(Debug, Clone, PartialEq)]
pub struct Bundle {
    document: Document,
    x509_roots: Vec<Vec<u8>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Document {
    keys: Vec<Value>,
    #[serde(default)]
    spiffe_sequence: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    spiffe_refresh_hint: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sealroom_simulated: Option<bool>,
}

impl Bundle {
    /// The bundle of a domain that publishes these `generations` of its rotated keys.
    pub fn of(generations: &[&IssuerKeys], sequence: u64, simulated: bool) -> Self {
        let keys = generations.iter().flat_map(|keys| {
            let mut x509 = jwk::of(&keys.svid_ca_key);
            let mut jwt = jwk::of(keys.svid_jwt.key.public());
            x509["use"] = X509.into();
            x509["x5c"] = json!([STANDARD.encode(&keys.svid_root)]);
            jwt["use"] = JWT.into();
            jwt["kid"] = keys.svid_jwt.id.as_str().into();
            [x509, jwt]
        });
        Self {
            document: Document {
                keys: keys.collect(),
                spiffe_sequence: sequence,
                spiffe_refresh_hint: Some(REFRESH_HINT_SECONDS),
                sealroom_simulated: Some(simulated),
            },
            x509_roots: generations.iter().map(|keys| keys.svid_root.clone()).collect(),
        }
    }

    /// Reads any issuer's bundle. Keys of an unknown use are ignored, as the standard asks.
    /// A broken key is refused, since stock clients would drop every bundle that came with it.
    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        let mut document: Document = json::typed(&json::parse(bytes)?, "a SPIFFE bundle")?;
        document.keys.retain(|key| key["use"] == X509 || key["use"] == JWT);
        let mut x509_roots = Vec::new();
        for key in &document.keys {
            if key["use"] == X509 {
                let [root]: [String; 1] = json::typed(&key["x5c"], "one certificate in x5c")?;
                let root = STANDARD.decode(root).ok().filter(|der| is_certificate(der));
                x509_roots.push(root.ok_or_else(|| {
                    Cause::Malformed.refusal("a certificate in x5c", "other bytes")
                })?);
            } else if key["kid"].as_str().is_none_or(str::is_empty) {
                return Err(Cause::Malformed.refusal("a kid on each JWT key", &key["kid"]));
            } else {
                jwk::require_usable(key)?;
            }
        }
        // What is read once must be readable again from our own copy, which may be longer.
        bounded(json!(document).to_string().as_bytes())?;
        Ok(Self { document, x509_roots })
    }

    /// The document of a bundle endpoint.
    pub fn to_json(&self) -> String {
        json!(self.document).to_string()
    }

    /// The JWT keys alone, as the Workload API gives them.
    pub fn jwt_keys(&self) -> Value {
        json!({ "keys": self.jwt().collect::<Vec<_>>() })
    }

    /// Our own JWT keys as OpenID Connect wants them.
    pub fn oidc_keys(&self) -> Value {
        let keys = self.jwt().cloned().map(|mut key| {
            key["use"] = "sig".into();
            key["alg"] = "ES384".into();
            key
        });
        json!({ "keys": keys.collect::<Vec<_>>() })
    }

    pub(super) fn jwt(&self) -> impl Iterator<Item = &Value> {
        self.document.keys.iter().filter(|key| key["use"] == JWT)
    }

    /// The roots of X.509 SVIDs, in DER.
    pub fn x509_roots(&self) -> &[Vec<u8>] {
        &self.x509_roots
    }

    /// A number that rises with each change.
    pub fn sequence(&self) -> u64 {
        self.document.spiffe_sequence
    }

    /// How often the issuer suggests fetching the bundle.
    pub fn refresh_hint(&self) -> Duration {
        Duration::from_secs(self.document.spiffe_refresh_hint.unwrap_or(REFRESH_HINT_SECONDS))
    }

    /// Whether its domain rests on simulated evidence. `None` if Sealroom does not run it.
    pub fn simulated(&self) -> Option<bool> {
        self.document.sealroom_simulated
    }
}
