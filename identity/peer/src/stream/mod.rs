//! A connection that both sides have accepted, and on which they attest again at an interval (a
//! *renewal*).
//!
//! The application reads and writes the TLS connection (the *wire*) directly. A background task
//! shares it only during a renewal.

mod frames;
mod renewals;
mod wire;

use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use sealroom_handshake::{Binding, Connection, DEADLINE};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::sync::oneshot;

use self::wire::{Shared, User};
use crate::{Endpoint, Judge, Peer};

/// What a handshake agreed.
pub(crate) struct Terms {
    pub(crate) peer: Arc<Peer>,
    pub(crate) binding: Binding,
    pub(crate) interval: Duration,
}

/// Bytes to and from a verified peer.
///
/// Reads and writes fail once a renewal is refused, or is late by the interval (30 s at least).
/// Renewals queue behind data, so data that either side leaves unread for that long ends it too.
/// Call `shutdown` before dropping it, or the peer treats the data as truncated.
pub struct Stream<S> {
    wire: Arc<Shared<S>>,
    peer: Arc<Peer>,
    _alive: oneshot::Sender<Infallible>,
}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream<S> {
    pub(crate) fn start(
        connection: Connection<S>,
        terms: Terms,
        endpoint: Endpoint<impl Judge, impl sealroom_handshake::Prover + Send + 'static>,
    ) -> Self {
        let wire = Arc::new(Shared::new(connection));
        let peer = Arc::clone(&terms.peer);
        let (alive, dropped) = oneshot::channel();
        let shared = Arc::clone(&wire);
        tokio::spawn(async move {
            tokio::select! {
                () = renewals::run(&shared, &terms, endpoint) => {}
                _ = dropped => {
                    if let Some(connection) = shared.take_if_ended() {
                        drop(tokio::time::timeout(2 * terms.interval.max(DEADLINE), Box::pin(linger(connection))).await);
                    }
                }
            }
        });
        Self { wire, peer, _alive: alive }
    }
}

impl<S> Stream<S> {
    /// The peer, as the handshake found it. Each renewal must find the same VM.
    pub fn peer(&self) -> &Arc<Peer> {
        &self.peer
    }
}

impl<S> std::fmt::Debug for Stream<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Stream").field("peer", &self.peer).finish_non_exhaustive()
    }
}

/// Shuts down, and drains what the peer still sends. A renewal's nonce that reached a closed socket
/// would reset it, and lose what the peer has not read yet.
async fn linger(mut connection: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<u64> {
    connection.shutdown().await?;
    tokio::io::copy(&mut connection, &mut tokio::io::sink()).await
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Stream<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.wire.poll(User::Reader, context, |wire, context| wire.poll_read(context, buffer))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Stream<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.wire.poll(User::Writer, context, |wire, context| wire.poll_write(context, parts))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.wire.poll(User::Writer, context, wire::Wire::poll_flush)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.wire.poll(User::Writer, context, wire::Wire::poll_end)
    }
}
