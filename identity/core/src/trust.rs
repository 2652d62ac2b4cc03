//! What a relying party trusts.
//!
//! The *anchor* is the trust domain's root key. The *simulated root* takes the place of AMD's for
//! simulated evidence. A *bring-up* domain only tests a new machine: it takes AMD's evidence, but
//! is marked as simulated.

use std::path::Path;

use sealroom_util::EvidenceKind;

use crate::anchor::Contents;
use crate::credentials::{CERTIFICATE, encode, load};
use crate::label::BRING_UP;
use crate::{Anchor, Chain, PemError, Role};

/// The contents of `trust.pem`: the anchor, and in a simulated trust domain the simulated root.
#[derive(Debug, Clone)]
pub struct TrustBundle {
    anchor: Anchor,
    kind: EvidenceKind,
    anchor_certificate: Vec<u8>,
    simulated_root: Option<Vec<u8>>,
}

impl TrustBundle {
    /// The one kind of evidence that the trust domain takes.
    pub fn evidence_kind(&self) -> EvidenceKind {
        self.kind
    }

    /// Sorts certificates given in any order. There must be one anchor, and a second certificate
    /// exactly if the anchor says that its domain is simulated, and not for bring-up.
    pub fn from_certificates(certificates: Chain) -> Option<Self> {
        let is_anchor =
            |der: &Vec<u8>| Contents::read(der).is_some_and(|it| it.label.role == Role::Anchor);
        let (anchors, mut others): (Chain, Chain) = certificates.into_iter().partition(is_anchor);
        let [anchor_certificate] = <[_; 1]>::try_from(anchors).ok()?;
        let Contents { key, label, .. } = Contents::read(&anchor_certificate)?;
        let kind = match (label.non_confidential, label.name == BRING_UP) {
            (false, _) => EvidenceKind::Amd,
            (true, false) => EvidenceKind::Simulated,
            (true, true) => EvidenceKind::BringUp,
        };
        (others.len() == usize::from(kind == EvidenceKind::Simulated)).then(|| Self {
            anchor: Anchor { domain: label.domain, non_confidential: label.non_confidential, key },
            kind,
            anchor_certificate,
            simulated_root: others.pop(),
        })
    }

    /// Reads `trust.pem`.
    pub fn load(path: &Path) -> Result<Self, PemError> {
        let expected = "one anchor certificate, with one simulated root if the anchor is simulated, and no key";
        load(path, expected, CERTIFICATE, |keys, certificates| {
            Self::from_certificates(certificates).filter(|_| keys.is_empty())
        })
    }

    /// The text of `trust.pem`.
    pub fn to_pem(&self) -> String {
        let mut text = format!("# Anchor of {}\n", self.anchor.domain);
        text += &encode(CERTIFICATE, &self.anchor_certificate);
        if let Some(root) = &self.simulated_root {
            text += "# Simulated root: evidence under it proves no confidentiality\n";
            text += &encode(CERTIFICATE, root);
        }
        text
    }

    /// The anchor.
    pub fn anchor(&self) -> &Anchor {
        &self.anchor
    }

    /// The anchor's own certificate in DER, for TLS libraries.
    pub fn anchor_certificate(&self) -> &[u8] {
        &self.anchor_certificate
    }

    /// All its certificates, as [`Self::from_certificates`] takes them.
    pub fn certificates(&self) -> Chain {
        [&self.anchor_certificate].into_iter().chain(&self.simulated_root).cloned().collect()
    }

    /// The root of simulated evidence in DER, or `None` if the domain takes only AMD's.
    pub fn simulated_root(&self) -> Option<&[u8]> {
        self.simulated_root.as_deref()
    }
}
