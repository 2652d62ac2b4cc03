//! The launch document, which ties a VM to one workload of one trust domain.

use sealroom_util::Sha256Digest;
use serde::{Deserialize, Serialize};

use crate::{Anchor, WorkloadName};

const VERSION: u32 = 1;

/// Why bytes are not this guest's launch document.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LaunchError {
    /// The VM was launched with another document.
    #[error("the launch document does not match HOST_DATA: expected {expected}, found {actual}")]
    Digest {
        /// HOST_DATA.
        expected: Sha256Digest,
        /// The digest of the bytes.
        actual: Sha256Digest,
    },
    /// The document is of another version.
    #[error("expected launch document version {VERSION}, found {0}")]
    Version(u32),
    /// The document cannot be read.
    #[error("the launch document is malformed: {0}")]
    Malformed(String),
}

/// All that a guest is told at launch. The SHA-256 of its bytes is HOST_DATA.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LaunchDocument {
    version: u32,
    anchor: Anchor,
    workload: WorkloadName,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    locked: bool,
}

impl LaunchDocument {
    /// The document of `workload`.
    pub fn new(anchor: Anchor, workload: WorkloadName) -> Self {
        Self { version: VERSION, anchor, workload, locked: false }
    }

    /// Sets whether the guest runs only the entry command fixed in its image, whoever asks for
    /// another.
    #[must_use]
    pub fn locked(self, locked: bool) -> Self {
        Self { locked, ..self }
    }

    /// See [`Self::locked`].
    pub fn is_locked(&self) -> bool {
        self.locked
    }

    /// Reads `bytes`, but only if they are the ones that `host_data` names.
    pub fn open(bytes: &[u8], host_data: &[u8; 32]) -> Result<Self, LaunchError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }

        let expected = Sha256Digest::from_bytes(*host_data);
        let actual = Sha256Digest::of(bytes);
        if expected != actual {
            return Err(LaunchError::Digest { expected, actual });
        }
        let malformed = |error: serde_json::Error| LaunchError::Malformed(error.to_string());
        match serde_json::from_slice(bytes).map_err(malformed)? {
            Versioned { version: VERSION } => serde_json::from_slice(bytes).map_err(malformed),
            Versioned { version } => Err(LaunchError::Version(version)),
        }
    }

    /// The document's bytes: compact JSON in a fixed order.
    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("names, keys and flags always serialise")
    }

    /// The HOST_DATA of a VM launched with this document.
    pub fn host_data(&self) -> [u8; 32] {
        *Sha256Digest::of(&self.to_bytes()).as_bytes()
    }

    /// The anchor (the trust domain's root key). The guest trusts no other.
    pub fn anchor(&self) -> &Anchor {
        &self.anchor
    }

    /// The workload that the guest belongs to.
    pub fn workload(&self) -> &WorkloadName {
        &self.workload
    }
}
