//! Runs the attested handshake: TLS, nonces, and then each side's proof (certificates, evidence or
//! both) of whose key it holds.

use std::io;
use std::time::Duration;

use sealroom_identity::{PublicKey, tls};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use crate::binding::{Nonce, Side, Transcript, random_nonce};
use crate::wire::{self, Step, violation};
use crate::{Challenge, HandshakeError, Prover, Rejection, UnverifiedProof};

const EXPORTER_LABEL: &[u8] = b"EXPORTER-sealroom-attested-v1";

/// The longest that a handshake may take, both sides' checks included.
pub const DEADLINE: Duration = Duration::from_secs(30);

/// A connection that both sides have accepted.
pub type Connection<S> = TlsStream<S>;

/// What follows the handshake. Each has its own ALPN and binds evidence under its own label, so a
/// relay cannot join one to another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// The bytes of one of Sealroom's own services.
    Service,
    /// Framed data between two agents, who attest again at an interval.
    Peer,
}

/// [`Protocol::initiate`] for a service.
pub async fn initiate<S, P, E, F>(
    stream: S,
    prover: &impl Prover,
    check: impl FnOnce(UnverifiedProof) -> F,
) -> Result<(Connection<S>, P), HandshakeError<E>>
where
    S: AsyncRead + AsyncWrite + Unpin,
    F: Future<Output = Result<P, Rejection<E>>>,
{
    Protocol::Service.initiate(stream, prover, check).await
}

/// [`Protocol::respond`] for a service.
pub async fn respond<S, P, E, F>(
    stream: S,
    prover: &impl Prover,
    check: impl FnOnce(UnverifiedProof) -> F,
) -> Result<(Connection<S>, P), HandshakeError<E>>
where
    S: AsyncRead + AsyncWrite + Unpin,
    F: Future<Output = Result<P, Rejection<E>>>,
{
    Protocol::Service.respond(stream, prover, check).await
}

impl Protocol {
    fn alpn(self) -> &'static [u8] {
        match self {
            Self::Service => b"sealroom-attested/1",
            Self::Peer => b"sealroom-peer/2",
        }
    }

    /// Opens a connection. `check` sees the responder's proof before the initiator sends its own,
    /// and must make sure that this is the peer it asked for. What it returns comes back with the
    /// connection.
    pub async fn initiate<S, P, E, F>(
        self,
        stream: S,
        prover: &impl Prover,
        check: impl FnOnce(UnverifiedProof) -> F,
    ) -> Result<(Connection<S>, P), HandshakeError<E>>
    where
        S: AsyncRead + AsyncWrite + Unpin,
        F: Future<Output = Result<P, Rejection<E>>>,
    {
        let handshake = async {
            let config =
                tls::bare_key_client(prover.key(), self.alpn()).map_err(io::Error::other)?;
            let tls = TlsConnector::from(config).connect(tls::unnamed_server(), stream).await?;
            let mut exchange =
                Exchange::begin(tls.into(), self, Side::Initiator, prover.key().public()).await?;
            let peer = exchange.check(Side::Responder, check).await?;
            exchange.prove(Side::Initiator, prover).await?;
            match wire::receive(&mut exchange.tls).await? {
                Step::Accept(()) => Ok((exchange.tls, peer)),
                Step::Refuse(reason) => Err(HandshakeError::Refused(reason)),
                Step::Proof(_) => Err(violation("expected a verdict, found a proof").into()),
            }
        };
        tokio::time::timeout(DEADLINE, handshake).await.unwrap_or(Err(HandshakeError::Deadline))
    }

    /// Answers a connection. `check` sees the initiator's proof, which the initiator sends only once it
    /// has accepted this side. What it returns comes back with the connection.
    pub async fn respond<S, P, E, F>(
        self,
        stream: S,
        prover: &impl Prover,
        check: impl FnOnce(UnverifiedProof) -> F,
    ) -> Result<(Connection<S>, P), HandshakeError<E>>
    where
        S: AsyncRead + AsyncWrite + Unpin,
        F: Future<Output = Result<P, Rejection<E>>>,
    {
        let handshake = async {
            let config =
                tls::bare_key_server(prover.key(), self.alpn()).map_err(io::Error::other)?;
            let tls = TlsAcceptor::from(config).accept(stream).await?;
            let mut exchange =
                Exchange::begin(tls.into(), self, Side::Responder, prover.key().public()).await?;
            exchange.prove(Side::Responder, prover).await?;
            let peer = exchange.check(Side::Initiator, check).await?;
            wire::send(&mut exchange.tls, Step::Accept(())).await?;
            Ok((exchange.tls, peer))
        };
        tokio::time::timeout(DEADLINE, handshake).await.unwrap_or(Err(HandshakeError::Deadline))
    }
}

struct Exchange<S> {
    tls: TlsStream<S>,
    transcript: Transcript,
    protocol: Protocol,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Exchange<S> {
    async fn begin(
        mut tls: TlsStream<S>,
        protocol: Protocol,
        side: Side,
        own_key: &PublicKey,
    ) -> io::Result<Self> {
        let state = tls.get_ref().1;
        // rustls lets a peer through that names no protocol at all.
        if state.alpn_protocol() != Some(protocol.alpn()) {
            return Err(violation("the peer does not speak the attested handshake"));
        }
        let Some([peer_key]) = state.peer_certificates() else {
            return Err(violation("the peer showed no key"));
        };
        let peer_key = PublicKey::from_der(peer_key).map_err(violation)?;
        let exporter = match &tls {
            TlsStream::Client(tls) => {
                tls.get_ref().1.export_keying_material([0; 32], EXPORTER_LABEL, None)
            }
            TlsStream::Server(tls) => {
                tls.get_ref().1.export_keying_material([0; 32], EXPORTER_LABEL, None)
            }
        }
        .map_err(io::Error::other)?;

        let own_nonce = random_nonce()?;
        let mut peer_nonce = Nonce::default();
        tls.write_all(&own_nonce).await?;
        tls.flush().await?;
        tls.read_exact(&mut peer_nonce).await?;

        let own = (own_nonce, own_key.clone());
        let peer = (peer_nonce, peer_key);
        let ((initiator_nonce, initiator_key), (responder_nonce, responder_key)) = match side {
            Side::Initiator => (own, peer),
            Side::Responder => (peer, own),
        };
        let transcript =
            Transcript { initiator_nonce, responder_nonce, exporter, initiator_key, responder_key };
        Ok(Self { tls, transcript, protocol })
    }

    fn challenge(&self, sender: Side) -> Challenge {
        Challenge { transcript: self.transcript.clone(), sender, protocol: self.protocol }
    }

    async fn prove<E>(&mut self, own: Side, prover: &impl Prover) -> Result<(), HandshakeError<E>> {
        let proof = prover.prove(self.challenge(own)).await.map_err(HandshakeError::Prover)?;
        Ok(wire::send(&mut self.tls, Step::Proof(proof)).await?)
    }

    async fn check<P, E, F>(
        &mut self,
        peer: Side,
        check: impl FnOnce(UnverifiedProof) -> F,
    ) -> Result<P, HandshakeError<E>>
    where
        F: Future<Output = Result<P, Rejection<E>>>,
    {
        let proof = match wire::receive(&mut self.tls).await? {
            Step::Proof(proof) => proof,
            // Only an initiator may refuse here. A responder has seen no proof yet, and is itself
            // still unauthenticated.
            Step::Refuse(reason) if matches!(peer, Side::Initiator) => {
                return Err(HandshakeError::Refused(reason));
            }
            Step::Refuse(_) | Step::Accept(()) => {
                return Err(violation("expected a proof, found a verdict").into());
            }
        };
        match check(UnverifiedProof { proof, challenge: self.challenge(peer) }).await {
            Ok(peer) => Ok(peer),
            Err(Rejection { cause, reason_for_peer }) => {
                // The peer is refused even if sending the reason fails.
                if let Some(reason_for_peer) = reason_for_peer {
                    drop(wire::send(&mut self.tls, Step::refuse(&reason_for_peer)).await);
                }
                drop(self.tls.shutdown().await);
                Err(HandshakeError::Rejected(cause))
            }
        }
    }
}
