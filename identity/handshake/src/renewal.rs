//! Attesting again on an open connection. Each round's proofs differ from the handshake's only in
//! their nonces.

use std::io;

use prost::Message;

use crate::binding::{Nonce, Side, random_nonce};
use crate::wire::violation;
use crate::{Challenge, Proof, UnverifiedProof};

/// The TLS connection that each round's proofs are bound to, as one of its sides sees it.
#[derive(Debug, Clone)]
pub struct Binding {
    pub(crate) peer: Challenge,
}

impl Binding {
    /// Starts a round.
    pub fn renew(&self) -> io::Result<Renewal> {
        Ok(Renewal { peer: self.peer.clone(), nonce: random_nonce()? })
    }
}

/// A round that waits for the peer's nonce.
#[derive(Debug)]
pub struct Renewal {
    peer: Challenge,
    nonce: Nonce,
}

impl Renewal {
    /// The nonce to send.
    pub fn nonce(&self) -> &[u8; 32] {
        &self.nonce
    }

    /// Returns this side's challenge, and the state that receives the peer's proof.
    pub fn challenges(self, peer_nonce: [u8; 32]) -> (Challenge, Awaited) {
        let Self { mut peer, nonce } = self;
        let (own_side, nonces) = match peer.sender {
            Side::Initiator => (Side::Responder, (peer_nonce, nonce)),
            Side::Responder => (Side::Initiator, (nonce, peer_nonce)),
        };
        (peer.transcript.initiator_nonce, peer.transcript.responder_nonce) = nonces;
        (Challenge { sender: own_side, ..peer.clone() }, Awaited(peer))
    }
}

/// A round that waits for the peer's proof.
#[derive(Debug)]
pub struct Awaited(Challenge);

impl Awaited {
    /// Reads what [`Proof::to_bytes`] wrote.
    pub fn receive(self, proof: &[u8]) -> io::Result<UnverifiedProof> {
        Ok(UnverifiedProof { proof: Proof::decode(proof).map_err(violation)?, challenge: self.0 })
    }
}
