//! Where the workload's calls to `ID.sandbox.internal` arrive, whatever their port.

use std::convert::Infallible;
use std::sync::Arc;

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use sealroom_egress::discarding_the_rest;
use sealroom_guest_boot::Steered;
use tokio::net::{TcpListener, TcpStream};
use tokio_stream::wrappers::TcpListenerStream;

use super::Peers;
use super::limits::{CONNECTION_WINDOW_BYTES, MAX_HEADER_BYTES, MAX_STREAMS, STREAM_WINDOW_BYTES};
use super::messages::Failure;
use crate::accept::accept;

/// Every port of this address leads to the proxy.
pub(crate) const PROXY_ADDRESS: std::net::Ipv4Addr = std::net::Ipv4Addr::new(127, 0, 0, 2);
const MAX_CONNECTIONS: usize = 256;

impl Peers {
    pub(crate) fn start_proxy(self: &Arc<Self>) -> anyhow::Result<()> {
        let (listener, steering) =
            sealroom_guest_boot::steer_every_port(Steered::Only(PROXY_ADDRESS))?;
        listener.set_nonblocking(true)?;
        let (listener, peers) =
            (TcpListenerStream::new(TcpListener::from_std(listener)?), Arc::clone(self));
        tokio::spawn(async move {
            accept(listener, MAX_CONNECTIONS, |socket| Arc::clone(&peers).proxy(socket)).await;
            drop(steering);
        });
        Ok(())
    }

    async fn proxy(self: Arc<Self>, socket: TcpStream) {
        drop(socket.set_nodelay(true));
        let service = service_fn(move |request| {
            let (peers, request) = (Arc::clone(&self), discarding_the_rest(request));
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
