//! A TCP connection whose reader can tell truncated data from complete data.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// A TCP stream that sends a reset if it is dropped before `shutdown`.
#[derive(Debug)]
pub struct ResetOnDrop {
    stream: TcpStream,
}

impl From<TcpStream> for ResetOnDrop {
    fn from(stream: TcpStream) -> Self {
        // A failure affects only latency.
        drop(stream.set_nodelay(true));
        // Set now and not on drop, so that it holds if this process is killed.
        drop(stream.set_zero_linger());
        Self { stream }
    }
}

impl AsyncRead for ResetOnDrop {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for ResetOnDrop {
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
        Poll::Ready(socket2::SockRef::from(&self.stream).set_linger(None))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn only_a_shutdown_ends_cleanly_even_if_no_destructor_runs() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        for (shuts_down, expected) in [(true, Ok(0)), (false, Err(io::ErrorKind::ConnectionReset))]
        {
            let mut reader = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            let mut writer = ResetOnDrop::from(listener.accept().await.unwrap().0);
            assert!(writer.stream.nodelay().unwrap(), "a second small write would wait 40 ms");
            if shuts_down {
                writer.shutdown().await.unwrap();
            }
            // As the kernel closes it for a process that is killed.
            drop(writer.stream);
            assert_eq!(reader.read(&mut [0]).await.map_err(|error| error.kind()), expected);
        }
    }
}
