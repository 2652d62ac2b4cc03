//! The receiving side of a call between peers (two sandboxes). It trusts no claim that the caller's proxy makes
//! about itself, since another owner may have built that proxy.

use std::convert::Infallible;
use std::sync::{Arc, PoisonError};

use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use sealroom_credentials::http_signature::SignatureHeaders;
use sealroom_ipc::Relayed;
use sealroom_peer::Peer;
use sealroom_util::Timestamp;

use super::Peers;
use super::limits::{
    CONNECTION_WINDOW_BYTES, MAX_HEADER_BYTES, MAX_STREAMS, PING_DEADLINE, PING_INTERVAL,
    STREAM_WINDOW_BYTES,
};
use super::messages::{self, Address, Body, Failure, MAX_DIGESTED_BYTES, WAS_HTTP2};

impl Peers {
    /// Serves one peer. Nothing from a refused peer reaches the workload.
    pub(crate) async fn answer(self: Arc<Self>, stream: Relayed) {
        let Ok(endpoint) = self.endpoint() else { return };
        let Ok(stream) = endpoint.accept(stream).await else { return };
        let peer = Arc::clone(stream.peer());
        let service = service_fn(move |request| {
            let peers = Arc::clone(&self);
            let peer = Arc::clone(&peer);
            async move {
                Ok::<_, Infallible>(
                    peers.deliver(&peer, request).await.unwrap_or_else(Failure::into_response),
                )
            }
        });
        let served = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_DEADLINE)
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_HEADER_BYTES)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        drop(served.await);
    }

    async fn deliver(
        &self,
        peer: &Peer,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Failure> {
        let permit = self.incoming.take()?;
        let (mut head, body) = request.into_parts();
        let address = Address::of(&head)?;
        if address.sandbox != self.agents.identity()?.subject.spiffe_id.sandbox
            || head.method == Method::CONNECT
        {
            return Err(Failure::new(
                StatusCode::MISDIRECTED_REQUEST,
                "a sandbox does not forward requests to other hosts",
            ));
        }

        if !self.policy.borrow().rules.peer_ports.contains(&address.port) {
            let cause = format_args!(
                "this sandbox takes no peer on port {0}; its workload needs --peer-port {0}",
                address.port
            );
            return Err(Failure::new(StatusCode::FORBIDDEN, cause.to_string()));
        }

        let header = |name| {
            head.headers
                .get(name)
                .map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
        };
        let signature = SignatureHeaders {
            input: header("signature-input").unwrap_or_default(),
            signature: header("signature").unwrap_or_default(),
            content_digest: header("content-digest"),
        };
        let (digested, body) = if signature.content_digest.is_some() {
            let bytes = messages::collected(body, MAX_DIGESTED_BYTES).await?;
            (Some(bytes.clone()), messages::whole(bytes))
        } else {
            (None, messages::streamed(body))
        };
        let covered = address.signed_part(&head, digested.as_ref());
        let signer = (peer.did_wba().unwrap_or_default(), peer.did_key());
        let checked = self.signatures.lock().unwrap_or_else(PoisonError::into_inner).check(
            &covered,
            &signature,
            signer,
            Timestamp::now(),
        );
        checked.map_err(|refusal| Failure::new(StatusCode::UNAUTHORIZED, refusal))?;

        let was_http2 = head.headers.contains_key(WAS_HTTP2);
        messages::identify_peer(&mut head.headers, peer)?;
        messages::set_signature(&mut head.headers, signature)?;
        let request = Request::from_parts(head, permit.held_by(body));
        Ok(self.agents.deliver(address, request, was_http2).await?.map(|body| permit.held_by(body)))
    }
}
