//! Asynchronous I/O on the virtio port that carries the channel to hostd.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::unix::pipe;
use tokio::time::{Sleep, sleep};

/// The unit in which the kernel allocates bounce buffers, so any free one fits such a write.
const SLOT_BYTES: usize = 2048;
/// The size of the driver's receive buffers.
const PAGE_BYTES: usize = 4096;
const RETRY_PAUSE: Duration = Duration::from_millis(1);

pub(crate) fn asynchronous(port: File) -> io::Result<impl AsyncRead + AsyncWrite + Unpin> {
    rustix::fs::fcntl_setfl(&port, rustix::fs::OFlags::NONBLOCK)?;
    // A virtio port polls like a pipe, which is all that these types need.
    let reader = pipe::Receiver::from_owned_fd_unchecked(OwnedFd::from(port.try_clone()?))?;
    let port = pipe::Sender::from_owned_fd_unchecked(port.into())?;
    Ok(tokio::io::join(Paged(reader), Retrying { port, pause: None }))
}

/// The driver answers a `read` from one receive buffer. A `readv` empties one for each of its slices.
struct Paged(pipe::Receiver);

impl AsyncRead for Paged {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            ready!(self.0.poll_read_ready(context))?;
            let pages = buffer.initialize_unfilled().chunks_mut(PAGE_BYTES);
            match self.0.try_read_vectored(&mut Vec::from_iter(pages.map(IoSliceMut::new))) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => return Poll::Ready(read.map(|count| buffer.advance(count))),
            }
        }
    }
}

/// The driver writes 0 bytes when the bounce buffers have no gap for a write. Callers would take that
/// for a closed port, and the guest would end.
struct Retrying<W> {
    port: W,
    pause: Option<Pin<Box<Sleep>>>,
}

impl<W: AsyncWrite + Unpin> AsyncWrite for Retrying<W> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        loop {
            if let Some(pause) = &mut self.pause {
                ready!(pause.as_mut().poll(context));
                self.pause = None;
            }
            for part in [bytes, &bytes[..bytes.len().min(SLOT_BYTES)]] {
                let written = ready!(Pin::new(&mut self.port).poll_write(context, part))?;
                if written > 0 || part.is_empty() {
                    return Poll::Ready(Ok(written));
                }
            }
            self.pause = Some(Box::pin(sleep(RETRY_PAUSE)));
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.port).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.port).poll_shutdown(context)
    }
}
