//! A sandbox's DID key. It signs four kinds of message that it builds or checks itself, and nothing else.
//!
//! They cannot pass for each other: a Data Integrity proof signs 64 bytes of hashes, and an HTTP
//! signature base is longer and starts with `"`. A credential presentation and an A2A (Agent2Agent)
//! agent card are both JWS, but their `typ` differs, and a card has none of a JWT's claims.

use sealroom_identity::{KeyError, SpiffeId};
use sealroom_util::Timestamp;
use serde_json::{Value, json};

use crate::card_signature::CardSignature;
use crate::did::{WebHost, sandbox_document};
use crate::ed25519::Ed25519Key;
use crate::http_signature::{self, HttpRequest, SignatureHeaders};
use crate::integrity::{self, ASSERTION, AUTHENTICATION};
use crate::vc::{CONTEXTS, ENVELOPE, Form, PRESENTATION_TYPE, Signed, Subject};
use crate::{Cause, Multikey, Refusal, json, jws};

const MAX_TEXT_BYTES: usize = 1024;

/// Why a message was not signed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum HolderError {
    /// The request is not well formed.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The key failed.
    #[error(transparent)]
    Key(#[from] KeyError),
}

/// The key of a sandbox's DIDs. It cannot be printed or exported.
pub struct Holder(Ed25519Key);

impl Holder {
    /// Makes a new key.
    pub fn generate() -> Result<Self, KeyError> {
        Ed25519Key::generate().map(Self)
    }

    /// The public half.
    pub fn key(&self) -> Multikey {
        self.0.public()
    }

    /// The signed DID document of its `did:wba`, the DID method of the Agent Network Protocol.
    pub fn document(
        &self,
        host: &WebHost,
        id: &SpiffeId,
        simulated: bool,
        now: Timestamp,
    ) -> Result<String, KeyError> {
        let (document, method) = sandbox_document(host, id, &self.key(), simulated);
        Ok(integrity::sign(document, integrity::options(&method, ASSERTION, now), &self.0)?
            .to_string())
    }

    /// Presents its own `credential`, a JWT or JSON, in that same form.
    pub fn present(
        &self,
        credential: &str,
        challenge: &str,
        audience: &str,
        now: Timestamp,
    ) -> Result<String, HolderError> {
        for (name, text) in [("a challenge", challenge), ("an audience", audience)] {
            if !(1..=MAX_TEXT_BYTES).contains(&text.len()) || text.contains(char::is_control) {
                let expected = format!("{name} of 1 to {MAX_TEXT_BYTES} bytes on one line");
                return Err(Cause::Malformed.refusal(expected, format!("{text:?}")).into());
            }
        }
        let key = self.key();
        let form = Signed::read(credential.as_bytes())?.form();
        let mut content =
            json!({ "@context": CONTEXTS, "type": [PRESENTATION_TYPE], "holder": key.did() });
        if form == Form::DataIntegrity {
            content["verifiableCredential"] = json!([json::parse(credential.as_bytes())?]);
            let mut proof = integrity::options(&key.did_url(), AUTHENTICATION, now);
            proof["challenge"] = challenge.into();
            proof["domain"] = audience.into();
            return Ok(integrity::sign(content, proof, &self.0)?.to_string());
        }
        content["verifiableCredential"] = json!([{
            "@context": [CONTEXTS[0]],
            "type": ["EnvelopedVerifiableCredential"],
            "id": format!("{ENVELOPE}{credential}"),
        }]);
        content["nonce"] = challenge.into();
        content["aud"] = audience.into();
        let header = json!({ "alg": "EdDSA", "kid": key.did_url(), "typ": "vp+jwt", "cty": "vp" });
        Ok(jws::sign(&header, content.to_string().as_bytes(), |input| self.0.sign(input))?)
    }

    /// Signs an A2A card, if it has only a card's members and correctly describes the sandbox
    /// `subject`.
    pub fn sign_card(&self, card: &Value, subject: &Subject) -> Result<CardSignature, HolderError> {
        CardSignature::new(card, subject, &self.0)
    }

    /// Signs `request` as `did_wba`, by RFC 9421.
    pub fn sign_request(
        &self,
        did_wba: &str,
        request: &HttpRequest,
        now: Timestamp,
    ) -> Result<SignatureHeaders, HolderError> {
        http_signature::sign(&self.0, did_wba, request, now)
    }
}
