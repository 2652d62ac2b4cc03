//! A job's receipt: which code ran on which input, and what came of it.
//!
//! It is a COSE_Sign1 by a key that signs nothing else. A report inside it attests that key and the statement,
//! so checking it needs only the root certificates of the attestation evidence, and nothing from the workload's
//! owner.
#![forbid(unsafe_code)]

mod files;
mod signed;

use std::collections::BTreeSet;

use sealroom_identity::SecretName;
use sealroom_util::{EvidenceKind, Measurement, Timestamp};
use serde::{Deserialize, Serialize};

pub use self::files::{
    ARCHIVE_NAME, Difference, FileDigest, FileHasher, Files, Listing, digest_of,
};
pub use self::signed::{Draft, Error, MAX_BYTES, Unappraised, VerifiedReceipt};

/// The receipt's file name in the output folder. No output may have this name.
pub const FILE_NAME: &str = "receipt.cose";

/// What the attester says of a job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Statement {
    /// The launch digest of the image that ran.
    pub launch_digest: Measurement,
    /// The text that names the workload and its owner's root key. Its SHA-256 is the report's HOST_DATA.
    pub launch_document: String,
    /// The image's entry command.
    pub entry: Vec<String>,
    /// All that was in `/workspace/in` when it started.
    pub inputs: Files,
    /// The files in `/workspace/out` when it had ended.
    pub outputs: Files,
    /// As a shell reports it.
    pub exit_status: u8,
    /// All the secrets that the sandbox was given, readable or brokered.
    pub secrets: BTreeSet<SecretName>,
    /// Each egress policy that was in force, in order: its `rules`, and the CAs that it trusted for every
    /// destination (`upstream_ca`) or for one (`tied_ca`).
    pub egress: Vec<serde_json::Value>,
    /// The time by the verifier's clock. A report cannot attest a time.
    pub finished_at: Timestamp,
    /// The kind of evidence that its trust domain takes. Receipts of Sealroom 0.1.0 have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence_kind: Option<EvidenceKind>,
}
