//! The proxy's side of each request.
//!
//! The proxy is unprivileged, and asks the attester for whatever needs a key, the host or the verifier. A peer
//! is another sandbox that this one calls, or is called by.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use sealroom_credentials::card_signature::CardSignature;
use sealroom_credentials::http_signature::{HttpRequest, SignatureHeaders};
use sealroom_handshake::PeerChallenge;
use sealroom_identity::{PublicKey, SandboxId};
use sealroom_rules::Destination;
use sealroom_util::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UnixStream};

use crate::connection::exchange_blocking;
use crate::{
    Bytes, CallError, Connection, Consent, PeerAdmission, Presentation, Question, REQUEST_SOCKET,
    Request, Secret,
};

/// Asks the attester. Dropping a call cancels it.
#[derive(Debug, Clone, Copy)]
pub struct AttesterClient;

async fn send(request: &Request) -> io::Result<Connection> {
    let mut connection = Connection(UnixStream::connect(format!("\0{REQUEST_SOCKET}")).await?);
    connection.send(request).await.map(|()| connection)
}

async fn ask<T: DeserializeOwned>(request: Request) -> Result<T, CallError> {
    let mut connection = send(&request).await?;
    drop(request);
    connection.receive().await?
}

async fn open(request: Request) -> Result<Relayed, CallError> {
    let mut connection = send(&request).await?;
    connection.receive::<Result<(), CallError>>().await?.map(|()| Relayed(connection.0))
}

impl AttesterClient {
    /// Connects through the host, if the policy still has this `generation` and names `destination`.
    pub async fn dial(
        self,
        destination: Destination,
        generation: u64,
    ) -> Result<Relayed, CallError> {
        open(Request::Dial { destination, generation }).await
    }

    /// Connects to a sandbox, if the verifier says that it may be a peer.
    pub async fn dial_peer(self, id: SandboxId) -> Result<Relayed, CallError> {
        open(Request::DialPeer(id)).await
    }

    /// Connects to a port of the workload's.
    pub async fn dial_workload(self, port: u16) -> Result<TcpStream, CallError> {
        let mut connection = send(&Request::DialWorkload(port)).await?;
        let (reply, socket) = connection.receive_with::<Result<(), CallError>>().await?;
        reply?;
        let socket = socket.ok_or_else(|| CallError::unavailable("too many open connections"))?;
        Ok(TcpStream::from_std(socket.into())?)
    }

    /// Waits for the verifier's decision.
    pub async fn consult(self, question: Question) -> Result<Consent, CallError> {
        ask(Request::Consult(question)).await
    }

    /// A JWT SVID, if the verifier allows these audiences.
    pub async fn issue_jwt_svid(self, audiences: Vec<String>) -> Result<Secret, CallError> {
        ask(Request::IssueJwtSvid(audiences)).await
    }

    /// The verifier's date. The host controls the guest's own clock.
    pub async fn date(self) -> Result<Timestamp, CallError> {
        ask(Request::GetDate).await
    }

    /// Asks the verifier whether the holder of `key` and `credential` may be a peer.
    pub async fn admit_peer(
        self,
        key: PublicKey,
        credential: &[u8],
    ) -> Result<PeerAdmission, CallError> {
        ask(Request::AdmitPeer { key, credential: Bytes(credential.to_vec()) }).await
    }

    /// Signs a TLS handshake with the attester key. It blocks, since rustls cannot await a signer.
    pub fn sign_tls_handshake(self, message: &[u8]) -> Result<Vec<u8>, CallError> {
        let address = SocketAddr::from_abstract_name(REQUEST_SOCKET)?;
        let socket = std::os::unix::net::UnixStream::connect_addr(&address)?;
        let request = Request::SignTlsHandshake(Bytes(message.to_vec()));
        exchange_blocking::<Result<Bytes, CallError>>(socket, &request)?.map(|it| it.0)
    }

    /// The encoded proof for a peer, with fresh evidence.
    pub async fn prove_to_peer(self, challenge: PeerChallenge) -> Result<Bytes, CallError> {
        ask(Request::ProveToPeer(challenge)).await
    }

    /// A Verifiable Presentation of the sandbox's credential.
    pub async fn present(self, presentation: Presentation) -> Result<String, CallError> {
        ask(Request::Present(presentation)).await
    }

    /// Signs `request` as the sandbox's `did:wba`.
    pub async fn sign_http_request(
        self,
        request: HttpRequest,
    ) -> Result<SignatureHeaders, CallError> {
        ask(Request::SignHttpRequest(request)).await
    }

    /// Signs an A2A agent card with the DID key.
    pub async fn sign_card(self, card: Value) -> Result<CardSignature, CallError> {
        ask(Request::SignCard(card)).await
    }
}

/// A stream of the guest's multiplexed channel to the host, which the attester relays until this is dropped.
/// Shutting it down does nothing: the protocol inside marks its own end, and the attester treats a closed socket
/// as a disconnection.
pub struct Relayed(pub UnixStream);

impl AsyncRead for Relayed {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl AsyncWrite for Relayed {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
