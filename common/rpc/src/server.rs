//! The gRPC server.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::Status;
use tonic::body::Body;
use tower_service::Service;

use crate::{
    CONNECTION_WINDOW_BYTES, MAX_CONCURRENT_CALLS, MAX_FRAME_BYTES, MAX_HEADER_BYTES,
    PING_DEADLINE, PING_INTERVAL, STREAM_WINDOW_BYTES,
};

/// How long the calls on a closing connection may still take.
pub const GRACE: Duration = Duration::from_secs(5);

/// What [`serve`] takes: a generated server, or something that routes to several.
pub trait Grpc:
    Service<
        http::Request<Incoming>,
        Response = http::Response<Body>,
        Error = Infallible,
        Future: Send + 'static,
    > + Clone
{
}

impl<S> Grpc for S where
    S: Service<
            http::Request<Incoming>,
            Response = http::Response<Body>,
            Error = Infallible,
            Future: Send + 'static,
        > + Clone
{
}

/// Answers calls on `stream` until it closes. Handlers get `peer` back from [`peer`].
pub async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    service: impl Grpc,
    peer: impl Send + Sync + 'static,
) {
    serve_until(stream, service, peer, std::future::pending()).await;
}

/// Like [`serve`], but takes no new call once `closing` ends.
pub async fn serve_until(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    service: impl Grpc,
    peer: impl Send + Sync + 'static,
    closing: impl Future<Output = ()>,
) {
    let peer = Arc::new(peer);
    let handler = hyper::service::service_fn(move |mut request: http::Request<Incoming>| {
        request.extensions_mut().insert(Arc::clone(&peer));
        // Generated servers are always ready.
        service.clone().call(request)
    });
    let connection = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        // A client that is paused at its terminal answers no ping, and should keep its command.
        .keep_alive_timeout(8 * PING_DEADLINE)
        .max_concurrent_streams(MAX_CONCURRENT_CALLS)
        .max_frame_size(MAX_FRAME_BYTES)
        .max_header_list_size(MAX_HEADER_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .serve_connection(TokioIo::new(stream), handler);
    let mut connection = std::pin::pin!(connection);
    let served = tokio::select! {
        served = &mut connection => served,
        () = closing => {
            connection.as_mut().graceful_shutdown();
            tokio::time::timeout(GRACE, connection).await.unwrap_or(Ok(()))
        }
    };
    if let Err(error) = served {
        tracing::debug!(%error, "a connection ended");
    }
}

/// Who the connection of `request` was authenticated as.
pub fn peer<P: Send + Sync + 'static>(
    request: &tonic::Request<impl Sized>,
) -> Result<Arc<P>, Status> {
    let peer = request.extensions().get().cloned();
    peer.ok_or_else(|| Status::unauthenticated("the connection is not authenticated"))
}

/// A service that hands each call to a function, which may check it and choose a generated server.
#[derive(Clone)]
pub struct Router<F>(pub F);

impl<F, A> Service<http::Request<Incoming>> for Router<F>
where
    F: Fn(http::Request<Incoming>) -> A,
    A: Future<Output = Result<http::Response<Body>, Infallible>>,
{
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = A;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Incoming>) -> A {
        self.0(request)
    }
}
