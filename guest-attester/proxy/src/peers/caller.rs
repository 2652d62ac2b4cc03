//! The calling proxy: it checks the attestation of the peer (the sandbox that is called), signs each request,
//! and checks the peer's A2A agent card.

use std::sync::{Arc, PoisonError};
use std::time::Duration;

use http::header::{CONTENT_LENGTH, HOST, UPGRADE};
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use hyper::body::Body as _;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use sealroom_agents::a2a::CARD_PATH;
use sealroom_channel::MAX_PEER_STREAMS;
use sealroom_ipc::{AttesterClient, CallError};
use sealroom_peer::{Error, Peer, Refusal, SandboxId, Target};

use super::Peers;
use super::limits::{
    CONNECTION_WINDOW_BYTES, MAX_HEADER_BYTES, PING_DEADLINE, PING_INTERVAL, STREAM_WINDOW_BYTES,
};
use super::messages::{self, Address, Body, Failure, MAX_DIGESTED_BYTES, WAS_HTTP2};

/// Covers the host's search for the peer, the handshake, and waiting for another request's handshake.
const CONNECT_DEADLINE: Duration = Duration::from_secs(50);

pub(super) type Slot = tokio::sync::Mutex<Option<PeerConnection>>;

/// An attested connection to a peer.
#[derive(Clone)]
pub(super) struct PeerConnection {
    sender: http2::SendRequest<Body>,
    peer: Arc<Peer>,
}

impl Peers {
    pub(super) async fn call(&self, request: Request<Body>) -> Result<Response<Body>, Failure> {
        let (head, body) = request.into_parts();
        let address = Address::of(&head)?;
        if head.headers.get(UPGRADE).is_some_and(|protocol| protocol != "h2c") {
            return Err(Failure::new(
                StatusCode::NOT_IMPLEMENTED,
                "peers cannot upgrade a connection",
            ));
        }
        let wants_card = head.method == Method::GET && head.uri.path() == CARD_PATH;
        let permit = self.outgoing.take()?;
        let mut call = self.connection(address.sandbox).await?;
        let sent = call
            .sender
            .send_request(self.signed(address, head, body).await?.map(|body| permit.held_by(body)))
            .await;
        let lost =
            |error| Failure::unreachable(format_args!("lost sandbox {}: {error}", address.sandbox));
        let (mut head, body) = sent.map_err(lost)?.into_parts();

        messages::identify_peer(&mut head.headers, &call.peer)?;
        if !wants_card || head.status.is_client_error() || head.status.is_server_error() {
            return Ok(Response::from_parts(head, permit.held_by(messages::streamed(body))));
        }
        let card = messages::collected(body, sealroom_credentials::MAX_BYTES).await?;
        call.peer.check_card(&card).map_err(|refusal| refused(address.sandbox, &refusal))?;
        head.status = StatusCode::OK;
        Ok(Response::from_parts(head, messages::whole(card)))
    }

    async fn signed(
        &self,
        address: Address,
        mut head: Parts,
        body: Body,
    ) -> Result<Request<Body>, Failure> {
        let is_short = body
            .size_hint()
            .exact()
            .is_some_and(|size| (1..=MAX_DIGESTED_BYTES as u64).contains(&size));
        let (digested, body) = if is_short && head.headers.contains_key(CONTENT_LENGTH) {
            let bytes = messages::collected(body, MAX_DIGESTED_BYTES).await?;
            (Some(bytes.clone()), messages::whole(bytes))
        } else {
            (None, messages::streamed(body))
        };
        let covered = address.signed_part(&head, digested.as_ref());
        let signature = AttesterClient
            .sign_http_request(covered.clone())
            .await
            .map_err(Failure::bad_request)?;

        messages::scrub(&mut head.headers);
        head.headers.remove(HOST);
        messages::set_signature(&mut head.headers, signature)?;
        if head.version == Version::HTTP_2 {
            head.headers.insert(WAS_HTTP2, HeaderValue::from_static("1"));
        }
        head.uri = covered.url.parse().map_err(Failure::bad_request)?;
        head.version = Version::HTTP_2;
        Ok(Request::from_parts(head, body))
    }

    /// The cached connection to `id`, or a new one.
    async fn connection(&self, id: SandboxId) -> Result<PeerConnection, Failure> {
        let connect = async {
            let slot = self.slot(id);
            let mut slot = slot.lock().await;
            let cached = slot.take().filter(|call| !call.sender.is_closed());
            let call = match cached {
                Some(call) => call,
                None => self.connect(id).await?,
            };
            Ok(slot.insert(call).clone())
        };
        let late = |_| Failure::unreachable(format_args!("sandbox {id} did not answer in time"));
        tokio::time::timeout(CONNECT_DEADLINE, connect).await.map_err(late)?
    }

    fn slot(&self, id: SandboxId) -> Arc<Slot> {
        let mut calls = self.calls.lock().unwrap_or_else(PoisonError::into_inner);
        // The host limits the connections to peers, so drop the unused ones.
        if calls.len() >= MAX_PEER_STREAMS / 2 {
            calls.retain(|other, slot| *other == id || Arc::strong_count(slot) > 1);
        }
        Arc::clone(calls.entry(id).or_default())
    }

    async fn connect(&self, id: SandboxId) -> Result<PeerConnection, Failure> {
        let unreachable = |cause: &dyn std::fmt::Display| {
            Failure::unreachable(format_args!("cannot reach sandbox {id}: {cause}"))
        };
        let endpoint = self.endpoint()?;
        let stream = AttesterClient.dial_peer(id).await.map_err(|error| match error {
            CallError::Unavailable(_) => unreachable(&error),
            _ => refused(id, &error),
        })?;
        let stream =
            endpoint.connect(stream, Target::Sandbox(id)).await.map_err(|error| match error {
                Error::Rejected(Refusal::Undecided(_)) => unreachable(&error),
                Error::Rejected(refusal) => refused(id, &refusal),
                Error::Refused(_) => Failure::refused(format_args!("sandbox {id}: {error}")),
                _ => unreachable(&error),
            })?;
        let peer = Arc::clone(stream.peer());
        let mut client = http2::Builder::new(TokioExecutor::new());
        client
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_DEADLINE)
            .max_header_list_size(MAX_HEADER_BYTES)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
        let (sender, connection) =
            client.handshake(TokioIo::new(stream)).await.map_err(|error| unreachable(&error))?;
        // Its failure reaches the workload through its calls.
        tokio::spawn(connection);
        Ok(PeerConnection { sender, peer })
    }
}

fn refused(id: SandboxId, refusal: &dyn std::fmt::Display) -> Failure {
    Failure::refused(format_args!("this sandbox refuses sandbox {id}: {refusal}"))
}
