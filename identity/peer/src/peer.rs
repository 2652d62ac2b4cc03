//! The other side of an attested connection, as it was verified.

use sealroom_agents::a2a::Card;
use sealroom_credentials::Multikey;
use sealroom_credentials::vc::{Platform, Subject};
use sealroom_identity::{SandboxId, SpiffeId};
use sealroom_util::Measurement;
use serde_json::json;

use crate::Refusal;

/// A peer that met a policy. Only [`crate::Policy::check`] makes one.
#[derive(Debug, Clone)]
pub struct Peer {
    pub(crate) facts: Facts,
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

    /// Its `did:wba` (the Agent Network Protocol's kind of DID), if its credential was checked.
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

    /// Checks that `card` is an A2A (Agent2Agent) agent card that it signed.
    /// Its attestation extension must agree with all that is known of the peer.
    pub fn check_card(&self, card: &[u8]) -> Result<Card, Refusal> {
        let card = Card::verify(card, self.did_key())?;
        let mut known = json!({ "did": self.did(), "launchDigest": self.launch_digest(), "simulated": self.simulated() });
        if let Some(subject) = &self.subject {
            known["spiffeId"] = json!(subject.spiffe_id);
            known["didWba"] = json!(subject.did_wba);
        }
        card.require_attestation(&known).map(|()| card).map_err(Into::into)
    }
}

#[cfg(test)]
mod tests {
    use sealroom_credentials::Holder;
    use sealroom_identity::PrivateKey;
    use sealroom_util::{Sha256Digest, Timestamp};

    use super::*;

    /// Only AMD's keys could take such a peer through a handshake.
    fn on_hardware(holder: &Holder) -> (Peer, Subject) {
        let id = SandboxId::of_report_id(&[1; 32]);
        let domain = "example.org".parse().unwrap();
        let workload = "job".parse().unwrap();
        let subject: Subject = serde_json::from_value(json!({
            "id": holder.key().did(),
            "didWba": "did:wba:example.org:job",
            "spiffeId": SpiffeId { domain, workload, sandbox: id },
            "workload": "job",
            "launchDigest": Measurement::from_bytes([2; 48]),
            "platform": { "kind": "amd-sev-snp", "product": "Milan", "tcb": {} },
            "simulated": false,
            "policyHash": Sha256Digest::of(b"policy"),
            "auditRecord": 1,
            "attestedAt": Timestamp::now(),
            "attesterKey": PrivateKey::generate().unwrap().public(),
        }))
        .unwrap();
        let facts = Facts {
            id,
            did_key: holder.key(),
            launch_digest: subject.launch_digest,
            platform: subject.platform.clone(),
            simulated: false,
        };
        (Peer { facts, subject: Some(subject.clone()) }, subject)
    }

    #[test]
    fn the_card_of_a_peer_on_hardware_may_not_say_simulated() {
        let holder = Holder::generate().unwrap();
        let (peer, subject) = on_hardware(&holder);
        let check = |simulated| {
            let mut said = subject.clone();
            said.simulated = simulated;
            let card = Card::sign(br#"{"name":"lab"}"#, &said, &holder).unwrap();
            peer.check_card(card.as_json().to_string().as_bytes())
        };
        check(false).unwrap();
        let refusal = check(true).unwrap_err().to_string();
        assert!(refusal.contains("expected false, found true"), "{refusal}");
    }

    /// The attester checks each request's signature against this name.
    #[test]
    fn a_peer_has_the_did_wba_of_its_credential_or_none() {
        let (peer, _) = on_hardware(&Holder::generate().unwrap());
        assert_eq!(peer.did_wba(), Some("did:wba:example.org:job"));
        assert_eq!(Peer { subject: None, ..peer }.did_wba(), None);
    }
}
