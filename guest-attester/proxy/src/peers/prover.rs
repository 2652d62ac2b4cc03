//! This sandbox's side of a handshake with a peer (another sandbox). The key and the report device are the
//! attester's.

use std::io;
use std::sync::Arc;

use prost::Message;
use rustls::sign::{Signer, SigningKey};
use rustls::{SignatureAlgorithm, SignatureScheme};
use sealroom_handshake::{Challenge, PeerChallenge, Proof, Prover};
use sealroom_identity::tls::TlsKey;
use sealroom_identity::{KeyError, PublicKey};
use sealroom_ipc::AttesterClient;

const SCHEME: SignatureScheme = SignatureScheme::ECDSA_NISTP384_SHA384;

pub(super) struct AttesterKey(pub(super) PublicKey);

impl Prover for AttesterKey {
    fn key(&self) -> &dyn TlsKey {
        self
    }

    async fn prove(&self, challenge: Challenge) -> io::Result<Proof> {
        let challenge = PeerChallenge::of(challenge).ok_or(io::ErrorKind::InvalidInput)?;
        let proof = AttesterClient.prove_to_peer(challenge).await.map_err(io::Error::other)?;
        Ok(Proof::decode(&proof.0[..])?)
    }
}

impl TlsKey for AttesterKey {
    fn public(&self) -> &PublicKey {
        &self.0
    }

    fn signer(&self) -> Result<Arc<dyn SigningKey>, KeyError> {
        Ok(Arc::new(RemoteSigner))
    }
}

#[derive(Debug)]
struct RemoteSigner;

impl SigningKey for RemoteSigner {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        offered.contains(&SCHEME).then(|| Box::new(Self) as _)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for RemoteSigner {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let signed = AttesterClient.sign_tls_handshake(message);
        signed.map_err(|error| rustls::Error::General(error.to_string()))
    }

    fn scheme(&self) -> SignatureScheme {
        SCHEME
    }
}
