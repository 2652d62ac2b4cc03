//! Starting a guest.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use sealroom_identity::{SandboxId, WorkloadName, WorkspaceName};
use sealroom_image::Image;
use sealroom_proto::v1;

use crate::client::whole_seconds;
use crate::placement::Launched;
use crate::streams::from_sandbox;
use crate::{Client, Error, ErrorKind, Filter, Sandbox};

const DEFAULT_MEMORY_MIB: u32 = 512;

/// The VM to ask for.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LaunchOptions {
    /// The number of vCPUs. The image must have a variant for it.
    pub cpus: u32,
    /// Memory in MiB, which also holds the guest's files. 0 for what the workspace was saved with, or else 512.
    pub memory_mib: u32,
    /// Puts `/workspace` on an encrypted scratch disk of this size, at most 32 times the memory. 0 for what the workspace was saved with, or else none.
    pub disk_mib: u32,
    /// Fills `/workspace` from this sealed workspace, for [`Client::pause`] to keep. It is made if it is new.
    pub workspace: Option<WorkspaceName>,
    /// How often the workspace is saved while it changes. The default is 5 minutes.
    pub checkpoint_interval: Option<Duration>,
    /// Makes it a sandbox for [`crate::Jobs::start`], which is locked whatever its workload.
    pub job: bool,
    /// An image to launch in place of the workload's. The guest must be of it, and the workload's policy still judges it.
    pub image: Option<Image>,
    /// From the claim. The default is an hour, and the most is 30 days.
    pub lifetime: Option<Duration>,
    /// For finding it again. The verifier keeps them, and the host does not see them.
    pub labels: BTreeMap<String, String>,
    /// A repeat with the same ID gets the same sandbox, while that lives.
    pub request_id: Option<String>,
}

impl Default for LaunchOptions {
    fn default() -> Self {
        Self {
            cpus: 1,
            memory_mib: 0,
            checkpoint_interval: None,
            disk_mib: 0,
            workspace: None,
            job: false,
            image: None,
            lifetime: None,
            labels: BTreeMap::new(),
            request_id: None,
        }
    }
}

impl LaunchOptions {
    pub(crate) fn setup(&self) -> v1::Setup {
        let workspace = self.workspace.as_ref().map(ToString::to_string).unwrap_or_default();
        v1::Setup {
            disk_mib: self.disk_mib,
            memory_mib: if workspace.is_empty() { 0 } else { self.memory_mib },
            workspace,
            is_job: self.job,
            checkpoint_seconds: self.checkpoint_interval.map_or(0, whole_seconds),
        }
    }
}

impl Client {
    /// With its sizes filled in. It waits for a workspace that is still being saved.
    pub(crate) async fn completed(&self, options: &LaunchOptions) -> Result<LaunchOptions, Error> {
        let saved = match &options.workspace {
            Some(name) => self
                .workspaces()
                .after_final_save(name)
                .await?
                .map(|it| (it.memory_mib, it.disk_mib)),
            None => None,
        };
        let (memory_mib, disk_mib) = saved.unwrap_or_default();
        let first_given = |sizes: &[u32]| sizes.iter().copied().find(|size| *size > 0).unwrap_or(0);
        Ok(LaunchOptions {
            memory_mib: first_given(&[options.memory_mib, memory_mib, DEFAULT_MEMORY_MIB]),
            disk_mib: first_given(&[options.disk_mib, disk_mib]),
            ..options.clone()
        })
    }

    /// Launches a guest, attests it and claims it. Its secrets are in place when this returns.
    pub async fn create_sandbox(
        &self,
        workload: &WorkloadName,
        options: &LaunchOptions,
    ) -> Result<Sandbox, Error> {
        self.create_sandbox_unless(workload, options, std::future::pending()).await
    }

    /// Like [`Self::create_sandbox`], but gives up if `cancelled` ends before the claim begins.
    /// Dropping the future during the claim could leave a sandbox whose ID nobody was told.
    pub async fn create_sandbox_unless(
        &self,
        name: &WorkloadName,
        options: &LaunchOptions,
        cancelled: impl Future<Output = ()>,
    ) -> Result<Sandbox, Error> {
        let mut cancelled = pin!(cancelled);
        let mut may_be_warm = true;
        let options = &tokio::select! {
            options = self.completed(options) => options?,
            () = &mut cancelled => return Err(Error::new(ErrorKind::Cancelled, "the launch was cancelled")),
        };
        if let Some(sandbox) = self.created_before(name, options).await? {
            return Ok(sandbox);
        }
        loop {
            let launch = async {
                let workload = self.workloads().get(name).await?;
                let launched = self.launch_anywhere(&workload, options, may_be_warm).await?;
                // A pause may have begun while the guest booted.
                self.completed(options).await.map(|_| (launched, workload))
            };
            let (Launched { host, id, is_warm }, workload) = tokio::select! {
                launched = launch => launched?,
                () = &mut cancelled => return Err(Error::new(ErrorKind::Cancelled, "the launch was cancelled")),
            };
            let error =
                match self.claim_on(std::slice::from_ref(host), id, &workload, options).await {
                    Ok(sandbox) => return self.await_setup(sandbox, options, cancelled).await,
                    Err(error) => error,
                };
            // Another call may have won, or this one's answer may have been lost.
            let twin = self.created_before(name, options).await;
            // This revokes nothing, since the host could have named any sandbox.
            if twin.as_ref().is_ok_and(|twin| twin.as_ref().is_none_or(|twin| twin.id() != id)) {
                drop(host.stop_vm(id, false).await);
            }
            match twin? {
                Some(twin) => return Ok(twin),
                // It may have gone stale while it waited.
                None if is_warm && may_be_warm && error.kind() != ErrorKind::Input => {
                    may_be_warm = false
                }
                None => return Err(error),
            }
        }
    }

    /// A large workspace takes its time. A sandbox that is not set up must not keep its lease.
    pub(crate) async fn await_setup(
        &self,
        sandbox: Sandbox,
        options: &LaunchOptions,
        cancelled: impl Future<Output = ()>,
    ) -> Result<Sandbox, Error> {
        if options.setup() == v1::Setup::default() {
            return Ok(sandbox);
        }
        let mut guest = sandbox.guest();
        let error = tokio::select! {
            ready = guest.await_ready(v1::AwaitReadyRequest {}) => match ready {
                Ok(_) => return Ok(sandbox),
                Err(status) => self.explain_loss(sandbox.id(), from_sandbox(status)).await,
            },
            () = cancelled => Error::new(ErrorKind::Cancelled, "the launch was cancelled"),
            ended = self.ending(sandbox.id()) => ended,
        };
        drop(self.discard(sandbox.id()).await);
        Err(error)
    }

    async fn created_before(
        &self,
        workload: &WorkloadName,
        options: &LaunchOptions,
    ) -> Result<Option<Sandbox>, Error> {
        let Some(request_id) = options.request_id.clone().filter(|id| !id.is_empty()) else {
            return Ok(None);
        };
        match self
            .sandboxes(&Filter { request_id: Some(request_id), ..Filter::default() })
            .await?
            .first()
        {
            None => Ok(None),
            Some(earlier)
                if (&earlier.workload, earlier.disk_mib, &earlier.workspace, earlier.job)
                    == (workload, options.disk_mib, &options.workspace, options.job)
                    && self
                        .digest_asked_for(options)?
                        .is_none_or(|it| it == earlier.measurement) =>
            {
                let ready = async {
                    self.await_setup(
                        self.connect(earlier.id).await?,
                        options,
                        std::future::pending(),
                    )
                    .await
                };
                ready.await.map(Some).map_err(|error| {
                    error.with_line(format!(
                        "This request ID made sandbox {}. Kill that to use the ID anew.",
                        earlier.id
                    ))
                })
            }
            Some(earlier) => Err(Error::new(
                ErrorKind::Conflict,
                format!(
                    "this request ID made sandbox {} of workload {}, which is not what is asked for now",
                    earlier.id, earlier.workload
                ),
            )),
        }
    }

    /// Launches a guest and leaves it waiting, with no secret, for [`Self::claim`]. The ID is only
    /// the host's word until then. A guest that nobody claims stops itself.
    pub async fn launch(
        &self,
        workload: &WorkloadName,
        options: &LaunchOptions,
    ) -> Result<SandboxId, Error> {
        let options = &self.completed(options).await?;
        Ok(self.launch_anywhere(&self.workloads().get(workload).await?, options, true).await?.id)
    }
}
