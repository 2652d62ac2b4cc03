//! Connections to upstreams. The host dials, so only the certificate tells who answered.

use std::error::Error;
use std::io;
use std::sync::Mutex;
use std::time::Duration;

use http::header::{CONNECTION, CONTENT_LENGTH, COOKIE, HOST, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderValue, Request, Response, Uri, Version};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::ServerName;
use sealroom_rules::{Destination, Protocol};
use tokio::io::BufReader;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use crate::ambiguity::has_unusual_body;
use crate::messages::{
    Body, CONNECTION_WINDOW_BYTES, MAX_BUFFER_BYTES, MAX_HEADER_BYTES, Refusal, STREAM_WINDOW_BYTES,
};
use crate::queues::Counted;
use crate::replay::Replay;
use crate::{Io, Policy, Proxy, lock};

const CONNECT_DEADLINE: Duration = Duration::from_secs(30);
const READ_BYTES: usize = 64 << 10;
const MAX_KEPT: usize = 4;
const MAX_ATTEMPTS: usize = 3;

#[derive(Clone, PartialEq)]
pub(crate) struct Route {
    pub(crate) protocol: Protocol,
    pub(crate) destination: Destination,
    pub(crate) offer_http2: bool,
}

enum Sender {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

/// The upstream connections that one connection of the workload has used. They close when it does.
#[derive(Default)]
pub(crate) struct Pool(Mutex<Vec<(Route, CancellationToken, Sender)>>);

pub(crate) fn path_of(uri: &Uri) -> &str {
    uri.path_and_query().map_or("/", |path| path.as_str())
}

/// Whether the request was never sent, or HTTP/2 promises that the server did nothing with it (RFC 9113, section
/// 8.7).
fn is_unprocessed(error: &hyper::Error) -> bool {
    let http2 = error.source().and_then(|cause| cause.downcast_ref::<h2::Error>());
    error.is_canceled()
        || http2.is_some_and(|it| {
            it.is_remote() && (it.is_go_away() || it.reason() == Some(h2::Reason::REFUSED_STREAM))
        })
}

impl Pool {
    /// A request that an upstream turns away as it closes a connection goes on a new one. So does one that
    /// `may_repeat`, if a kept connection closes under it, although the server may have acted on it.
    pub(crate) async fn send(
        &self,
        proxy: &Proxy,
        policy: &Policy,
        route: &Route,
        head: Parts,
        replay: &Replay,
        may_repeat: bool,
    ) -> Result<Response<Incoming>, Refusal> {
        let failed = |error: &dyn Error| Refusal::failed(&route.destination, error);
        let mut cause = None;
        for _ in 0..MAX_ATTEMPTS {
            let Some(body) = replay.attempt() else { break };
            let is_last = has_unusual_body(&head.method, &body);
            if policy.connections.is_cancelled() {
                let changed = "the sandbox's rules or labels changed meanwhile; try again";
                return Err(failed(&io::Error::other(changed)));
            }
            let kept = cause.is_none().then(|| self.take(route)).flatten();
            let may_be_stale = kept.is_some() && may_repeat;
            let mut sender = match kept {
                Some(sender) => sender,
                None => {
                    let connect = proxy.connect(policy, route, proxy.upstreams.take(1).await?);
                    let connected = tokio::time::timeout(CONNECT_DEADLINE, connect).await;
                    connected.unwrap_or_else(|late| Err(late.into())).map_err(|it| failed(&it))?
                }
            };
            let request = Request::from_parts(head.clone(), body);
            let response = sender.send(route, request).map_err(|error| failed(&error))?;
            if (is_last && matches!(sender, Sender::Http1(_)))
                || *proxy.upstreams.waiting().borrow() > 0
            {
                drop(sender);
            } else {
                self.keep(route, &policy.connections, sender);
            }
            match response.await {
                Ok(response) => return Ok(response),
                Err(error)
                    if is_unprocessed(&error) || may_be_stale && error.is_incomplete_message() =>
                {
                    cause = Some(error);
                }
                Err(error) => return Err(failed(&error)),
            }
        }
        Err(failed(&cause.map_or_else(|| io::ErrorKind::BrokenPipe.into(), io::Error::other)))
    }

    /// Gives up the kept connections whenever a request waits for one. Those in use close once their responses
    /// end. It never returns.
    pub(crate) async fn yield_to_others(&self, proxy: &Proxy) {
        let mut waiting = proxy.upstreams.waiting();
        while waiting.changed().await.is_ok() {
            if *waiting.borrow_and_update() > 0 {
                lock(&self.0).clear();
            }
        }
    }

    fn take(&self, wanted: &Route) -> Option<Sender> {
        let mut kept = lock(&self.0);
        kept.retain(|(_, token, sender)| !token.is_cancelled() && !sender.is_closed());
        let found = kept.iter().position(|(route, _, sender)| {
            route == wanted && !matches!(sender, Sender::Http1(busy) if !busy.is_ready())
        })?;
        Some(kept.remove(found).2)
    }

    fn keep(&self, route: &Route, token: &CancellationToken, sender: Sender) {
        let mut kept = lock(&self.0);
        if kept.len() == MAX_KEPT {
            kept.remove(0);
        }
        kept.push((route.clone(), token.clone(), sender));
    }
}

pub(crate) async fn send_once(
    stream: Box<dyn Io>,
    route: &Route,
    request: Request<Body>,
) -> Result<Response<Incoming>, Refusal> {
    let send = async {
        Sender::start(stream, false).await?.send(route, request)?.await.map_err(io::Error::other)
    };
    send.await.map_err(|error| Refusal::failed(&route.destination, &error))
}

impl Proxy {
    async fn connect(
        &self,
        policy: &Policy,
        Route { protocol, destination, offer_http2 }: &Route,
        permit: OwnedSemaphorePermit,
    ) -> io::Result<Sender> {
        let stream = self.services.dial(destination, policy).await?;
        // TLS alone would read 4 KiB at a time.
        let stream = BufReader::with_capacity(READ_BYTES, Counted { stream, _permit: permit });
        if *protocol == Protocol::Http {
            return Sender::start(policy.cancellable(stream), false).await;
        }
        let name =
            ServerName::try_from(destination.host.as_str().to_owned()).map_err(io::Error::other)?;
        let stream = self
            .trust
            .connector(
                self.services.public_roots(),
                policy.rules.trusted_for(&destination.host).cloned().collect(),
                *offer_http2,
            )?
            .connect(name, stream)
            .await?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Sender::start(policy.cancellable(stream), is_http2).await
    }
}

impl Sender {
    /// A connection's failure reaches the workload through its requests.
    async fn start(stream: impl Io, is_http2: bool) -> io::Result<Self> {
        let stream = TokioIo::new(stream);
        if is_http2 {
            let mut client = http2::Builder::new(TokioExecutor::new());
            client
                .initial_stream_window_size(STREAM_WINDOW_BYTES)
                .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
                .max_send_buf_size(MAX_BUFFER_BYTES)
                .max_header_list_size(MAX_HEADER_BYTES);
            let (sender, connection) = client.handshake(stream).await.map_err(io::Error::other)?;
            tokio::spawn(connection);
            return Ok(Self::Http2(sender));
        }
        let (sender, connection) = http1::Builder::new()
            .title_case_headers(true)
            .max_buf_size(MAX_BUFFER_BYTES)
            .handshake(stream)
            .await
            .map_err(io::Error::other)?;
        tokio::spawn(connection.with_upgrades());
        Ok(Self::Http1(sender))
    }

    fn is_closed(&self) -> bool {
        match self {
            Self::Http1(sender) => sender.is_closed(),
            Self::Http2(sender) => sender.is_closed(),
        }
    }

    /// The host in the request is the route's, whatever the workload wrote.
    fn send(
        &mut self,
        route: &Route,
        request: Request<Body>,
    ) -> io::Result<impl Future<Output = hyper::Result<Response<Incoming>>> + use<>> {
        type Answer =
            std::pin::Pin<Box<dyn Future<Output = hyper::Result<Response<Incoming>>> + Send>>;
        let (mut head, body) = request.into_parts();
        let authority = route.destination.authority(route.protocol);
        let uri = Uri::builder().path_and_query(path_of(&head.uri));
        Ok(match self {
            Self::Http2(sender) => {
                head.uri =
                    uri.scheme("https").authority(authority).build().map_err(io::Error::other)?;
                Box::pin(sender.send_request(Request::from_parts(head, body))) as Answer
            }
            Self::Http1(sender) => {
                head.uri = uri.build().map_err(io::Error::other)?;
                head.version = Version::HTTP_11;
                head.headers.insert(HOST, authority.try_into().map_err(io::Error::other)?);
                if has_unusual_body(&head.method, &body) {
                    // A server that ignores the body must not read it as the next request.
                    head.headers.insert(CONNECTION, HeaderValue::from_static("close"));
                    // Unless it is told, hyper leaves out such a body of unknown length.
                    if !head.headers.contains_key(CONTENT_LENGTH) {
                        head.headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
                    }
                }
                // HTTP/2 may split this header, and HTTP/1.1 must not.
                let cookies: Vec<_> =
                    head.headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
                if cookies.len() > 1 {
                    head.headers.insert(
                        COOKIE,
                        cookies.join(&b"; "[..]).try_into().map_err(io::Error::other)?,
                    );
                }
                Box::pin(sender.send_request(Request::from_parts(head, body)))
            }
        })
    }
}
