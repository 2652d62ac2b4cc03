//! The signature of a sandbox's DID key on an agent card of the A2A (Agent2Agent) protocol, and
//! what such a card must say of its sandbox.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::ed25519::Ed25519Key;
use crate::json::canonical;
use crate::refusal::signed;
use crate::vc::Subject;
use crate::{Cause, HolderError, Multikey, Refusal, jws};

/// The URI of the attestation extension.
pub const EXTENSION: &str = "urn:sealroom:a2a:attestation:v1";

/// The members of an A2A 1.0 card. None is a claim of a JWT, so its signature cannot serve as a token's.
const MEMBERS: [&str; 13] = [
    "capabilities",
    "defaultInputModes",
    "defaultOutputModes",
    "description",
    "documentationUrl",
    "iconUrl",
    "name",
    "provider",
    "securityRequirements",
    "securitySchemes",
    "skills",
    "supportedInterfaces",
    "version",
];

/// A JWS with a detached payload, as a card lists it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct CardSignature {
    protected: String,
    signature: String,
}

impl CardSignature {
    pub(crate) fn new(
        card: &Value,
        subject: &Subject,
        key: &Ed25519Key,
    ) -> Result<Self, HolderError> {
        let mut members = card.as_object().into_iter().flat_map(|members| members.keys());
        if let Some(other) = members.find(|name| !MEMBERS.contains(&name.as_str())) {
            return Err(Cause::Type.refusal("only the members of an agent card", other).into());
        }
        require_attestation(card, &attestation(subject))?;
        let protected = protected(&key.public());
        let signature = jws::encode(key.sign(signing_input(&protected, card).as_bytes())?);
        Ok(Self { protected, signature })
    }

    /// Checks that `key` made it over `card`, which is without its signatures.
    pub fn verify(&self, card: &Value, key: &Multikey) -> Result<(), Refusal> {
        if self.protected != protected(key) {
            return Err(
                Cause::Key.refusal(format_args!("a card signed by {}", key.did()), "another")
            );
        }
        let signature = jws::decode(&self.signature)?;
        signed(key.signed(signing_input(&self.protected, card).as_bytes(), &signature))
    }
}

/// The `params` of the attestation extension of the sandbox `subject`.
pub fn attestation(subject: &Subject) -> Value {
    json!({
        "spiffeId": subject.spiffe_id,
        "did": subject.id,
        "didWba": subject.did_wba,
        "launchDigest": subject.launch_digest,
        "simulated": subject.simulated,
    })
}

/// Checks that `card` has the attestation extension once, with each of these `params`.
pub fn require_attestation(card: &Value, params: &Value) -> Result<(), Refusal> {
    let extensions = card["capabilities"]["extensions"].as_array().into_iter().flatten();
    let [ours] = extensions.filter(|it| it["uri"] == EXTENSION).collect::<Vec<_>>()[..] else {
        return Err(Cause::Holder.refusal("one attestation extension", "none or several"));
    };
    let mut expected = params.as_object().into_iter().flatten();
    expected.try_for_each(|(name, value)| Cause::Holder.unless_equal(value, &ours["params"][name]))
}

fn protected(key: &Multikey) -> String {
    jws::encode(json!({ "alg": "EdDSA", "kid": key.did_url(), "typ": "JOSE" }).to_string())
}

fn signing_input(protected: &str, card: &Value) -> String {
    format!("{protected}.{}", jws::encode(canonical(card)))
}
