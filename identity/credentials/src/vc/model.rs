//! What a sandbox's credential says.

use std::collections::BTreeMap;

use sealroom_appraisal::Accepted;
use sealroom_identity::{PublicKey, SpiffeId, WorkloadName};
use sealroom_util::{Measurement, Sha256Digest, Timestamp};
use serde::{Deserialize, Serialize};

use super::StatusEntry;

/// The second one is also this format's version.
pub(crate) const CONTEXTS: [&str; 2] =
    ["https://www.w3.org/ns/credentials/v2", "urn:sealroom:context:v1"];
/// The JSON-LD context `urn:sealroom:context:v1`, for libraries that ask for it.
pub const CONTEXT_DOCUMENT: &str = include_str!("../../contexts/sealroom-v1.jsonld");

pub(crate) const CREDENTIAL_TYPES: [&str; 2] = ["VerifiableCredential", "SandboxAttestation"];
pub(crate) const PRESENTATION_TYPE: &str = "VerifiablePresentation";
/// What comes before a JWT credential inside a JWT presentation.
pub(crate) const ENVELOPE: &str = "data:application/vc+jwt,";

/// A credential's content. Only a [`super::Verified`] says that it is true.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Credential {
    /// The verifier that made it.
    pub issuer: IssuedBy,
    /// Its first valid second.
    pub valid_from: Timestamp,
    /// When it expires.
    pub valid_until: Timestamp,
    /// The sandbox.
    pub credential_subject: Subject,
    /// Where its revocation would show.
    pub credential_status: StatusEntry,
}

/// A credential's issuer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct IssuedBy {
    /// Its `did:web`.
    pub id: String,
    /// The certificate for its keys from the anchor (the trust domain's root key), in base64url.
    /// With it, readers need not fetch the DID document.
    pub(crate) anchor_certificate: String,
}

/// What the verifier found a sandbox to be.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Subject {
    /// Its `did:key`.
    pub id: String,
    /// Its `did:wba` (the Agent Network Protocol's kind of DID), which has the same key.
    pub did_wba: String,
    /// Its SPIFFE ID.
    pub spiffe_id: SpiffeId,
    /// Its workload.
    pub workload: WorkloadName,
    /// Its launch digest.
    pub launch_digest: Measurement,
    /// What it runs on.
    pub platform: Platform,
    /// Whether the evidence was simulated, which proves no confidentiality.
    pub simulated: bool,
    /// The SHA-256 of the workload's appraisal policy.
    pub policy_hash: Sha256Digest,
    /// The sequence number of the audit record of this issuance.
    pub audit_record: u64,
    /// When the sandbox presented the evidence.
    pub attested_at: Timestamp,
    /// The handshake key of its attester, the VM's first process. It never signs for the workload.
    pub attester_key: PublicKey,
}

/// The hardware, as its report gives it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Platform {
    /// The kind of evidence: `amd-sev-snp`.
    pub kind: String,
    /// The processor's generation.
    pub product: String,
    /// The reported patch level of each part of the TCB.
    pub tcb: BTreeMap<String, u8>,
}

impl Platform {
    /// The platform of an accepted report.
    pub fn of(accepted: &Accepted) -> Self {
        let tcb = accepted.product().map(|product| {
            let tcb = accepted.report().reported_tcb().decode(product);
            [
                ("fmc", tcb.fmc),
                ("bootloader", Some(tcb.bootloader)),
                ("tee", Some(tcb.tee)),
                ("snp", Some(tcb.snp)),
                ("microcode", Some(tcb.microcode)),
            ]
        });
        let levels = tcb.into_iter().flatten();
        Self {
            kind: "amd-sev-snp".to_owned(),
            product: accepted.product().map_or("unknown", |product| product.name()).to_owned(),
            tcb: levels.filter_map(|(part, level)| Some((part.to_owned(), level?))).collect(),
        }
    }
}
