//! What REPORT_DATA commits to, so that a report is valid on only one TLS connection.

use sealroom_appraisal::ReportData;
use sealroom_identity::{PublicKey, length_prefixed};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha512};

use crate::Protocol;

pub(crate) type Nonce = [u8; 32];

pub(crate) fn random_nonce() -> std::io::Result<Nonce> {
    let mut nonce = Nonce::default();
    aws_lc_rs::rand::fill(&mut nonce).map_err(|_| std::io::Error::other("no random bytes"))?;
    Ok(nonce)
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Side {
    Initiator,
    Responder,
}

/// The values that both ends of one TLS connection agree on.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Transcript {
    #[serde(with = "hex")]
    pub(crate) initiator_nonce: Nonce,
    #[serde(with = "hex")]
    pub(crate) responder_nonce: Nonce,
    /// Keying material exported from the TLS session (RFC 8446, 7.5).
    #[serde(with = "hex")]
    pub(crate) exporter: [u8; 32],
    pub(crate) initiator_key: PublicKey,
    pub(crate) responder_key: PublicKey,
}

/// What one side's evidence must be bound to, on one connection.
#[derive(Debug, Clone)]
pub struct Challenge {
    pub(crate) transcript: Transcript,
    pub(crate) sender: Side,
    pub(crate) protocol: Protocol,
}

/// A challenge of a handshake between two agents, serialised so that the process that holds the
/// keys can answer it. No verifier or client accepts evidence that is bound to it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PeerChallenge {
    transcript: Transcript,
    sender: Side,
}

impl PeerChallenge {
    /// `None` for a challenge of another protocol.
    pub fn of(Challenge { transcript, sender, protocol }: Challenge) -> Option<Self> {
        (protocol == Protocol::Peer).then_some(Self { transcript, sender })
    }

    /// The challenge, if it is for the holder of `key` to answer.
    pub fn for_key(self, key: &PublicKey) -> Option<Challenge> {
        let Self { transcript, sender } = self;
        let challenge = Challenge { transcript, sender, protocol: Protocol::Peer };
        (challenge.sender_key() == key).then_some(challenge)
    }
}

impl Challenge {
    /// The REPORT_DATA of evidence that attests `claims`.
    pub fn report_data(&self, claims: &[u8]) -> ReportData {
        ReportData::from_bytes(Sha512::digest(self.preimage(claims)).into())
    }

    pub(crate) fn preimage(&self, claims: &[u8]) -> Vec<u8> {
        let transcript = &self.transcript;
        let (role, receiver_key) = match self.sender {
            Side::Initiator => (b"initiator", &transcript.responder_key),
            Side::Responder => (b"responder", &transcript.initiator_key),
        };
        let label: &[u8] = match self.protocol {
            Protocol::Service => b"sealroom handshake v1",
            Protocol::Peer => b"sealroom peer handshake v2",
        };
        length_prefixed(&[
            label,
            role,
            &transcript.initiator_nonce,
            &transcript.responder_nonce,
            &transcript.exporter,
            self.sender_key().as_der(),
            receiver_key.as_der(),
            &Sha512::digest(claims),
        ])
    }

    pub(crate) fn sender_key(&self) -> &PublicKey {
        match self.sender {
            Side::Initiator => &self.transcript.initiator_key,
            Side::Responder => &self.transcript.responder_key,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use sealroom_identity::PrivateKey;

    use super::*;

    #[test]
    fn the_published_vectors_hold() {
        let vectors: serde_json::Value =
            serde_json::from_str(include_str!("../vectors.json")).unwrap();
        let bytes = |name: &str| hex::decode(vectors[name].as_str().unwrap()).unwrap();
        let transcript = Transcript {
            initiator_nonce: bytes("initiator_nonce").try_into().unwrap(),
            responder_nonce: bytes("responder_nonce").try_into().unwrap(),
            exporter: bytes("exporter").try_into().unwrap(),
            initiator_key: PublicKey::from_der(&bytes("initiator_key")).unwrap(),
            responder_key: PublicKey::from_der(&bytes("responder_key")).unwrap(),
        };
        let claims = vectors["claims"].as_str().unwrap().as_bytes();
        for (sender, name) in
            [(Side::Initiator, "initiator_report_data"), (Side::Responder, "responder_report_data")]
        {
            let challenge =
                Challenge { transcript: transcript.clone(), sender, protocol: Protocol::Service };
            assert_eq!(challenge.report_data(claims).as_bytes()[..], bytes(name));
        }
        let evidence =
            crate::Evidence::sev_snp(b"report".into(), vec![b"vcek".into()], claims.into());
        let proof =
            crate::Proof::new(Vec::new(), Some(evidence)).with_credential(b"credential".into());
        assert_eq!(proof.renewing_after(300).to_bytes(), bytes("proof"));
    }

    #[test]
    fn every_field_changes_the_report_data() {
        let key = || PrivateKey::generate().unwrap().public().clone();
        // One key on both sides, so that only the role tells the two directions apart.
        let shared = key();
        let transcript = Transcript {
            initiator_nonce: [1; 32],
            responder_nonce: [2; 32],
            exporter: [3; 32],
            initiator_key: shared.clone(),
            responder_key: shared,
        };
        let base = Challenge { transcript, sender: Side::Initiator, protocol: Protocol::Service };
        let changes: [&dyn Fn(&mut Challenge); 7] = [
            &|it| it.protocol = Protocol::Peer,
            &|it| it.sender = Side::Responder,
            &|it| it.transcript.initiator_nonce[0] = 0,
            &|it| it.transcript.responder_nonce[0] = 0,
            &|it| it.transcript.exporter[0] = 0,
            &|it| it.transcript.initiator_key = key(),
            &|it| it.transcript.responder_key = key(),
        ];
        let mut seen = BTreeSet::from([base.report_data(b"")]);
        assert!(seen.insert(base.report_data(b"claims")));
        for (index, change) in changes.iter().enumerate() {
            let mut changed = base.clone();
            change(&mut changed);
            assert!(seen.insert(changed.report_data(b"")), "change {index}");
        }

        assert!(PeerChallenge::of(base.clone()).is_none());
        let relabelled = PeerChallenge { transcript: base.transcript.clone(), sender: base.sender };
        assert!(relabelled.clone().for_key(&key()).is_none());
        let answered = relabelled.for_key(base.sender_key()).unwrap();
        assert_ne!(answered.report_data(b""), base.report_data(b""));
    }
}
