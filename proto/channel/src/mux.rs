//! Many streams over one port, with yamux. The first byte of each says what it is for.

use std::future::poll_fn;
use std::io;
use std::task::Poll;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{mpsc, oneshot};
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};

use crate::batching::Batching;
use crate::invalid;

/// The most client connections that a host relays into one guest at a time.
pub const MAX_CLIENT_STREAMS: usize = 64;
/// The most connections to peers (other sandboxes), and as many from them, that a host relays for one guest at a
/// time.
pub const MAX_PEER_STREAMS: usize = 32;
/// The most connections to the network that a host relays for one guest at a time.
pub const MAX_EGRESS_STREAMS: usize = 128;
/// The most requests to its storage that a host serves for one guest at a time.
pub const MAX_STORAGE_STREAMS: usize = 32;
/// yamux takes no further stream once past this, so it leaves room for streams that are still closing.
const MAX_STREAMS: usize = 4 * (MAX_CLIENT_STREAMS + MAX_PEER_STREAMS + MAX_EGRESS_STREAMS);
/// yamux gives each stream 256 KiB, and shares the rest among those that its window holds back.
const RECEIVE_WINDOW_BYTES: usize = MAX_STREAMS * (256 << 10) + (2 << 20);
const LABEL_DEADLINE: Duration = Duration::from_secs(30);

/// The host's answer when it has found the peer. Only the handshake tells who that is.
pub const PEER_FOUND: u8 = 1;

/// One stream of the channel.
pub type Stream = Compat<yamux::Stream>;

/// An end of the channel.
#[derive(Debug, Clone, Copy)]
pub enum Side {
    /// The attester.
    Guest,
    /// The host daemon.
    Host,
}

/// What a stream is for. None of them lets the host tell the guest to do anything.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// From the guest, empty: it has attested to its verifier, and waits for a client to take it.
    Ready = 1,
    /// From the guest: a connection to its verifier.
    Verifier = 2,
    /// From the host: a connection from a client.
    Client = 3,
    /// From the guest: a connection to the sandbox whose ID follows. The host answers with one byte,
    /// [`PEER_FOUND`] or another.
    ToPeer = 4,
    /// From the host: a connection from another sandbox.
    FromPeer = 5,
    /// From the guest: a TCP connection to the destination that follows as [`crate::text`]. After the
    /// host's [`crate::outcome`], the rest is [`crate::Framed`].
    Egress = 6,
    /// From the guest: one request of [`crate::storage`].
    Storage = 7,
}

/// Opens streams.
#[derive(Debug, Clone)]
pub struct Opener(mpsc::Sender<oneshot::Sender<yamux::Stream>>);

impl Opener {
    /// Opens a stream to the other side.
    pub async fn open(&self, purpose: Purpose) -> io::Result<Stream> {
        let closed = || io::Error::new(io::ErrorKind::BrokenPipe, "the channel is closed");
        let (reply, opened) = oneshot::channel();
        self.0.send(reply).await.map_err(|_| closed())?;
        let mut stream = opened.await.map_err(|_| closed())?.compat();
        stream.write_u8(purpose as u8).await?;
        stream.flush().await?;
        Ok(stream)
    }
}

/// The streams that the other side opens. Dropping this closes the channel.
#[derive(Debug)]
pub struct Incoming(mpsc::Receiver<yamux::Stream>);

impl Incoming {
    /// The next stream, or `None` once the channel has closed.
    pub async fn next(&mut self) -> Option<Unlabelled> {
        self.0.recv().await.map(|stream| Unlabelled(stream.compat()))
    }
}

/// A stream whose purpose has not been read yet.
#[derive(Debug)]
pub struct Unlabelled(Stream);

impl Unlabelled {
    /// Reads the purpose, within a deadline.
    pub async fn label(mut self) -> io::Result<(Purpose, Stream)> {
        let byte = tokio::time::timeout(LABEL_DEADLINE, self.0.read_u8()).await??;
        [
            Purpose::Ready,
            Purpose::Verifier,
            Purpose::Client,
            Purpose::ToPeer,
            Purpose::FromPeer,
            Purpose::Egress,
            Purpose::Storage,
        ]
        .into_iter()
        .find(|purpose| *purpose as u8 == byte)
        .map(|purpose| (purpose, self.0))
        .ok_or_else(|| invalid(format!("unknown stream purpose {byte}")))
    }
}

/// Starts multiplexing on `port`, after the greeting.
pub fn multiplex(
    port: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    side: Side,
) -> (Opener, Incoming) {
    let mut config = yamux::Config::default();
    config.set_max_num_streams(MAX_STREAMS);
    config.set_max_connection_receive_window(Some(RECEIVE_WINDOW_BYTES));
    config.set_split_send_size(256 << 10);
    let mode = match side {
        Side::Guest => yamux::Mode::Client,
        Side::Host => yamux::Mode::Server,
    };
    let port = BufReader::new(Batching::new(port));
    let mut connection = yamux::Connection::new(port.compat(), config, mode);
    let (opener, mut requests) = mpsc::channel::<oneshot::Sender<_>>(MAX_STREAMS);
    let (arrivals, incoming) = mpsc::channel(MAX_CLIENT_STREAMS + MAX_EGRESS_STREAMS);

    tokio::spawn(async move {
        let mut waiting = None;
        let drive = poll_fn(|context| {
            loop {
                if waiting.is_none()
                    && let Poll::Ready(request) = requests.poll_recv(context)
                {
                    waiting = request;
                }
                if waiting.is_some()
                    && let Poll::Ready(opened) = connection.poll_new_outbound(context)
                {
                    let (Some(reply), Ok(stream)) = (waiting.take(), opened) else {
                        return Poll::Ready(());
                    };
                    // A stream that nobody takes is reset when it is dropped, here and below.
                    drop(reply.send(stream));
                    continue;
                }
                let Some(Ok(stream)) = std::task::ready!(connection.poll_next_inbound(context))
                else {
                    return Poll::Ready(());
                };
                drop(arrivals.try_send(stream));
                // In a backlog, the streams that came before get a chance to close.
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
        });
        tokio::select! {
            () = drive => {}
            () = arrivals.closed() => {}
        }
    });
    (Opener(opener), Incoming(incoming))
}
