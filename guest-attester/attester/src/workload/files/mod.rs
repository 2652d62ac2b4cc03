//! A client's calls that read or change files, with no more right to a file than the workload has.

mod copies;
mod folders;
mod locked;
mod paths;
mod watches;

use std::io;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use sealroom_guest_boot::{Confinement, View};
use sealroom_guest_contract::USUAL_HOME;
use sealroom_proto::FILE_USER_HEADER;
use sealroom_proto::v1::FileFault;
use tokio::sync::{OwnedRwLockWriteGuard, RwLock, Semaphore, mpsc, oneshot};
use tonic::{Request, Status, Streaming};

use self::locked::Access;
pub(super) use self::locked::{INPUTS, OUTPUTS, create_client_folders};
use super::launcher::USUAL_USER;
use super::{Authoriser, Disk, QUEUE_LENGTH, Replies};
use crate::verifier::Verifier;

/// Further calls wait their turn.
const MAX_CALLS: usize = 64;
/// A watch does not end by itself, so nothing could wait for its turn.
const MAX_WATCHES: usize = 64;
const CHANGE_DEADLINE: Duration = Duration::from_secs(10);

/// No client changes a file until this is dropped.
pub(super) type WriteBlock = OwnedRwLockWriteGuard<()>;

#[derive(Clone)]
pub(super) struct Files {
    confinement: Arc<Confinement>,
    verifier: Arc<Verifier>,
    disk: Disk,
    is_root: bool,
    permits: Arc<Semaphore>,
    watch_permits: Arc<Semaphore>,
    /// Each call that may change a file holds a read lock on this, and fails if it cannot get one.
    changes: Arc<RwLock<()>>,
    /// Each such call holds a read lock on this too, but waits for it. A checkpoint of the workspace takes the
    /// write lock.
    checkpoints: Arc<RwLock<()>>,
}

/// The sending end of a stream, for a thread.
struct Sink<T>(mpsc::Sender<Result<T, Status>>);

impl<T> Sink<T> {
    fn send(&self, message: T) -> io::Result<()> {
        self.0.blocking_send(Ok(message)).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

async fn block_writes(lock: &Arc<RwLock<()>>) -> io::Result<WriteBlock> {
    let guard = tokio::time::timeout(CHANGE_DEADLINE, Arc::clone(lock).write_owned()).await;
    guard.map_err(|_| io::Error::other("a file is still being copied in"))
}

fn fault(error: &io::Error) -> FileFault {
    match error.kind() {
        io::ErrorKind::NotFound => FileFault::NotFound,
        io::ErrorKind::AlreadyExists => FileFault::Exists,
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => FileFault::Denied,
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => FileFault::NoSpace,
        io::ErrorKind::IsADirectory => FileFault::IsFolder,
        io::ErrorKind::NotADirectory => FileFault::NotFolder,
        _ => FileFault::Other,
    }
}

impl Files {
    pub(super) fn new(confinement: Arc<Confinement>, verifier: Arc<Verifier>, disk: Disk) -> Self {
        Self {
            confinement,
            verifier,
            disk,
            is_root: false,
            permits: Arc::new(Semaphore::new(MAX_CALLS)),
            watch_permits: Arc::new(Semaphore::new(MAX_WATCHES)),
            changes: Arc::default(),
            checkpoints: Arc::default(),
        }
    }

    /// For the user that `request` names.
    pub(super) fn for_call<T>(&self, request: &Request<T>) -> Result<Self, Status> {
        let named = request.metadata().get(FILE_USER_HEADER).map_or(Ok(""), |it| it.to_str());
        let own = &self.confinement.settings().user.name;
        let is_root = match named {
            Ok(name) if ["", USUAL_USER, own].contains(&name) => false,
            Ok("root" | "0") => true,
            _ => {
                let cause = format!("a file call acts as {own} or as root, and as no other user");
                return Err(Status::invalid_argument(cause));
            }
        };
        Ok(Self { is_root, ..self.clone() })
    }

    /// Calls that change files fail until the result is dropped.
    pub(super) async fn refuse_writes(&self) -> io::Result<WriteBlock> {
        block_writes(&self.changes).await
    }

    /// Calls that change files wait until the result is dropped.
    pub(super) async fn delay_writes(&self) -> io::Result<WriteBlock> {
        block_writes(&self.checkpoints).await
    }

    /// The absolute path that `path` names. The rules decide on that, so no spelling evades them.
    async fn resolve(&self, path: &str) -> PathBuf {
        let settings = self.confinement.settings();
        if let Some(at_home) = paths::rebase(path, USUAL_HOME, &settings.user.home) {
            let home = PathBuf::from(&settings.user.home);
            let is_own_folder =
                self.as_workload(Access::Read, USUAL_HOME, USUAL_HOME.into(), move |usual| {
                    Ok(usual.canonicalize()? != home)
                });
            if !is_own_folder.await.unwrap_or(false) {
                return at_home;
            }
        }
        paths::resolve(settings, path)
    }

    /// Returns the path, resolved.
    async fn authorise(&self, access: Access, path: &str) -> Result<PathBuf, Status> {
        let verb = if access == Access::Read { "read" } else { "write" };
        let resolved = self.resolve(path).await;
        let plain: PathBuf = resolved.components().collect();
        let authoriser = Authoriser(Arc::clone(&self.verifier));
        match authoriser.authorise_call(verb, &plain.to_string_lossy()).await {
            Ok(_) => Ok(resolved),
            Err(status) => Err(FileFault::Denied.status(status.message().to_owned())),
        }
    }

    /// [`Self::as_workload`], if the workload's rules allow the call.
    async fn if_authorised<T: Send + 'static>(
        &self,
        access: Access,
        path: String,
        work: impl FnOnce(PathBuf) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let resolved = self.authorise(access, &path).await?;
        self.as_workload(access, &path, resolved, work).await
    }

    /// Runs `work` on a new thread that has the workload's user and view of the files. An error names `path`.
    async fn as_workload<T: Send + 'static>(
        &self,
        access: Access,
        path: &str,
        resolved: PathBuf,
        work: impl FnOnce(PathBuf) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let permit = Arc::clone(&self.permits).acquire_owned().await.map_err(io::Error::other)?;
        let checkpoint_lock = match access {
            Access::Change => Some(Arc::clone(&self.checkpoints).read_owned().await),
            Access::Read => None,
        };
        let change = (access == Access::Change)
            .then(|| Arc::clone(&self.changes).try_read_owned())
            .transpose();
        let change = change.map_err(|_| {
            Status::failed_precondition(
                "the files are closed to changes: a job or a pause has begun",
            )
        })?;
        let is_locked = self.verifier.is_locked();
        let view = match super::children::view(&self.verifier) {
            View::Writable if self.is_root => View::FilesOnly,
            _ if self.is_root => {
                let cause = "the system is read-only, so no file call acts as root";
                return Err(FileFault::Denied.status(cause.to_owned()));
            }
            view => view,
        };
        let confinement = Arc::clone(&self.confinement);
        let (done, outcome) = oneshot::channel();
        std::thread::Builder::new().spawn(move || {
            let outcome = confinement
                .act_as_workload(view)
                // Its kind must not pass for an answer about the file.
                .map_err(io::Error::other)
                .and_then(|()| {
                    if is_locked { locked::confine_thread(access, &resolved) } else { Ok(()) }
                })
                .and_then(|()| work(resolved));
            drop((permit, change, checkpoint_lock));
            drop(done.send(outcome));
        })?;
        outcome
            .await
            .map_err(|_| Status::internal("the call was cut short"))?
            .map_err(|error| fault(&error).status(format!("{path:.4096}: {error}")))
    }

    /// Decodes `requests` on this thread, so that the thread of `work` wakes once for each message, not each frame.
    async fn take_in<T: Send + 'static>(
        &self,
        path: String,
        mut requests: Streaming<T>,
        work: impl FnOnce(PathBuf, mpsc::Receiver<T>) -> io::Result<()> + Send + 'static,
    ) -> Result<(), Status> {
        let (sender, decoded) = mpsc::channel(QUEUE_LENGTH);
        let (waiting, turn) = oneshot::channel::<()>();
        let mut work = pin!(self.if_authorised(Access::Change, path, |path| {
            drop(waiting);
            work(path, decoded)
        }));
        let decode = async move {
            // A call that waits for its turn holds no messages.
            drop(turn.await);
            while let Some(request) = requests.message().await?
                && sender.send(request).await.is_ok()
            {}
            Ok(())
        };
        tokio::select! {
            outcome = &mut work => outcome,
            // The work finds its input cut short, and cleans up.
            decoded = decode => work.await.or_else(|error| decoded.and(Err(error))),
        }
    }

    fn stream<T: Send + 'static>(
        &self,
        path: String,
        work: impl FnOnce(PathBuf, Sink<T>) -> io::Result<()> + Send + 'static,
    ) -> Replies<T> {
        let files = self.clone();
        let (sender, replies) = mpsc::channel(QUEUE_LENGTH);
        let sink = Sink(sender.clone());
        tokio::spawn(async move {
            tokio::select! {
                outcome = files.if_authorised(Access::Read, path, |path| work(path, sink)) => {
                    if let Err(status) = outcome {
                        drop(sender.send(Err(status)).await);
                    }
                }
                () = sender.closed() => {}
            }
        });
        replies.into()
    }
}
