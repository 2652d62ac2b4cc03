//! Cutting the connections that were allowed before the rules changed or the sandbox gained a data-classification label (a mark
//! such as `phi`, which restricts where it may connect).

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::sync::WaitForCancellationFutureOwned;

use crate::Policy;

/// A stream through which no further byte passes once its policy is replaced, whichever task holds it.
pub struct Cancellable<S> {
    stream: S,
    token: tokio_util::sync::CancellationToken,
    cancelled: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl Policy {
    /// Ties `stream` to this policy, which must be the one that allowed it.
    pub fn cancellable<S>(&self, stream: S) -> Cancellable<S> {
        let token = self.connections.clone();
        Cancellable { stream, cancelled: Box::pin(token.clone().cancelled_owned()), token }
    }
}

impl<S: Unpin> Cancellable<S> {
    fn pass<T>(
        &mut self,
        context: &mut Context<'_>,
        poll: impl FnOnce(Pin<&mut S>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if !self.token.is_cancelled() {
            let polled = poll(Pin::new(&mut self.stream), context);
            if polled.is_ready() || self.cancelled.as_mut().poll(context).is_pending() {
                return polled;
            }
        }
        Poll::Ready(Err(io::Error::new(
            io::ErrorKind::ConnectionAborted,
            "the sandbox's rules or labels have changed",
        )))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Cancellable<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.pass(context, |stream, context| stream.poll_read(context, buffer))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Cancellable<S> {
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
