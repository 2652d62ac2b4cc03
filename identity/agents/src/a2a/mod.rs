//! Signed agent cards of the A2A (Agent2Agent) protocol 1.0. Sealroom's attestation extension adds
//! the sandbox's identity and launch digest to a card.

mod shape;

use http::Uri;
pub use sealroom_credentials::card_signature::EXTENSION;
use sealroom_credentials::card_signature::{self, CardSignature};
use sealroom_credentials::vc::Subject;
use sealroom_credentials::{Cause, Holder, HolderError, MAX_BYTES, Multikey, Refusal, json};
use serde::Deserialize;
use serde_json::{Map, Value, json};

/// Where an agent serves its card.
pub const CARD_PATH: &str = "/.well-known/agent-card.json";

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
        let first = CardSignature::deserialize(&signatures[0]).unwrap_or_default();
        first.verify(&content.into(), key).map(|()| Self { document })
    }

    /// Signs the card that an agent has `written`, as the sandbox `subject`.
    pub fn sign(written: &[u8], subject: &Subject, holder: &Holder) -> Result<Self, HolderError> {
        let unsigned = UnsignedCard::new(written, subject)?;
        let signatures = unsigned.payloads().into_iter().map(|it| holder.sign_card(&it, subject));
        Ok(unsigned.with_signatures(&signatures.collect::<Result<Vec<_>, _>>()?)?)
    }

    /// Checks that its attestation extension is there once, and has each of these `params`.
    pub fn require_attestation(&self, params: &Value) -> Result<(), Refusal> {
        card_signature::require_attestation(&self.document, params)
    }

    /// The card, with its signatures.
    pub fn as_json(&self) -> &Value {
        &self.document
    }
}

/// A card that is ready to be signed by the sandbox's DID key, which another process may hold.
#[derive(Debug)]
pub struct UnsignedCard(Value);

impl UnsignedCard {
    /// The card that an agent has `written`, with the attestation extension of the sandbox `subject`.
    pub fn new(written: &[u8], subject: &Subject) -> Result<Self, Refusal> {
        attested(&json::parse(written)?, subject).map(Self)
    }

    /// The JSON values to sign. There may be two, because the standard signs required members even
    /// when they are empty, while the a2a-sdk library drops every empty member.
    pub fn payloads(&self) -> Vec<Value> {
        let mut payloads = vec![self.0.clone(), without_empties(&self.0).unwrap_or_default()];
        payloads.dedup();
        payloads
    }

    /// With one signature for each payload.
    pub fn with_signatures(self, signatures: &[CardSignature]) -> Result<Card, Refusal> {
        let Self(mut document) = self;
        document["signatures"] = json!(signatures);
        if document.to_string().len() > MAX_BYTES {
            return Err(Cause::Size.refusal(format_args!("at most {MAX_BYTES} bytes"), "more"));
        }
        Ok(Card { document })
    }
}

/// Adds the attestation extension, and drops members that A2A 1.0 does not define.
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
        "params": card_signature::attestation(subject),
    }));
    card["capabilities"]["extensions"] = extensions.into();
    Ok(card)
}

/// Rewrites a URL or gRPC target that names the agent's own machine to use `host`, which peers can
/// reach.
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
