//! The other side, as it was verified.

use sealroom_credentials::a2a::Card;
use sealroom_credentials::vc::{Platform, Subject};
use sealroom_credentials::{HandshakeClaims, Multikey};
use sealroom_formats::Measurement;
use sealroom_identity::{SandboxId, SpiffeId};
use serde_json::json;

use crate::Refusal;

/// A peer that met a policy. Only [`crate::Policy::check`] makes one.
#[derive(Debug, Clone)]
pub struct Peer {
    pub(crate) facts: Facts,
    pub(crate) claims: HandshakeClaims,
    pub(crate) subject: Option<Subject>,
}

/// What evidence and a credential both say.
#[derive(Debug, Clone)]
pub(crate) struct Facts {
    pub(crate) id: SandboxId,
    pub(crate) did_key: Multikey,
    pub(crate) launch_digest: Measurement,
    pub(crate) platform: Platform,
    pub(crate) simulated: bool,
}

impl Facts {
    /// The platform may differ, after a firmware update.
    pub(crate) fn require_same_vm(&self, other: &Self) -> Result<(), Refusal> {
        Refusal::unless_equal("simulated", self.simulated, other.simulated)?;
        Refusal::unless_equal("sandbox_id", self.id, other.id)?;
        Refusal::unless_equal("launch_digest", self.launch_digest, other.launch_digest)?;
        Refusal::unless_equal("did", self.did_key, other.did_key)
    }
}

impl Peer {
    /// The ID of its VM.
    pub fn sandbox_id(&self) -> SandboxId {
        self.facts.id
    }

    /// Its SPIFFE ID, if its credential was checked.
    pub fn spiffe_id(&self) -> Option<&SpiffeId> {
        self.subject.as_ref().map(|subject| &subject.spiffe_id)
    }

    /// Its `did:key`.
    pub fn did(&self) -> String {
        self.facts.did_key.did()
    }

    /// Its `did:wba`, if its credential was checked.
    pub fn did_wba(&self) -> Option<&str> {
        self.subject.as_ref().map(|subject| subject.did_wba.as_str())
    }

    /// The key of those DIDs.
    pub fn did_key(&self) -> &Multikey {
        &self.facts.did_key
    }

    /// What it runs.
    pub fn launch_digest(&self) -> Measurement {
        self.facts.launch_digest
    }

    /// What it runs on.
    pub fn platform(&self) -> &Platform {
        &self.facts.platform
    }

    /// Whether its evidence is simulated, which proves no confidentiality.
    pub fn simulated(&self) -> bool {
        self.facts.simulated
    }

    /// Checks that `card` is the A2A card that it signed, and that its handshake named for `port`.
    /// Its attestation extension must agree with all that is known of the peer.
    pub fn check_card(&self, port: u16, card: &[u8]) -> Result<Card, Refusal> {
        let card = Card::verify(card, self.did_key())?;
        let mut known = json!({ "did": self.did(), "launchDigest": self.launch_digest(), "simulated": self.simulated() });
        if let Some(subject) = &self.subject {
            (known["spiffeId"], known["didWba"]) =
                (json!(subject.spiffe_id), json!(subject.did_wba));
        }
        card.require_attestation(&known)?;
        let bound = self.claims.cards.get(&port).map_or("none".to_owned(), ToString::to_string);
        Refusal::unless_equal("card", bound, card.digest().to_string()).map(|()| card)
    }
}
