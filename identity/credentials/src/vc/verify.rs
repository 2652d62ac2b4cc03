//! Verifies credentials and presentations.

use sealroom_identity::{Anchor, PublicKey, TrustDomain};
use sealroom_util::Timestamp;
use serde_json::Value;

use super::status::LIST_TYPES;
use super::{CREDENTIAL_TYPES, Credential, ENVELOPE, Signed};
use crate::did::sandbox_did;
use crate::{Cause, Multikey, PeerRule, Refusal, json};

/// A genuine and current credential that may have been revoked.
#[derive(Debug, Clone)]
#[must_use = "check its status, or say that you skip it"]
pub struct StatusUnknown {
    credential: Credential,
    anchor: Anchor,
    at: Timestamp,
}

/// A credential that passed every check asked for. Only a [`StatusUnknown`] makes one.
#[derive(Debug, Clone)]
pub struct Verified(Credential);

impl Verified {
    /// The credential's content.
    pub fn credential(&self) -> &Credential {
        &self.0
    }
}

impl Signed {
    /// Checks a credential under `anchor`, the trust domain's root key. Anyone can hold a copy, so
    /// this says nothing of who sent it.
    pub fn verify(&self, anchor: &Anchor, at: Timestamp) -> Result<StatusUnknown, Refusal> {
        let content = self.issued(&CREDENTIAL_TYPES, anchor, at)?;
        let credential: Credential = json::typed(content, "a sandbox's credential")?;
        let subject = &credential.credential_subject;
        Cause::Issuer.unless_equal(&anchor.domain, &subject.spiffe_id.domain)?;
        if subject.simulated != anchor.non_confidential {
            let expected =
                format_args!("simulated: {}, as the anchor says", anchor.non_confidential);
            return Err(Cause::Issuer.refusal(expected, subject.simulated));
        }
        let host = credential.issuer.id.trim_start_matches("did:web:");
        let key = Multikey::from_did(&subject.id)?;
        Cause::Holder
            .unless_equal(&sandbox_did(host, subject.spiffe_id.sandbox, &key), &subject.did_wba)?;
        require_current(content, at)?;
        Ok(StatusUnknown { credential, anchor: anchor.clone(), at })
    }

    /// Checks a presentation of one credential, by its subject, in answer to `challenge`.
    pub fn verify_presented(
        &self,
        anchor: &Anchor,
        challenge: &str,
        audience: &str,
        at: Timestamp,
    ) -> Result<StatusUnknown, Refusal> {
        let content = self.presented()?;
        let [inner]: [Value; 1] = json::typed(&content["verifiableCredential"], "one credential")?;
        let inner = match inner["id"].as_str().and_then(|id| id.strip_prefix(ENVELOPE)) {
            Some(token) => Self::read(token.as_bytes())?,
            None => Self::of_json(inner)?,
        };
        // A forgery must be reported as a forgery, so the dates, challenge and audience are checked
        // last.
        Cause::Holder
            .unless_equal(&inner.content()["credentialSubject"]["id"], &content["holder"])?;
        let checked = inner.verify(anchor, at)?;
        self.require_challenge_and_audience(challenge, audience).map(|()| checked)
    }
}

impl StatusUnknown {
    /// Checks that the credential was issued to the attester that holds `key`, and that one of
    /// `rules` lists it. A rule without a domain means `own`.
    pub fn of_peer(
        self,
        key: &PublicKey,
        rules: &[PeerRule],
        own: &TrustDomain,
    ) -> Result<Self, Refusal> {
        let subject = &self.credential.credential_subject;
        Cause::Holder.unless_equal(&subject.attester_key.id(), &key.id())?;
        PeerRule::admit(rules, own, subject).map(|()| self)
    }

    /// Where its issuer serves the status list.
    pub fn status_url(&self) -> &str {
        &self.credential.credential_status.status_list_credential
    }

    /// Looks the credential up in `list`, which must be current and of the same trust domain.
    pub fn check_status(self, list: &[u8]) -> Result<Verified, Refusal> {
        let look_up = || {
            let list = Signed::read(list)?;
            let content = list.issued(&LIST_TYPES, &self.anchor, self.at)?;
            require_current(content, self.at)?;
            self.credential.credential_status.is_set_in(content)
        };
        match look_up() {
            Ok(false) => Ok(self.skip_status()),
            Ok(true) => {
                Err(Cause::Revoked.refusal("a credential in force", "that its issuer revoked it"))
            }
            Err(refusal) => {
                let actual = format_args!("one that is refused ({refusal})");
                Err(Cause::Status.refusal("the credential's current status list", actual))
            }
        }
    }

    /// Skips the revocation check. A revoked credential is then accepted until it expires.
    pub fn skip_status(self) -> Verified {
        Verified(self.credential)
    }
}

fn require_current(content: &Value, at: Timestamp) -> Result<(), Refusal> {
    let time = |name| json::typed::<Timestamp>(&content[name], name);
    let from = time("validFrom")?;
    let until = time("validUntil")?;
    if !(from..until).contains(&at) {
        return Err(Cause::Validity.refusal(format_args!("a time from {from} until {until}"), at));
    }
    Ok(())
}
