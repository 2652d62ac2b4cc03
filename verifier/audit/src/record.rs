//! The records of the audit log. `docs/audit.md` describes each event.
#![allow(missing_docs, reason = "the fields bear the names that the format gives them")]

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use sealroom_identity::{
    ClientName, PublicKey, SandboxId, SecretName, SpiffeId, TrustDomain, WorkloadName,
    WorkspaceName,
};
use sealroom_rules::{Destination, Labels, SecretTerms};
use sealroom_util::{EvidenceKind, Sha256Digest, Timestamp, serde_as_text};
use serde::{Deserialize, Serialize};

use crate::{Epoch, Error};

/// The format of records.
pub const VERSION: u32 = 1;
/// The version of the rules by which guests are appraised. It rises when a check, a default of the
/// policy or a built-in minimum firmware version changes. The audit checker must then keep the
/// earlier rules for earlier records.
pub const RULES: u32 = 2;

/// One leaf of the log. No type in it can hold a secret.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    pub index: u64,
    pub at: Timestamp,
    /// Whether the trust domain's evidence gives no confidentiality, as its root certificate
    /// states.
    #[serde(rename = "simulated")]
    pub non_confidential: bool,
    /// Records that Sealroom 0.1.0 wrote have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence_kind: Option<EvidenceKind>,
    #[serde(flatten)]
    pub event: Event,
}

impl Record {
    /// Fails unless what the record says of its evidence is true of a trust domain of `kind`.
    pub(crate) fn require_kind(&self, kind: EvidenceKind) -> Result<(), Error> {
        let cause = match self.evidence_kind {
            _ if self.non_confidential != kind.is_non_confidential() => {
                "it disagrees with the anchor on simulation".to_owned()
            }
            Some(stated) if stated != kind => {
                format!("expected the trust bundle's evidence kind {kind}, found {stated}")
            }
            Some(_) | None => return Ok(()),
        };
        Err(Error::Wrong { index: self.index, cause })
    }

    /// Reads the record at `index`.
    pub fn parse(index: u64, bytes: &[u8]) -> Result<Self, Error> {
        let wrong = |cause: String| Error::Wrong { index, cause };
        let too_new = || Error::TooNew(format!("record {index} is of an unknown kind"));
        match serde_json::from_slice::<Self>(bytes) {
            Ok(record) if record.version != VERSION || matches!(record.event, Event::Unknown) => {
                Err(too_new())
            }
            Ok(record) if record.index != index => {
                Err(wrong(format!("expected index {index}, found {}", record.index)))
            }
            Ok(record) => Ok(record),
            Err(error) => match serde_json::from_slice::<serde_json::Value>(bytes) {
                Ok(value) if value["version"].as_u64() > Some(VERSION.into()) => Err(too_new()),
                _ => Err(wrong(format!("it is malformed: {:.200}", error.to_string()))),
            },
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// The first record of a log. Stored logs fix its name.
    #[serde(rename = "founded")]
    Initialised {
        epoch: Epoch,
        verifier_key: PublicKey,
    },
    KeysRenewed {
        verifier_key: PublicKey,
    },
    IssuingKeysRotated {
        generation: u32,
        signs_from: Timestamp,
        dropped_old: bool,
    },
    MasterKeyChanged {
        kind: String,
    },
    BackedUp,
    Restored {
        epoch: Epoch,
        backup_at: Timestamp,
    },
    RestoreConfirmed {
        by: Actor,
    },
    Federated {
        domain: TrustDomain,
        url: String,
        trust: Vec<Bytes>,
    },
    Unfederated {
        domain: TrustDomain,
    },
    ClientIssued {
        certificates: Vec<Bytes>,
    },
    ClientRevoked {
        by: Actor,
        holder: Actor,
    },
    WorkloadDefined {
        by: Actor,
        workload: WorkloadName,
        workload_version: u32,
        definition: serde_json::Value,
        reference_values: Option<Sha256Digest>,
    },
    SecretStored(SecretChange),
    SecretSelected(SecretChange),
    SecretDeleted(SecretChange),
    /// A new guest attested for the first time.
    Enrolled {
        appraisal: Appraisal,
    },
    Renewed {
        appraisal: Appraisal,
    },
    /// A client took an enrolled guest as its sandbox, with a signed request.
    Claimed {
        by: Actor,
        sandbox: SandboxId,
        workload: WorkloadName,
        attester_key: PublicKey,
        signature: Bytes,
        until: Timestamp,
        /// The workspace whose lease the sandbox takes.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        workspace: Option<WorkspaceName>,
    },
    Extended {
        by: Actor,
        sandbox: SandboxId,
        workload: WorkloadName,
        until: Timestamp,
    },
    /// A client connected to its sandbox, which received the secrets in `released`.
    Admitted {
        by: Actor,
        released: Vec<SecretVersion>,
        appraisal: Appraisal,
    },
    Refreshed {
        released: Vec<SecretVersion>,
        appraisal: Appraisal,
    },
    IdentityIssued {
        serial: u64,
        svid_key: Sha256Digest,
        did_key: String,
        until: Timestamp,
        appraisal: Appraisal,
    },
    TokenIssued {
        audiences: Vec<String>,
        until: Timestamp,
        appraisal: Appraisal,
    },
    PeerAdmitted {
        peer: SpiffeId,
        peer_key: PublicKey,
        credential: Bytes,
        appraisal: Appraisal,
    },
    /// The sandbox gained data-classification labels, such as `phi`, which limit where it may connect.
    Labelled {
        labels: Labels,
        appraisal: Appraisal,
    },
    /// A network request or a command was allowed. `commitment` is a salted hash of it.
    Permitted {
        /// `None` for a command.
        destination: Option<Destination>,
        commitment: Sha256Digest,
        basis: Basis,
        released: Vec<SecretVersion>,
        appraisal: Appraisal,
    },
    /// An administrator approved or denied a request or a command.
    Answered {
        by: Actor,
        sandbox: SandboxId,
        workload: WorkloadName,
        approval: String,
        commitment: Sha256Digest,
        grant: Grant,
        until: Timestamp,
    },
    CredentialsWithdrawn {
        by: Actor,
        workload: WorkloadName,
        serials: Vec<u64>,
    },
    Revoked {
        by: Actor,
        sandbox: SandboxId,
        workload: WorkloadName,
    },
    Finished {
        appraisal: Appraisal,
    },
    /// The workspace's key was released.
    WorkspaceOpened {
        workspace: WorkspaceName,
        current: Option<WorkspaceVersion>,
        appraisal: Appraisal,
    },
    WorkspaceSealed {
        workspace: WorkspaceName,
        current: WorkspaceVersion,
        appraisal: Appraisal,
    },
    WorkspaceRecovered {
        by: Actor,
        workload: WorkloadName,
        workspace: WorkspaceName,
        current: WorkspaceVersion,
        labels: Labels,
    },
    WorkspaceDeleted {
        by: Actor,
        workload: WorkloadName,
        workspace: WorkspaceName,
    },
    GuestRefused {
        reason: String,
        failed: Vec<String>,
        appraisal: Appraisal,
    },
    Denied(Denial),
    /// An event from a later version of Sealroom.
    #[serde(other, skip_serializing)]
    Unknown,
}

/// Who consented to a request or a command.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Basis {
    Rule,
    Webhook,
    Approval(String),
}

/// An administrator's answer to one exact request or command.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Grant {
    Denied,
    Once,
    /// Holds for repeated use, until it expires.
    Standing,
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// A client, identified by its name and one certificate's key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Actor {
    pub client: ClientName,
    pub key: Sha256Digest,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SecretChange {
    pub by: Actor,
    pub workload: WorkloadName,
    pub secret: SecretName,
    /// The version that guests get from now on.
    pub current: Option<u32>,
    pub destroyed: Vec<u32>,
    /// The brokering and labels of the current version.
    pub terms: SecretTerms,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SecretVersion {
    pub secret: SecretName,
    pub version: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkspaceVersion {
    /// The number of the lease under which this version was sealed.
    pub number: u64,
    /// The SHA-256 of the version's head: the encrypted object that lists its contents.
    pub hash: Sha256Digest,
}

/// Everything needed to appraise a guest again.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Appraisal {
    pub rules: u32,
    pub sandbox: SandboxId,
    pub workload: WorkloadName,
    /// When the verifier received the evidence.
    pub attested_at: Timestamp,
    /// Whether the guest showed a certificate from an earlier enrolment.
    pub returning: bool,
    pub report: Bytes,
    /// The bytes whose SHA-512 is REPORT_DATA.
    pub binding: Bytes,
    /// The data that the guest sent with its report. `binding` includes its hash.
    pub claims: Bytes,
    /// The digests of the certificates and CRLs, which an export holds as separate attachments.
    pub endorsements: Vec<Sha256Digest>,
    /// The digest of another attachment: the policy, with its minimum firmware versions written
    /// out.
    pub policy: Sha256Digest,
}

/// A request that granted nothing.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Denial {
    pub by: Option<Actor>,
    pub operation: String,
    pub workload: Option<WorkloadName>,
    pub sandbox: Option<SandboxId>,
    pub reason: String,
}

impl Event {
    /// The appraisal on which it rests, if any.
    pub fn appraisal(&self) -> Option<&Appraisal> {
        match self {
            Self::Enrolled { appraisal }
            | Self::Renewed { appraisal }
            | Self::Admitted { appraisal, .. }
            | Self::Refreshed { appraisal, .. }
            | Self::IdentityIssued { appraisal, .. }
            | Self::TokenIssued { appraisal, .. }
            | Self::Labelled { appraisal, .. }
            | Self::Permitted { appraisal, .. }
            | Self::PeerAdmitted { appraisal, .. }
            | Self::Finished { appraisal }
            | Self::WorkspaceOpened { appraisal, .. }
            | Self::WorkspaceSealed { appraisal, .. }
            | Self::GuestRefused { appraisal, .. } => Some(appraisal),
            _ => None,
        }
    }
}

/// Bytes, as base 64.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Bytes(pub Vec<u8>);

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl FromStr for Bytes {
    type Err = base64::DecodeError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        BASE64_STANDARD.decode(text).map(Self)
    }
}

serde_as_text!(Bytes);
