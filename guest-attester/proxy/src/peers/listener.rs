//! Where the workload's calls to `ID.sandbox.internal` arrive, whatever their port.

use std::convert::Infallible;
use std::sync::Arc;

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use sealroom_egress::discarding_the_rest;
use tokio::net::TcpStream;

use super::Peers;
use super::limits::{CONNECTION_WINDOW_BYTES, MAX_HEADER_BYTES, MAX_STREAMS, STREAM_WINDOW_BYTES};
use super::messages::Failure;

impl Peers {
    pub(crate) async fn serve_workload(self: Arc<Self>, socket: TcpStream) {
        drop(socket.set_nodelay(true));
        let service = service_fn(move |request| {
            let peers = Arc::clone(&self);
            let request = discarding_the_rest(request);
            async move {
                Ok::<_, Infallible>(
                    peers.call(request).await.unwrap_or_else(Failure::into_response),
                )
            }
        });
        let mut server = auto::Builder::new(TokioExecutor::new());
        server.http1().timer(TokioTimer::new()).max_buf_size(MAX_HEADER_BYTES as usize);
        server
            .http2()
            .max_concurrent_streams(MAX_STREAMS)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_header_list_size(MAX_HEADER_BYTES);
        drop(server.serve_connection(TokioIo::new(socket), service).await);
    }
}
