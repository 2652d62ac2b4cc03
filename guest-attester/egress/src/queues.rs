//! The limits on what runs at once. Whatever is past a limit waits its turn.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use crate::Io;
use crate::messages::Refusal;

const DEADLINE: Duration = Duration::from_secs(300);

pub(crate) struct Queue {
    limit: usize,
    /// What the limit counts.
    unit: &'static str,
    permits: Arc<Semaphore>,
    waiting: watch::Sender<usize>,
}

/// Counts as waiting until it is dropped.
struct Waiting<'a>(&'a watch::Sender<usize>);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

impl Queue {
    pub(crate) fn new(limit: usize, unit: &'static str) -> Self {
        Self { limit, unit, permits: Arc::new(Semaphore::new(limit)), waiting: Default::default() }
    }

    pub(crate) fn take_now(&self, count: u32) -> Result<OwnedSemaphorePermit, Refusal> {
        Arc::clone(&self.permits).try_acquire_many_owned(count).map_err(|_| {
            Refusal::busy(format_args!("a sandbox has at most {} {}", self.limit, self.unit))
        })
    }

    pub(crate) async fn take(&self, count: u32) -> Result<OwnedSemaphorePermit, Refusal> {
        if let Ok(permit) = self.take_now(count) {
            return Ok(permit);
        }
        self.waiting.send_modify(|count| *count += 1);
        let _waiting = Waiting(&self.waiting);
        let permit = Arc::clone(&self.permits).acquire_many_owned(count);
        tokio::time::timeout(DEADLINE, permit).await.ok().and_then(Result::ok).ok_or_else(|| {
            Refusal::busy(format_args!(
                "a sandbox has at most {} {}, and none ended within {} s",
                self.limit,
                self.unit,
                DEADLINE.as_secs()
            ))
        })
    }

    /// How many wait.
    pub(crate) fn waiting(&self) -> watch::Receiver<usize> {
        self.waiting.subscribe()
    }
}

/// A connection that keeps its permit until it is dropped.
pub(crate) struct Counted {
    pub(crate) stream: Box<dyn Io>,
    pub(crate) _permit: OwnedSemaphorePermit,
}

impl AsyncRead for Counted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Counted {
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
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
