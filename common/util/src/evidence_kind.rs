//! The kinds of attestation evidence.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Who signed attestation evidence, and whether the guest is protected. A trust domain takes exactly one kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EvidenceKind {
    /// AMD's security processor signed it, for a guest that is protected from its host.
    Amd,
    /// A simulator signed it, under a root of its own.
    Simulated,
    /// AMD's security processor signed it, for a guest that its host can enter. Such guests only
    /// test a new machine.
    BringUp,
}

impl EvidenceKind {
    /// Whether such a guest hides nothing from its host. This is the value of every key, header and
    /// label that is named `simulated`.
    pub fn is_non_confidential(self) -> bool {
        self != Self::Amd
    }
}

impl fmt::Display for EvidenceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Amd => "amd",
            Self::Simulated => "simulated",
            Self::BringUp => "bring-up",
        })
    }
}
