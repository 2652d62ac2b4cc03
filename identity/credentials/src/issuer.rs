//! Turns one accepted report into an SVID and a Verifiable Credential in three forms.

use std::time::Duration;

use sealroom_appraisal::Accepted;
use sealroom_identity::{Anchor, PublicKey, SandboxId, SpiffeId, WorkloadName};
use sealroom_util::{Sha256Digest, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::did::{WebHost, sandbox_document};
use crate::integrity::{self, ASSERTION, Proof};
use crate::vc::{self, Credential, Form, IssuedBy, Platform, StatusEntry, Subject, cose, status};
use crate::{Cause, IssuerKeys, Multikey, Refusal, SigningError, json, jws};

/// Documents start this long before they are made, for readers whose clocks run behind.
const BACKDATING: Duration = Duration::from_secs(60);
/// A saved status list hides a later revocation for at most this long.
const STATUS_LIFETIME: Duration = Duration::from_secs(300);

/// What a verifier needs to sign credentials at one point in time.
#[derive(Clone, Copy)]
pub struct Issuer<'a> {
    /// Its trust domain's name and root key.
    pub anchor: &'a Anchor,
    /// Where its public documents are.
    pub host: &'a WebHost,
    /// The current generation of signing keys.
    pub keys: &'a IssuerKeys,
    /// The time.
    pub now: Timestamp,
}

/// What the verifier decided about a guest. There is none without an appraisal.
#[derive(Clone, Copy)]
pub struct Grant<'a> {
    /// The guest's report.
    pub accepted: &'a Accepted,
    /// The workload whose policy it met.
    pub workload: &'a WorkloadName,
    /// The SHA-256 of that policy.
    pub policy_hash: Sha256Digest,
    /// The key that its report is bound to.
    pub attester_key: &'a PublicKey,
    /// The DID key that its report attests.
    pub did_key: Multikey,
    /// When the guest presented the report.
    pub attested_at: Timestamp,
    /// When all that is issued expires.
    pub until: Timestamp,
    /// The sequence number of the audit record of this issuance.
    pub audit_record: u64,
}

/// A sandbox's whole identity. None of it is secret.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Issued {
    /// Its SPIFFE ID.
    pub spiffe_id: SpiffeId,
    /// Its `did:key`.
    pub did_key: String,
    /// Its `did:wba`, the kind of DID that the Agent Network Protocol uses.
    pub did_wba: String,
    /// Its X.509 SVID, in DER.
    #[serde(with = "hex")]
    pub svid: Vec<u8>,
    /// Its credential as `vc+jwt`.
    pub jwt: String,
    /// The same as `vc+cose`.
    #[serde(with = "hex")]
    pub cose: Vec<u8>,
    /// The same as JSON with a Data Integrity proof.
    pub json: String,
    /// When it all expires.
    pub until: Timestamp,
}

impl Issuer<'_> {
    /// Checks that `document` is the one `did:wba` document of this sandbox, signed by its key.
    /// The verifier serves it, so it must say nothing of the guest's choosing.
    pub fn check_document(
        &self,
        document: &[u8],
        id: &SpiffeId,
        key: &Multikey,
    ) -> Result<(), Refusal> {
        let (expected, method) = sandbox_document(self.host, id, key, self.anchor.non_confidential);
        let mut actual = json::parse(document)?;
        let proof = Proof::take(&mut actual)?;
        let created = json::typed(&proof.options["created"], "the time of the proof")?;
        let mut options = integrity::options(&method, ASSERTION, created);
        options["@context"] = expected["@context"].clone();
        if actual != expected || proof.options != options {
            return Err(Cause::Type.refusal("this sandbox's DID document", "another"));
        }
        proof.verify(&actual, &method, ASSERTION, key)
    }

    /// Signs an X.509 SVID for `svid_key`, and the credential whose index in the status lists is
    /// `serial`.
    pub fn issue(
        &self,
        grant: &Grant<'_>,
        svid_key: &PublicKey,
        serial: u64,
    ) -> Result<Issued, SigningError> {
        let Grant { accepted, did_key, until, .. } = *grant;
        let spiffe_id = self.subject_of(grant)?;
        let did_wba = self.host.sandbox_did(spiffe_id.sandbox, &did_key);
        let credential = Credential {
            issuer: self.name(),
            valid_from: grant.attested_at.minus(BACKDATING),
            valid_until: until,
            credential_subject: Subject {
                id: did_key.did(),
                did_wba: did_wba.clone(),
                spiffe_id: spiffe_id.clone(),
                workload: grant.workload.clone(),
                launch_digest: accepted.report().measurement(),
                platform: Platform::of(accepted),
                simulated: accepted.evidence_kind().is_non_confidential(),
                policy_hash: grant.policy_hash,
                audit_record: grant.audit_record,
                attested_at: grant.attested_at,
                attester_key: grant.attester_key.clone(),
            },
            credential_status: StatusEntry::new(self.host, serial),
        };
        let content = typed(vc::CREDENTIAL_TYPES, json!(credential));
        let payload = content.to_string().into_bytes();
        Ok(Issued {
            svid: self.keys.svid_ca.certify(&spiffe_id, svid_key, self.now, until)?,
            jwt: self.as_jwt(content.clone(), until)?,
            cose: cose::sign(&self.jose_method(), payload, &self.keys.credentials.key)?,
            json: self.with_proof(content)?,
            did_key: did_key.did(),
            spiffe_id,
            did_wba,
            until,
        })
    }

    /// Signs a JWT SVID. The caller has checked `audiences` against the workload's policy.
    pub fn jwt_svid(
        &self,
        grant: &Grant<'_>,
        audiences: &[String],
    ) -> Result<String, SigningError> {
        let claims = json!({
            "iss": self.host.origin(),
            "sub": self.subject_of(grant)?,
            "aud": audiences,
            "iat": self.now.unix(),
            "exp": grant.until.unix(),
            "workload": grant.workload,
            "launch_digest": grant.accepted.report().measurement(),
            "simulated": grant.accepted.evidence_kind().is_non_confidential(),
        });
        let signer = &self.keys.svid_jwt;
        let header = json!({ "alg": "ES384", "kid": signer.id, "typ": "JWT" });
        Ok(jws::sign(&header, claims.to_string().as_bytes(), |it| signer.key.sign_es384(it))?)
    }

    /// Signs list number `list`, with the serials on it that are `revoked`.
    pub fn status_list(
        &self,
        list: u64,
        revoked: &[u64],
        form: Form,
    ) -> Result<Vec<u8>, SigningError> {
        let url = status::list_url(self.host, list);
        let until = self.now.plus(STATUS_LIFETIME);
        let mut subject = status::list_subject(&url, revoked)?;
        subject["simulated"] = self.anchor.non_confidential.into();
        let content = typed(
            status::LIST_TYPES,
            json!({
                "id": url,
                "issuer": self.name(),
                "validFrom": self.now.minus(BACKDATING),
                "validUntil": until,
                "credentialSubject": subject,
            }),
        );
        match form {
            Form::Jwt => self.as_jwt(content, until).map(String::into_bytes),
            Form::DataIntegrity => self.with_proof(content).map(String::into_bytes),
            Form::Cose => cose::sign(
                &self.jose_method(),
                content.to_string().into(),
                &self.keys.credentials.key,
            ),
        }
    }

    fn subject_of(&self, grant: &Grant<'_>) -> Result<SpiffeId, SigningError> {
        self.keys.validity.at(grant.until)?;
        if grant.accepted.evidence_kind().is_non_confidential() != self.anchor.non_confidential {
            return Err(SigningError::Unexpected("evidence of this trust domain's kind"));
        }
        Ok(SpiffeId {
            domain: self.anchor.domain.clone(),
            workload: grant.workload.clone(),
            sandbox: SandboxId::of_report_id(grant.accepted.report().report_id().as_bytes()),
        })
    }

    fn name(&self) -> IssuedBy {
        IssuedBy {
            id: self.host.issuer_did(),
            anchor_certificate: jws::encode(&self.keys.certificate),
        }
    }

    fn jose_method(&self) -> String {
        format!("{}#{}", self.host.issuer_did(), self.keys.credentials.id)
    }

    /// The registered claims let a plain JWT library enforce the issuer and the expiry.
    fn as_jwt(&self, mut content: Value, until: Timestamp) -> Result<String, SigningError> {
        content["iss"] = self.host.issuer_did().into();
        content["exp"] = until.unix().into();
        let header =
            json!({ "alg": "ES384", "kid": self.jose_method(), "typ": "vc+jwt", "cty": "vc" });
        let key = &self.keys.credentials.key;
        Ok(jws::sign(&header, content.to_string().as_bytes(), |it| key.sign_es384(it))?)
    }

    fn with_proof(&self, content: Value) -> Result<String, SigningError> {
        let key = &self.keys.integrity;
        let method = format!("{}#{}", self.host.issuer_did(), key.public());
        Ok(integrity::sign(content, integrity::options(&method, ASSERTION, self.now), key)?
            .to_string())
    }
}

fn typed(types: [&str; 2], members: Value) -> Value {
    let mut content = json!({ "@context": vc::CONTEXTS, "type": types });
    if let (Some(content), Value::Object(members)) = (content.as_object_mut(), members) {
        content.extend(members);
    }
    content
}
