//! Signed A2A 1.0 agent cards, with the attestation extension.

mod shape;

use http::Uri;
use serde_json::{Map, Value, json};

use crate::ed25519::Ed25519Key;
use crate::json::canonical;
use crate::refusal::{bounded, signed};
use crate::vc::Subject;
use crate::{Cause, HolderError, Multikey, Refusal, json, jws};

/// Where an agent serves its card.
pub const CARD_PATH: &str = "/.well-known/agent-card.json";
/// The URI of the attestation extension.
pub const EXTENSION: &str = "urn:sealroom:a2a:attestation:v1";

/// A card that its agent's DID key signed.
#[derive(Debug, Clone, PartialEq)]
pub struct Card {
    document: Value,
}

impl Card {
    /// Reads a card whose first signature is by `key`.
    pub fn verify(bytes: &[u8], key: &Multikey) -> Result<Self, Refusal> {
        let document = json::parse(bytes)?;
        let mut content = document.as_object().cloned().unwrap_or_default();
        let signatures = content.shift_remove("signatures").unwrap_or_default();
        let (first, payload) = (&signatures[0], canonical(&content.into()));
        let protected = protected(key);
        if first["protected"] != protected {
            return Err(
                Cause::Key.refusal(format_args!("a card signed by {}", key.did()), "another")
            );
        }
        let signature = jws::decode(first["signature"].as_str().unwrap_or_default())?;
        signed(key.signed(signing_input(&protected, &payload).as_bytes(), &signature))?;
        Ok(Self { document })
    }

    /// Checks that its attestation extension is there once, and has each of these `params`.
    pub fn require_attestation(&self, params: &Value) -> Result<(), Refusal> {
        let extensions =
            self.document["capabilities"]["extensions"].as_array().into_iter().flatten();
        let [ours] = extensions.filter(|it| it["uri"] == EXTENSION).collect::<Vec<_>>()[..] else {
            return Err(Cause::Holder.refusal("one attestation extension", "none or several"));
        };
        let mut expected = params.as_object().into_iter().flatten();
        expected
            .try_for_each(|(name, value)| Cause::Holder.unless_equal(value, &ours["params"][name]))
    }

    /// The card, with its signatures.
    pub fn as_json(&self) -> &Value {
        &self.document
    }

    pub(crate) fn sign(
        written: &[u8],
        subject: &Subject,
        key: &Ed25519Key,
    ) -> Result<Self, HolderError> {
        let mut document = attested(&json::parse(written)?, subject)?;
        let payload = canonical(&document);
        // The standard signs required members that are empty. a2a-sdk drops all that is empty.
        let mut payloads =
            vec![payload.clone(), canonical(&without_empties(&document).unwrap_or_default())];
        payloads.dedup();
        let (protected, mut signatures) = (protected(&key.public()), Vec::new());
        for payload in payloads {
            let signature = jws::encode(key.sign(signing_input(&protected, &payload).as_bytes())?);
            signatures.push(json!({ "protected": protected, "signature": signature }));
        }
        document["signatures"] = signatures.into();
        bounded(document.to_string().as_bytes())?;
        Ok(Self { document })
    }
}

fn protected(key: &Multikey) -> String {
    jws::encode(json!({ "alg": "EdDSA", "kid": key.did_url(), "typ": "JOSE" }).to_string())
}

fn signing_input(protected: &str, payload: &[u8]) -> String {
    format!("{protected}.{}", jws::encode(payload))
}

/// Only a card's own members are kept, so that its signature cannot serve as a JWT's.
fn attested(written: &Value, subject: &Subject) -> Result<Value, Refusal> {
    let mut card = shape::CARD.keep("a card", written)?;
    if card.get("name").is_none()
        || (written["url"].is_string() && card.get("supportedInterfaces").is_none())
    {
        return Err(Cause::Malformed
            .refusal("an A2A 1.0 card, with a name and supportedInterfaces", "another"));
    }
    let host = subject.spiffe_id.sandbox.host_name();
    for interface in
        card.get_mut("supportedInterfaces").and_then(Value::as_array_mut).into_iter().flatten()
    {
        if let Some(url) = interface["url"].as_str().and_then(|url| relocated(url, &host)) {
            interface["url"] = url.into();
        }
    }
    let mut extensions = card["capabilities"]["extensions"].as_array().cloned().unwrap_or_default();
    extensions.retain(|extension| extension["uri"] != EXTENSION);
    extensions.push(json!({
        "uri": EXTENSION,
        "description": "This agent runs in a Sealroom sandbox, whose attester signed this card.",
        "params": {
            "spiffeId": subject.spiffe_id,
            "did": subject.id,
            "didWba": subject.did_wba,
            "launchDigest": subject.launch_digest,
            "simulated": subject.simulated,
        },
    }));
    card["capabilities"]["extensions"] = extensions.into();
    Ok(card)
}

/// A URL, or a gRPC target, that names the agent's own machine, as peers must write it.
fn relocated(url: &str, host: &str) -> Option<String> {
    let uri: Uri = url.parse().ok()?;
    let local = uri.host().filter(|it| {
        ["localhost", "127.0.0.1", "0.0.0.0", "[::1]", "[::]", "sandbox"].contains(it)
    })?;
    Some(url.replacen(local, host, 1))
}

fn without_empties(value: &Value) -> Option<Value> {
    let kept = match value {
        Value::Array(items) => items.iter().filter_map(without_empties).collect(),
        Value::Object(members) => {
            let kept =
                members.iter().filter_map(|(name, it)| Some((name.clone(), without_empties(it)?)));
            kept.collect::<Map<_, _>>().into()
        }
        scalar => scalar.clone(),
    };
    (![json!(null), json!(""), json!([]), json!({})].contains(&kept)).then_some(kept)
}
