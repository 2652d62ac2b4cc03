//! Connections to upstreams. The host dials, so only the certificate tells who answered.

use std::io;
use std::sync::Mutex;
use std::time::Duration;

use http::header::{COOKIE, HOST};
use http::{HeaderValue, Request, Response, Uri, Version};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::ServerName;
use sealroom_rules::{Destination, Protocol};
use tokio::io::BufReader;
use tokio_util::sync::CancellationToken;

use crate::messages::{
    Body, CONNECTION_WINDOW_BYTES, MAX_BUFFER_BYTES, MAX_HEADER_BYTES, Refusal, STREAM_WINDOW_BYTES,
};
use crate::{Io, Policy, Proxy, lock};

const CONNECT_DEADLINE: Duration = Duration::from_secs(30);
const READ_BYTES: usize = 64 << 10;
const MAX_KEPT: usize = 4;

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

impl Pool {
    pub(crate) async fn send(
        &self,
        proxy: &Proxy,
        policy: &Policy,
        route: &Route,
        request: Request<Body>,
    ) -> Result<Response<Incoming>, Refusal> {
        let send = async {
            if policy.connections.is_cancelled() {
                return Err(io::Error::other(
                    "the sandbox's rules or labels changed meanwhile; try again",
                ));
            }
            let mut sender = match self.take(route) {
                Some(sender) => sender,
                None => {
                    tokio::time::timeout(CONNECT_DEADLINE, proxy.connect(policy, route)).await??
                }
            };
            let response = sender.send(route, request)?;
            self.keep(route, &policy.connections, sender);
            response.await.map_err(io::Error::other)
        };
        send.await.map_err(|error| Refusal::failed(&route.destination, &error))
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
    ) -> io::Result<Sender> {
        // TLS alone would read 4 KiB at a time.
        let stream =
            BufReader::with_capacity(READ_BYTES, self.services.dial(destination, policy).await?);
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
