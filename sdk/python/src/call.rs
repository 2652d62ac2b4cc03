//! Work on Rust's threads, whose events Python waits for without the GIL, or on an event loop.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, PoisonError};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use tokio::io::AsyncWrite;
use tokio::sync::{Mutex, mpsc};
use tokio_util::sync::{CancellationToken, PollSender};

use crate::failure::Failure;
use crate::notifier::Notifier;

/// Past this many unread events, the work waits.
const QUEUE_LENGTH: usize = 256;
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);
const WORKERS: usize = 2;

type Payload = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;
type Event = Result<(&'static str, Payload), Failure>;
type Received = Option<(&'static str, Py<PyAny>)>;

pub(crate) trait ForPython: for<'py> IntoPyObject<'py> + Send + 'static {}
impl<T: for<'py> IntoPyObject<'py> + Send + 'static> ForPython for T {}

fn event(name: &'static str, value: impl ForPython) -> Event {
    Ok((name, Box::new(|py| value.into_py_any(py))))
}

/// The threads of one process. A fork has none of them, and starts its own.
#[derive(Clone, Copy)]
pub(crate) struct Runtime {
    process: u32,
    threads: &'static tokio::runtime::Runtime,
}

impl Runtime {
    pub(crate) fn current() -> Result<Self, Failure> {
        static CURRENT: std::sync::Mutex<Option<Runtime>> = std::sync::Mutex::new(None);
        let mut current = CURRENT.lock().unwrap_or_else(PoisonError::into_inner);
        let process = std::process::id();
        if let Some(runtime) = current.filter(|it| it.process == process) {
            return Ok(runtime);
        }
        let threads = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(WORKERS)
            .thread_name("sealroom")
            .enable_all()
            .build();
        Ok(*current.insert(Self {
            process,
            threads: Box::leak(Box::new(threads.map_err(Failure::unavailable)?)),
        }))
    }

    fn is_own(self) -> bool {
        self.process == std::process::id()
    }

    fn threads(self) -> Result<&'static tokio::runtime::Runtime, Failure> {
        self.is_own().then_some(self.threads).ok_or_else(|| {
            Failure::input("this object was made before a fork; connect again in this process")
        })
    }

    /// Starts work that decides for itself what a cancellation stops.
    pub(crate) fn start<T: ForPython, F>(
        self,
        work: impl FnOnce(Events, CancellationToken) -> F,
    ) -> PyResult<Call>
    where
        F: Future<Output = Result<T, Failure>> + Send + 'static,
    {
        let (sender, queue) = mpsc::channel(QUEUE_LENGTH);
        let cancellation = CancellationToken::new();
        let work = work(Events(sender.clone()), cancellation.clone());
        self.threads()?.spawn(async move {
            let end = work.await.and_then(|value| event("end", value));
            drop(sender.send(end).await);
        });
        Ok(Call {
            runtime: self,
            inbox: Arc::new(Mutex::new(Inbox { queue, next: None })),
            cancellation,
        })
    }

    /// Starts work that is simply dropped when the call is cancelled.
    pub(crate) fn stream<T: ForPython, F>(self, work: impl FnOnce(Events) -> F) -> PyResult<Call>
    where
        F: Future<Output = Result<T, Failure>> + Send + 'static,
    {
        self.start(|events, cancellation| {
            let work = cancellation.run_until_cancelled_owned(work(events));
            async {
                work.await.unwrap_or_else(|| Err(Failure::new("other", "the call was cancelled")))
            }
        })
    }
}

/// Sends events to Python before the work's final result.
#[derive(Clone)]
pub(crate) struct Events(mpsc::Sender<Event>);

impl Events {
    pub(crate) async fn send(&self, name: &'static str, value: impl ForPython) {
        // Sending fails only after a cancellation.
        drop(self.0.send(event(name, value)).await);
    }

    /// Drops the event if the queue is half full, so that it never blocks a more important one.
    pub(crate) fn send_if_room(&self, name: &'static str, value: impl ForPython) {
        if self.0.capacity() > QUEUE_LENGTH / 2 {
            drop(self.0.try_send(event(name, value)));
        }
    }

    pub(crate) fn writer(&self, name: &'static str) -> impl AsyncWrite + Unpin + use<> {
        Writer(name, PollSender::new(self.0.clone()))
    }
}

struct Writer(&'static str, PollSender<Event>);

impl AsyncWrite for Writer {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let reserved = ready!(self.1.poll_reserve(context));
        let name = self.0;
        let sent = reserved.and_then(|()| self.1.send_item(event(name, bytes.to_vec())));
        Poll::Ready(sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// An event waits in `next`, so that none is lost when a wait is abandoned.
struct Inbox {
    queue: mpsc::Receiver<Event>,
    next: Option<Event>,
}

fn finished() -> Event {
    Err(Failure::new("other", "the call is over"))
}

async fn wait_for_event(inbox: &Mutex<Inbox>) {
    let mut inbox = inbox.lock().await;
    if inbox.next.is_none() {
        inbox.next = Some(inbox.queue.recv().await.unwrap_or_else(finished));
    }
}

/// A running call. Each event is a name and a value, and the last is `end` or an exception.
/// Dropping the call cancels it.
#[pyclass(frozen, module = "sealroom._native")]
pub(crate) struct Call {
    runtime: Runtime,
    inbox: Arc<Mutex<Inbox>>,
    cancellation: CancellationToken,
}

#[pymethods]
impl Call {
    fn poll(&self, py: Python<'_>) -> PyResult<Received> {
        self.runtime.threads()?;
        let event = self
            .inbox
            .try_lock()
            .ok()
            .and_then(|mut inbox| inbox.next.take().or_else(|| inbox.queue.try_recv().ok()));
        event.transpose()?.map(|(name, payload)| Ok((name, payload(py)?))).transpose()
    }

    /// `None` after the timeout. A signal's handler runs meanwhile, and may raise.
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Received> {
        let threads = self.runtime.threads()?;
        let start = Instant::now();
        loop {
            py.check_signals()?;
            let received = self.poll(py)?;
            if received.is_some()
                || timeout.is_some_and(|limit| start.elapsed().as_secs_f64() >= limit)
            {
                return Ok(received);
            }
            py.detach(|| {
                threads.block_on(async {
                    drop(tokio::time::timeout(SIGNAL_INTERVAL, wait_for_event(&self.inbox)).await)
                })
            });
        }
    }

    /// Sends `wait_id` to `notifier` once an event has arrived, unless the returned call is
    /// cancelled first.
    fn on_event(&self, notifier: &Notifier, wait_id: u64) -> PyResult<Self> {
        let inbox = Arc::clone(&self.inbox);
        let notify = notifier.callback(wait_id);
        self.runtime.stream(|_| async move {
            wait_for_event(&inbox).await;
            notify();
            Ok(())
        })
    }

    fn cancel(&self) {
        if self.runtime.is_own() {
            self.cancellation.cancel();
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.cancel();
    }
}
