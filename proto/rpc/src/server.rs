//! The answering side.

use std::convert::Infallible;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::Status;
use tonic::body::Body;

use crate::{
    CONNECTION_WINDOW_BYTES, MAX_HEADER_BYTES, PING_DEADLINE, PING_INTERVAL, STREAM_WINDOW_BYTES,
};

const MAX_CONCURRENT_CALLS: u32 = 256;

/// Answers calls on `stream` until it closes. Handlers get `peer` back from [`peer`].
pub async fn serve<S, P>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    service: S,
    peer: P,
) where
    S: tower_service::Service<
            http::Request<Incoming>,
            Response = http::Response<Body>,
            Error = Infallible,
        > + Clone,
    S::Future: Send + 'static,
    P: Send + Sync + 'static,
{
    let peer = Arc::new(peer);
    let handler = hyper::service::service_fn(move |mut request: http::Request<Incoming>| {
        request.extensions_mut().insert(Arc::clone(&peer));
        // Generated servers are always ready.
        service.clone().call(request)
    });
    let served = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        // A client that is paused at its terminal answers no ping, and should keep its command.
        .keep_alive_timeout(8 * PING_DEADLINE)
        .max_concurrent_streams(MAX_CONCURRENT_CALLS)
        .max_header_list_size(MAX_HEADER_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .serve_connection(TokioIo::new(stream), handler)
        .await;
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
