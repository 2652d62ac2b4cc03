//! A TCP connection whose reader never takes cut data for the whole.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// Dropped before a shutdown, it ends in a reset.
#[derive(Debug)]
pub struct Resetting {
    stream: TcpStream,
    is_shut_down: bool,
}

impl From<TcpStream> for Resetting {
    fn from(stream: TcpStream) -> Self {
        // Only latency depends on it.
        drop(stream.set_nodelay(true));
        Self { stream, is_shut_down: false }
    }
}

impl Drop for Resetting {
    fn drop(&mut self) {
        if !self.is_shut_down {
            drop(self.stream.set_zero_linger());
        }
    }
}

impl AsyncRead for Resetting {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Resetting {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_shutdown(context))?;
        self.is_shut_down = true;
        Poll::Ready(Ok(()))
    }
}
