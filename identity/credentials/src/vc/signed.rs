//! A credential or presentation in any form, and the check of its signature.

use sealroom_identity::{Anchor, Role, SpiffeId, TrustDomain};
use sealroom_util::{Timestamp, text};
use serde::Serialize;
use serde_json::{Value, json};

use super::{CONTEXTS, IssuedBy, PRESENTATION_TYPE, cose};
use crate::integrity::{ASSERTION, AUTHENTICATION, Proof};
use crate::jws::{self, Token, require_audience};
use crate::refusal::{bounded, signed};
use crate::{Cause, Multikey, Refusal, json, jwk};

/// How a document is secured.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Form {
    /// `vc+jwt` or `vp+jwt`.
    Jwt,
    /// `vc+cose`.
    Cose,
    /// JSON with an `eddsa-jcs-2022` proof.
    DataIntegrity,
}

/// A document that was read, and that nothing has checked.
pub struct Signed(Secured);

enum Secured {
    Jwt(Token),
    Cose(Token),
    Integrity(Value, Proof),
}

impl Signed {
    /// Reads any form, however its text was saved.
    pub fn read(bytes: &[u8]) -> Result<Self, Refusal> {
        bounded(bytes)?;
        if bytes.first() == Some(&cose::TAG) {
            return Ok(Self(Secured::Cose(cose::read(bytes)?)));
        }
        let text = text::decode(bytes)
            .map_err(|_| Cause::Malformed.refusal("a JWT, JSON or COSE", "other binary data"))?;
        if text.trim_start().starts_with(['{', '[']) {
            return Self::of_json(json::parse(text.as_bytes())?);
        }
        // Mail and terminals wrap long lines.
        Ok(Self(Secured::Jwt(Token::parse(&text.split_whitespace().collect::<String>())?)))
    }

    pub(super) fn of_json(mut document: Value) -> Result<Self, Refusal> {
        let proof = Proof::take(&mut document)?;
        Ok(Self(Secured::Integrity(document, proof)))
    }

    /// Its form.
    pub fn form(&self) -> Form {
        match self.0 {
            Secured::Jwt(_) => Form::Jwt,
            Secured::Cose(_) => Form::Cose,
            Secured::Integrity(..) => Form::DataIntegrity,
        }
    }

    /// Whether it says that it is a presentation.
    pub fn is_presentation(&self) -> bool {
        self.content()["type"] == json!([PRESENTATION_TYPE])
    }

    /// The trust domain that a credential claims, unverified. Use it only to choose the anchor
    /// (the domain's root key) to verify with.
    pub fn claimed_domain(&self) -> Result<TrustDomain, Refusal> {
        let id = &self.content()["credentialSubject"]["spiffeId"];
        json::typed(id, "a sandbox's SPIFFE ID").map(|id: SpiffeId| id.domain)
    }

    pub(super) fn content(&self) -> &Value {
        match &self.0 {
            Secured::Jwt(token) | Secured::Cose(token) => &token.payload,
            Secured::Integrity(document, _) => document,
        }
    }

    fn require_kind(&self, types: &[&str], jwt_type: &str) -> Result<&Value, Refusal> {
        let content = self.content();
        Cause::Type.unless_equal(&json!(types), &content["type"])?;
        if let Secured::Jwt(token) = &self.0 {
            Cause::Type.unless_equal(jwt_type, token.header.typ.as_deref().unwrap_or("none"))?;
        }
        Cause::Context.unless_equal(&json!(CONTEXTS), &content["@context"])?;
        Ok(content)
    }

    /// The content, if it has these types and a credential issuer of `anchor` signed it.
    pub(super) fn issued(
        &self,
        types: &[&str],
        anchor: &Anchor,
        at: Timestamp,
    ) -> Result<&Value, Refusal> {
        let content = self.require_kind(types, "vc+jwt")?;
        let issuer: IssuedBy = json::typed(&content["issuer"], "an issuer with its certificate")?;
        let chain =
            anchor.check(&[jws::decode(&issuer.anchor_certificate)?], Role::CredentialIssuer);
        let chain = chain.map_err(|error| {
            let expected = format_args!("an issuer under the anchor of {}", anchor.domain);
            Cause::Issuer.refusal(expected, format_args!("{}, and {error}", issuer.id))
        })?;
        match &self.0 {
            Secured::Jwt(token) | Secured::Cose(token) => {
                Cause::Algorithm.unless_equal("ES384", token.header.alg.as_str())?;
                signed(chain.key().signed_es384_cached(&token.signed_bytes, &token.signature))?;
                let method = format!("{}#{}", issuer.id, jwk::thumbprint(&jwk::of(chain.key())));
                Cause::Key.unless_equal(&method, &token.header.kid)?;
            }
            Secured::Integrity(document, proof) => {
                let key: Multikey = chain.label().name.parse()?;
                proof.verify(document, &format!("{}#{key}", issuer.id), ASSERTION, &key)?;
            }
        }
        chain.at(at).map_err(|error| {
            Cause::Validity.refusal("a current issuing key", format_args!("that {error}"))
        })?;
        Ok(content)
    }

    /// The content, if the `did:key` that it names as its holder signed it.
    pub(super) fn presented(&self) -> Result<&Value, Refusal> {
        let content = self.require_kind(&[PRESENTATION_TYPE], "vp+jwt")?;
        let key = Multikey::from_did(content["holder"].as_str().unwrap_or_default())?;
        match &self.0 {
            Secured::Jwt(token) => {
                Cause::Algorithm.unless_equal("EdDSA", token.header.alg.as_str())?;
                Cause::Key.unless_equal(&key.did_url(), &token.header.kid)?;
                signed(key.signed(&token.signed_bytes, &token.signature))?;
            }
            Secured::Integrity(document, proof) => {
                proof.verify(document, &key.did_url(), AUTHENTICATION, &key)?
            }
            Secured::Cose(_) => return Err(Cause::Type.refusal("a presentation", cose::TYPE)),
        }
        Ok(content)
    }

    pub(super) fn require_challenge_and_audience(
        &self,
        challenge: &str,
        audience: &str,
    ) -> Result<(), Refusal> {
        let (answered, addressee) = match &self.0 {
            Secured::Jwt(token) | Secured::Cose(token) => {
                (&token.payload["nonce"], &token.payload["aud"])
            }
            Secured::Integrity(_, proof) => (&proof.options["challenge"], &proof.options["domain"]),
        };
        require_audience(addressee, audience)?;
        Cause::Challenge.unless_equal(challenge, answered)
    }
}
