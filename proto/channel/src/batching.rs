//! Joins yamux's frames into few writes.
//!
//! yamux writes a frame's header and its body apart, and flushes after each frame. In a guest every write to
//! the port costs an exit to the host, and an interrupt.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf};

/// A larger frame is written without a copy.
const BUFFER_BYTES: usize = 96 << 10;

/// Flushes before each read, and not when asked. yamux turns to reading once it has nothing more to write.
pub(crate) struct Batching<P>(BufWriter<P>);

impl<P: AsyncWrite> Batching<P> {
    pub(crate) fn new(port: P) -> Self {
        Self(BufWriter::with_capacity(BUFFER_BYTES, port))
    }
}

impl<P: AsyncRead + AsyncWrite + Unpin> AsyncRead for Batching<P> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.0.buffer().is_empty() {
            // If both ends stopped reading until they could write, neither would go on.
            let _is_done = Pin::new(&mut self.0).poll_flush(context)?;
        }
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl<P: AsyncWrite + Unpin> AsyncWrite for Batching<P> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_read_sends_what_was_written_and_does_not_wait_for_that() {
        let (near, mut far) = duplex(4);
        let mut near = Batching::new(near);
        for part in [b"ab", b"cd", b"ef"] {
            near.write_all(part).await.and(near.flush().await).unwrap();
        }
        let patience = std::time::Duration::from_secs(1);
        tokio::time::timeout(patience, far.read_u8()).await.unwrap_err();

        for expected in ["abcd", "ef"] {
            far.write_u8(7).await.unwrap();
            assert_eq!(tokio::time::timeout(patience, near.read_u8()).await.unwrap().unwrap(), 7);
            let mut arrived = Vec::new();
            tokio::time::timeout(patience, far.read_buf(&mut arrived)).await.unwrap().unwrap();
            assert_eq!(arrived, expected.as_bytes());
        }
    }
}
