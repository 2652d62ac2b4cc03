//! File calls, with no more right to a file than the workload has.

mod copies;
mod folders;
mod watches;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sealroom_guest_boot::{Confinement, WORKSPACE};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tonic::{Code, Status};

use super::{QUEUE_LENGTH, Replies};

const MAX_CALLS: usize = 64;

#[derive(Clone)]
pub(super) struct Files {
    confinement: Arc<Confinement>,
    places: Arc<Semaphore>,
}

/// The sending end of a stream, for a thread.
struct Sink<T>(mpsc::Sender<Result<T, Status>>);

impl<T> Sink<T> {
    fn send(&self, message: T) -> io::Result<()> {
        self.0.blocking_send(Ok(message)).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

fn resolve(path: &str) -> PathBuf {
    Path::new(WORKSPACE).join(path)
}

impl Files {
    pub(super) fn new(confinement: Arc<Confinement>) -> Self {
        Self { confinement, places: Arc::new(Semaphore::new(MAX_CALLS)) }
    }

    /// Runs `work` on a thread of its own that the kernel takes for the workload.
    async fn as_workload<T: Send + 'static>(
        &self,
        path: String,
        work: impl FnOnce(PathBuf) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let place = Arc::clone(&self.places).try_acquire_owned();
        let place = place.map_err(|_| {
            Status::failed_precondition(format!(
                "a sandbox takes at most {MAX_CALLS} file calls at a time"
            ))
        })?;
        let (confinement, resolved, (done, outcome)) =
            (Arc::clone(&self.confinement), resolve(&path), oneshot::channel());
        std::thread::Builder::new().spawn(move || {
            let outcome = confinement.act_as_workload().and_then(|()| work(resolved));
            drop(place);
            drop(done.send(outcome));
        })?;
        outcome.await.map_err(|_| Status::internal("the call was cut short"))?.map_err(|error| {
            let code = match error.kind() {
                io::ErrorKind::NotFound => Code::NotFound,
                io::ErrorKind::AlreadyExists => Code::AlreadyExists,
                io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
                    Code::PermissionDenied
                }
                _ => Code::FailedPrecondition,
            };
            Status::new(code, format!("{path:.4096}: {error}"))
        })
    }

    fn stream<T: Send + 'static>(
        &self,
        path: String,
        work: impl FnOnce(PathBuf, Sink<T>) -> io::Result<()> + Send + 'static,
    ) -> Replies<T> {
        let (files, (sender, replies)) = (self.clone(), mpsc::channel(QUEUE_LENGTH));
        let sink = Sink(sender.clone());
        tokio::spawn(async move {
            if let Err(status) = files.as_workload(path, |path| work(path, sink)).await {
                drop(sender.send(Err(status)).await);
            }
        });
        replies.into()
    }
}
