//! Where the workload's calls to `ID.sandbox.internal` arrive, whatever their port.

use std::convert::Infallible;
use std::sync::Arc;

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use sealroom_guest_boot::contract::NAME_SERVER;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio_stream::wrappers::TcpListenerStream;

use super::limits::{CONNECTION_WINDOW_BYTES, MAX_HEADER_BYTES, MAX_STREAMS, STREAM_WINDOW_BYTES};
use super::messages::Failure;
use super::{Peers, names};
use crate::accept::accept;

const DNS_PORT: u16 = 53;
const MAX_CONNECTIONS: usize = 256;

impl Peers {
    pub(crate) fn start_proxy(self: &Arc<Self>) -> anyhow::Result<()> {
        let socket = std::net::UdpSocket::bind((NAME_SERVER, DNS_PORT))?;
        socket.set_nonblocking(true)?;
        tokio::spawn(names::serve(UdpSocket::from_std(socket)?));

        let (listener, steering) = sealroom_guest_boot::steer_every_port(names::PROXY_ADDRESS)?;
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
            let peers = Arc::clone(&self);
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
