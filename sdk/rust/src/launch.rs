//! Starting a guest.

use std::time::Duration;

use sealroom_identity::{SandboxId, WorkloadName};
use sealroom_image::Image;
use sealroom_proto::v1;

use crate::link::{call, call_within};
use crate::{Check, Client, Error, ErrorKind, Party, Sandbox};

/// Longer than an honest host waits for a guest.
const LAUNCH_DEADLINE: Duration = Duration::from_secs(150);
const CONSOLE_LINES: usize = 8;

/// The VM to ask for.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LaunchOptions {
    /// The number of vCPUs. The image must have a variant for it.
    pub cpus: u32,
    /// Memory in MiB, which also holds the guest's files.
    pub memory_mib: u32,
    /// An image to launch in place of the workload's. The workload's policy still judges it.
    pub image: Option<Image>,
}

impl Default for LaunchOptions {
    fn default() -> Self {
        Self { cpus: 1, memory_mib: 512, image: None }
    }
}

impl Client {
    /// Launches a guest, attests it and claims it. Its secrets are in place when this returns.
    pub async fn create_sandbox(
        &self,
        workload: &WorkloadName,
        options: &LaunchOptions,
    ) -> Result<Sandbox, Error> {
        let id = self.launch(workload, options).await?;
        let claimed = self.claim(id, workload).await;
        if claimed.is_err() {
            self.abandon(id).await;
        }
        claimed
    }

    /// Launches a guest and leaves it waiting, with no secret, for [`Self::claim`]. The ID is only
    /// the host's word until then. Dropping the future stops the VM.
    pub async fn launch(
        &self,
        workload: &WorkloadName,
        options: &LaunchOptions,
    ) -> Result<SandboxId, Error> {
        let workload = self.workload(workload).await?;
        if workload.measurements.is_empty() {
            return Err(Error::new(
                ErrorKind::Denied,
                format!("workload {} accepts no image; update it", workload.name),
            ));
        }
        if let Some(image) = &options.image {
            self.upload_image(image).await?;
        }
        let request = v1::LaunchRequest {
            image_id: options.image.as_ref().map_or(workload.image_id, Image::id).to_string(),
            launch_document: workload.launch_document,
            vcpus: options.cpus,
            memory_mib: options.memory_mib,
        };
        let response =
            call_within(LAUNCH_DEADLINE, Party::Host, self.host().await?.launch(request)).await?;
        match response.stopped {
            None => response.sandbox_id.parse().map_err(|error| Error::garbled(Party::Host, error)),
            Some(stopped) => {
                Err(self.explain(&workload.name, response.sandbox_id.parse().ok(), &stopped).await)
            }
        }
    }

    /// Asks the host to stop a guest that was launched and could not be claimed. It revokes nothing,
    /// since the host could have named any sandbox. An unclaimed guest that remains stops itself later.
    pub async fn abandon(&self, id: SandboxId) {
        drop(self.stop_vm(id).await);
    }

    /// Prefers the verifier's account of why a guest stopped to the host's.
    async fn explain(
        &self,
        workload: &WorkloadName,
        id: Option<SandboxId>,
        stopped: &v1::Stopped,
    ) -> Error {
        if let Some(id) = id {
            let request = v1::GetRefusalRequest {
                workload: workload.to_string(),
                sandbox_id: id.to_string(),
            };
            match async { call(Party::Verifier, self.verifier().await?.get_refusal(request)).await }
                .await
            {
                Ok(v1::Refusal { checks, simulated }) => {
                    return Error::attestation(
                        "the verifier",
                        simulated,
                        checks.into_iter().map(Check::received).collect(),
                    );
                }
                Err(error) if error.kind() != ErrorKind::NotFound => return error,
                Err(_) => {}
            }
        }
        let error = Error::new(
            ErrorKind::Boot,
            format!("the guest stopped before it enrolled; hostd says: {}", stopped.reason),
        );
        let lines: Vec<_> =
            stopped.console.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let tail = &lines[lines.len().saturating_sub(CONSOLE_LINES)..];
        tail.iter().fold(error, |error, line| error.with_line(format!("console: {line}")))
    }
}
