//! Starting a guest.
//!
//! To claim a booted guest is to take it as this client's sandbox, by a signed request to the
//! verifier. A warm guest is one that the host booted ahead of any request. A workspace is an
//! encrypted ("sealed") copy of `/workspace` that outlives its sandbox.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use sealroom_identity::{SandboxId, WorkloadName, WorkspaceName};
use sealroom_image::Image;
use sealroom_proto::v1;

use sealroom_util::Printable;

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
    /// Memory in MiB, which also holds the guest's files. 0 means the size that the workspace was
    /// saved with, or else 512.
    pub memory_mib: u32,
    /// Puts `/workspace` on an encrypted scratch disk of this size, at most 32 times the memory. 0
    /// means the size that the workspace was saved with, or else no disk.
    pub disk_mib: u32,
    /// Restores `/workspace` from this sealed workspace, which is created if it is new.
    /// [`Client::pause`] saves it.
    pub workspace: Option<WorkspaceName>,
    /// How often the workspace is saved while it changes. The default is 5 minutes.
    pub checkpoint_interval: Option<Duration>,
    /// Creates a sandbox for [`crate::Jobs::start`]. Such a sandbox is locked (runs only the
    /// image's entry command) even if its workload is not.
    pub job: bool,
    /// An image to launch instead of the workload's. The guest must run this image, and must still
    /// meet the workload's policy.
    pub image: Option<Image>,
    /// The lifetime, counted from the claim. The default is an hour, and the maximum is 30 days.
    pub lifetime: Option<Duration>,
    /// Labels to find the sandbox by. The verifier keeps them, and the host does not see them.
    pub labels: BTreeMap<String, String>,
    /// Makes creation idempotent: a repeat with the same ID returns the same sandbox, while that
    /// lives.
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
    /// `options` with the memory and disk sizes filled in. Waits for a workspace that is still
    /// being saved.
    pub(crate) async fn with_default_sizes(
        &self,
        options: &LaunchOptions,
    ) -> Result<LaunchOptions, Error> {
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
            options = self.with_default_sizes(options) => options?,
            () = &mut cancelled => return Err(Error::new(ErrorKind::Cancelled, "the launch was cancelled")),
        };
        if let Some(sandbox) = self.find_by_request_id(name, options).await? {
            return Ok(sandbox);
        }
        loop {
            let launch = async {
                let workload = self.workloads().get(name).await?;
                let launched = self.launch_anywhere(&workload, options, may_be_warm).await?;
                // Another sandbox may have begun its final save of the workspace while the guest
                // booted.
                self.with_default_sizes(options).await.map(|_| (launched, workload))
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
            // A concurrent call with this request ID may have won, or the reply to this claim may
            // have been lost.
            let existing = self.find_by_request_id(name, options).await;
            // Stop the VM without revoking it, since the host could have named any sandbox.
            if existing
                .as_ref()
                .is_ok_and(|existing| existing.as_ref().is_none_or(|existing| existing.id() != id))
            {
                drop(host.stop_vm(id, false).await);
            }
            match existing? {
                Some(existing) => return Ok(existing),
                // A warm guest may have gone stale while it waited, so retry with a fresh one.
                None if is_warm && may_be_warm && error.kind() != ErrorKind::Input => {
                    may_be_warm = false
                }
                None => return Err(error),
            }
        }
    }

    /// Waits until the guest is set up, which takes long for a large workspace. On failure the
    /// sandbox is discarded, so that it does not keep the workspace's lease (its exclusive right to
    /// write it).
    pub(crate) async fn await_setup(
        &self,
        mut sandbox: Sandbox,
        options: &LaunchOptions,
        cancelled: impl Future<Output = ()>,
    ) -> Result<Sandbox, Error> {
        if options.setup() == v1::Setup::default() {
            return Ok(sandbox);
        }
        let mut guest = sandbox.guest();
        let error = tokio::select! {
            ready = guest.await_ready(v1::AwaitReadyRequest {}) => match ready {
                Ok(ready) => {
                    let notices = &ready.get_ref().notices;
                    sandbox.notices = notices.iter().map(|it| Printable(it).to_string()).collect();
                    return Ok(sandbox);
                }
                Err(status) => self.explain_loss(sandbox.id(), from_sandbox(status)).await,
            },
            () = cancelled => Error::new(ErrorKind::Cancelled, "the launch was cancelled"),
            ended = self.wait_until_ended(sandbox.id()) => ended,
        };
        drop(self.discard(sandbox.id()).await);
        Err(error)
    }

    async fn find_by_request_id(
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
                        .requested_digest(options)?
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
                        "This request ID made sandbox {}. Kill that sandbox to reuse the ID.",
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

    /// Launches a guest and leaves it waiting, with no secret, for [`Self::claim`]. Until then the
    /// ID comes from the host and is unverified. A guest that nobody claims stops itself.
    pub async fn launch(
        &self,
        workload: &WorkloadName,
        options: &LaunchOptions,
    ) -> Result<SandboxId, Error> {
        let options = &self.with_default_sizes(options).await?;
        Ok(self.launch_anywhere(&self.workloads().get(workload).await?, options, true).await?.id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_workspace_makes_the_memory_size_part_of_the_setup() {
        let mut options = LaunchOptions { memory_mib: 2048, ..Default::default() };
        assert_eq!(options.setup(), v1::Setup::default());
        options.workspace = Some("notes".parse().unwrap());
        assert_eq!(options.setup().memory_mib, 2048);
    }

    #[test]
    fn an_interval_is_rounded_up_and_never_becomes_the_default() {
        let seconds = |interval| {
            LaunchOptions { checkpoint_interval: Some(interval), ..Default::default() }
                .setup()
                .checkpoint_seconds
        };
        assert_eq!(
            [Duration::ZERO, Duration::from_millis(1001), Duration::MAX].map(seconds),
            [1, 2, u32::MAX]
        );
    }
}
