//! Cutting the connections that older rules or fewer labels allowed.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::watch;

/// Once it is closed, no further byte passes a stream behind it, whichever task holds that.
#[derive(Clone, Default)]
pub struct Fence(watch::Sender<bool>);

/// A stream behind a [`Fence`].
pub struct Fenced<S> {
    stream: S,
    fence: Fence,
    closing: Pin<Box<dyn Future<Output = ()> + Send + Sync>>,
}

impl Fence {
    /// Puts `stream` behind it. Take the fence before the decision that allows the stream.
    pub fn around<S>(&self, stream: S) -> Fenced<S> {
        let mut state = self.0.subscribe();
        Fenced {
            stream,
            fence: self.clone(),
            closing: Box::pin(async move { drop(state.wait_for(|is_closed| *is_closed).await) }),
        }
    }

    /// Whether it has cut its streams.
    pub(crate) fn is_closed(&self) -> bool {
        *self.0.borrow()
    }

    pub(crate) fn close(self) {
        self.0.send_replace(true);
    }
}

impl<S: Unpin> Fenced<S> {
    fn pass<T>(
        &mut self,
        context: &mut Context<'_>,
        poll: impl FnOnce(Pin<&mut S>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if !self.fence.is_closed() {
            let polled = poll(Pin::new(&mut self.stream), context);
            if polled.is_ready() || self.closing.as_mut().poll(context).is_pending() {
                return polled;
            }
        }
        Poll::Ready(Err(io::Error::new(
            io::ErrorKind::ConnectionAborted,
            "the sandbox's rules or labels have changed",
        )))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Fenced<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.pass(context, |stream, context| stream.poll_read(context, buffer))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Fenced<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.pass(context, |stream, context| stream.poll_write(context, bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.pass(context, AsyncWrite::poll_flush)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.pass(context, AsyncWrite::poll_shutdown)
    }
}
