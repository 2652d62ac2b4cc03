//! DID documents.
//!
//! `did:wba` is the web-based DID method of ANP (Agent Network Protocol). A last segment that
//! starts with `e1_` holds the thumbprint of an Ed25519 key.

use sealroom_identity::SpiffeId;
use serde_json::{Value, json};

use super::WebHost;
use crate::integrity::{ASSERTION, Proof};
use crate::{Cause, IssuerKeys, Multikey, Refusal, json, jwk};

const DID_CONTEXT: &str = "https://www.w3.org/ns/did/v1";
const MULTIKEY_CONTEXT: &str = "https://w3id.org/security/multikey/v1";
const JWK_CONTEXT: &str = "https://w3id.org/security/suites/jws-2020/v1";
const INTEGRITY_CONTEXT: &str = "https://w3id.org/security/data-integrity/v2";

/// The document of one DID. If the DID pins a key, the document was checked against it.
#[derive(Debug, Clone, PartialEq)]
pub struct Document(Value);

impl Document {
    /// The document that a `did:key` encodes.
    pub fn of_key(key: &Multikey) -> Self {
        let method = key.did_url();
        Self(json!({
            "@context": [DID_CONTEXT, MULTIKEY_CONTEXT],
            "id": key.did(),
            "verificationMethod": [multikey(&method, &key.did(), key)],
            "authentication": [method],
            "assertionMethod": [method],
        }))
    }

    /// Reads the document of `did`. If the DID pins a key, that key must have signed it.
    pub fn parse(bytes: &[u8], did: &str) -> Result<Self, Refusal> {
        let document = Self(json::parse(bytes)?);
        Cause::Holder.unless_equal(did, &document.0["id"])?;
        let last = did.strip_prefix("did:wba:").and_then(|rest| rest.rsplit_once(':'));
        match last.and_then(|(_, segment)| segment.split_at_checked(3)) {
            Some(("e1_", thumbprint)) => {
                let mut unsigned = document.0.clone();
                let proof = Proof::take(&mut unsigned)?;
                let method = proof.options["verificationMethod"].as_str().unwrap_or_default();
                let key = document.key(method, ASSERTION)?;
                Cause::Key.unless_equal(thumbprint, key.thumbprint().as_str())?;
                proof.verify(&unsigned, method, ASSERTION, &key)?;
            }
            Some(("k1_", _)) => {
                return Err(Cause::Algorithm.refusal("an Ed25519 did:wba", "a secp256k1 one"));
            }
            _ => {}
        }
        Ok(document)
    }

    fn key(&self, method: &str, relationship: &str) -> Result<Multikey, Refusal> {
        let list = |name: &str| self.0[name].as_array().into_iter().flatten();
        let named = |entry: &&Value| entry["id"] == method;
        let referred = list(relationship).any(|entry| entry == method);
        list(relationship)
            .find(named)
            .or_else(|| list("verificationMethod").find(named).filter(|_| referred))
            .and_then(|entry| entry["publicKeyMultibase"].as_str())
            .ok_or_else(|| {
                Cause::Key.refusal(format_args!("a key listed for {relationship}"), method)
            })?
            .parse()
    }

    /// The document as received.
    pub fn as_json(&self) -> &Value {
        &self.0
    }
}

fn multikey(method: &str, controller: &str, key: &Multikey) -> Value {
    json!({ "id": method, "type": "Multikey", "controller": controller, "publicKeyMultibase": key })
}

/// The document of the issuer's `did:web`, with each of the `generations` of its rotated keys.
pub fn issuer_document(host: &WebHost, generations: &[&IssuerKeys], simulated: bool) -> Value {
    let did = host.issuer_did();
    let methods = generations.iter().flat_map(|keys| {
        let key = keys.integrity.public();
        let jose = json!({
            "id": format!("{did}#{}", keys.credentials.id),
            "type": "JsonWebKey2020",
            "controller": did,
            "publicKeyJwk": jwk::of(keys.credentials.key.public()),
        });
        [jose, multikey(&format!("{did}#{key}"), &did, &key)]
    });
    let methods: Vec<_> = methods.collect();
    json!({
        "@context": [DID_CONTEXT, JWK_CONTEXT, MULTIKEY_CONTEXT],
        "id": did,
        "simulated": simulated,
        "verificationMethod": methods,
        "assertionMethod": methods.iter().map(|method| &method["id"]).collect::<Vec<_>>(),
    })
}

/// The document of a sandbox's `did:wba` before its proof, and its one method.
pub(crate) fn sandbox_document(
    host: &WebHost,
    id: &SpiffeId,
    key: &Multikey,
    simulated: bool,
) -> (Value, String) {
    let did = host.sandbox_did(id.sandbox, key);
    let method = format!("{did}#key-1");
    let document = json!({
        "@context": [DID_CONTEXT, INTEGRITY_CONTEXT, MULTIKEY_CONTEXT],
        "id": did,
        "alsoKnownAs": [key.did(), id],
        "simulated": simulated,
        "verificationMethod": [multikey(&method, &did, key)],
        "authentication": [method],
        "assertionMethod": [method],
    });
    (document, method)
}
