//! One VM, as hostd knows it.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use sealroom_channel::{MAX_CLIENT_STREAMS, MAX_PEER_STREAMS, Purpose};
use sealroom_identity::SandboxId;
use sealroom_proto::v1::{LaunchResponse, Stopped};
use sealroom_qemu::Shape;
use sealroom_util::Sha256Digest;
use serde::{Deserialize, Serialize};
use tokio::net::UnixStream;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::launch::Revision;
use crate::sockets;
use crate::supervisor::protocol::{End, Report, SUPERVISOR_SOCKET};
use crate::sync::lock;
use crate::tenant::Tenant;

/// In the VM's folder, once a client has the VM.
pub(super) const RECORD: &str = "vm.json";
pub(super) const RECORD_VERSION: u32 = 1;

/// What a later hostd needs to take the VM over.
#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) version: u32,
    /// The ID of the tenant's anchor key, the root key of its trust domain.
    pub(super) tenant: Sha256Digest,
    pub(super) shape: Shape,
    pub(super) owner: Owner,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Owner {
    pub(crate) client: String,
    pub(crate) request_id: String,
}

#[derive(Clone, PartialEq)]
pub(super) enum Assignment {
    Client(Owner),
    /// The VM was started ahead of time, and waits in a warm pool for a client.
    Pool(Revision),
    /// The VM was retired from its pool, and is stopping.
    Retired,
}

pub(crate) struct Vm {
    pub(crate) tenant: Arc<Tenant>,
    pub(super) name: String,
    pub(super) folder: PathBuf,
    pub(super) shape: Shape,
    pub(super) started: Instant,
    pub(super) assignment: Mutex<Assignment>,
    pub(super) id: OnceLock<SandboxId>,
    /// The latest status from the VM's supervisor process. Its `end` is set only once nothing of the VM is left.
    pub(super) report: watch::Sender<Report>,
    /// Notified to send the supervisor `KEEP_RUNNING`.
    pub(super) keep: Notify,
    /// Whether the supervisor is to keep the VM off the processors.
    pub(super) is_suspended: watch::Sender<bool>,
    pub(super) stop: CancellationToken,
    client_slots: Arc<Semaphore>,
    peer_slots: Arc<Semaphore>,
}

impl Vm {
    pub(super) fn new(
        tenant: Arc<Tenant>,
        folder: PathBuf,
        shape: Shape,
        assignment: Assignment,
    ) -> Arc<Self> {
        Arc::new(Self {
            tenant,
            name: folder.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            folder,
            shape,
            started: Instant::now(),
            assignment: Mutex::new(assignment),
            id: OnceLock::new(),
            report: watch::Sender::default(),
            keep: Notify::new(),
            is_suspended: watch::Sender::default(),
            stop: CancellationToken::new(),
            client_slots: Arc::new(Semaphore::new(MAX_CLIENT_STREAMS)),
            peer_slots: Arc::new(Semaphore::new(MAX_PEER_STREAMS)),
        })
    }

    /// `None` while it is in a pool.
    pub(crate) fn owner(&self) -> Option<Owner> {
        match &*lock(&self.assignment) {
            Assignment::Client(owner) => Some(owner.clone()),
            Assignment::Pool(_) | Assignment::Retired => None,
        }
    }

    pub(super) fn is_ready(&self) -> bool {
        self.report.borrow().is_ready
    }

    /// Whether it waits, ready, in a pool.
    pub(super) fn is_warm(&self) -> bool {
        self.is_ready() && matches!(*lock(&self.assignment), Assignment::Pool(_))
    }

    /// Records the VM's owner on disk. From then on the VM outlives this hostd.
    pub(super) fn hand_over(&self, owner: Owner) -> std::io::Result<()> {
        let record = Record {
            version: RECORD_VERSION,
            tenant: self.tenant.config.anchor.key.id(),
            shape: self.shape,
            owner,
        };
        std::fs::write(self.folder.join(RECORD), serde_json::to_vec(&record)?)
            .map(|()| self.keep.notify_one())
    }

    /// Waits until the guest has enrolled (attested to the verifier) or stopped.
    pub(super) async fn launched(&self) -> LaunchResponse {
        drop(
            self.report
                .subscribe()
                .wait_for(|report| report.is_ready || report.end.is_some())
                .await,
        );
        LaunchResponse {
            sandbox_id: self.id.get().map(ToString::to_string).unwrap_or_default(),
            stopped: self
                .report
                .borrow()
                .end
                .clone()
                .map(|End { reason, console }| Stopped { reason, console }),
            warm: false,
        }
    }

    /// A stream into the guest, which counts against its limit while the permit is held.
    pub(crate) async fn open(
        &self,
        purpose: Purpose,
    ) -> Result<(UnixStream, OwnedSemaphorePermit), Status> {
        let slots = if purpose == Purpose::Client { &self.client_slots } else { &self.peer_slots };
        let permit = Arc::clone(slots).try_acquire_owned();
        let permit = permit.map_err(|_| {
            Status::resource_exhausted(format!(
                "a sandbox takes at most {MAX_CLIENT_STREAMS} connections at a time"
            ))
        })?;
        let stream = sockets::connect(&self.folder.join(SUPERVISOR_SOCKET), purpose as u8).await;
        // Clients abandon a sandbox on "not found", so a transient fault must get another code.
        let stream = stream.map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
                Status::not_found("the VM is not running")
            }
            _ => Status::unavailable(format!("cannot reach the VM: {error}")),
        });
        Ok((stream?, permit))
    }

    pub(super) fn retire(&self) {
        *lock(&self.assignment) = Assignment::Retired;
        self.stop.cancel();
    }

    pub(crate) fn begin_stop(&self) {
        self.stop.cancel();
    }

    /// Returns once its processes and files are gone.
    pub(crate) async fn stop(&self) {
        self.begin_stop();
        drop(self.report.subscribe().wait_for(|report| report.end.is_some()).await);
    }
}
