//! The gRPC client transport.

use std::pin::Pin;
use std::task::{Context, Poll};

use http::uri::{Authority, Scheme, Uri};
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::body::Body;

use crate::{
    CONNECTION_WINDOW_BYTES, MAX_FRAME_BYTES, MAX_HEADER_BYTES, PING_DEADLINE, PING_INTERVAL,
    STREAM_WINDOW_BYTES,
};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// One connection for generated clients to call over. It never reconnects: a new connection needs
/// a new proof of who is at the other end.
#[derive(Debug, Clone)]
pub struct Transport {
    sender: http2::SendRequest<Body>,
    header: Option<(&'static str, http::HeaderValue)>,
}

impl Transport {
    /// Starts HTTP/2 on `stream`.
    pub async fn new(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> std::io::Result<Self> {
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_DEADLINE)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(MAX_FRAME_BYTES)
            .max_header_list_size(MAX_HEADER_BYTES)
            .handshake(TokioIo::new(stream))
            .await
            .map_err(std::io::Error::other)?;
        // Its failure reaches the callers through their calls.
        tokio::spawn(connection);
        Ok(Self { sender, header: None })
    }

    /// The same connection, with this header on each call.
    #[must_use]
    pub fn with_header(&self, name: &'static str, value: http::HeaderValue) -> Self {
        Self { sender: self.sender.clone(), header: Some((name, value)) }
    }

    /// Whether the connection has ended.
    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }
}

impl tower_service::Service<http::Request<Body>> for Transport {
    type Response = http::Response<Incoming>;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, BoxError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        // A closed connection fails in `call`, where tonic keeps the error's source.
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        let mut sender = self.sender.clone();
        if let Some((name, value)) = self.header.clone() {
            request.headers_mut().insert(name, value);
        }
        Box::pin(async move {
            let mut uri = request.uri().clone().into_parts();
            uri.scheme = Some(Scheme::HTTPS);
            uri.authority = Some(Authority::from_static("sealroom"));
            *request.uri_mut() = Uri::from_parts(uri)?;
            Ok(sender.send_request(request).await?)
        })
    }
}
