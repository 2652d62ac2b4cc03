//! Finding a host that boots a guest, and telling why one did not.

use std::time::Duration;

use sealroom_identity::{SandboxId, WorkloadName};
use sealroom_image::Image;
use sealroom_proto::v1;
use sealroom_util::Sha256Digest;

use crate::hosts::Failures;
use crate::link::{Link, call, call_within};
use crate::{Check, Client, Error, ErrorKind, LaunchOptions, Party, Workload};

/// Longer than an honest host waits for a guest.
const LAUNCH_DEADLINE: Duration = Duration::from_secs(150);

/// A guest that waits for its claim, by its host's word.
pub(crate) struct Launched<'a> {
    pub(crate) host: &'a Link,
    pub(crate) id: SandboxId,
    pub(crate) is_warm: bool,
}

impl Client {
    /// Tries the hosts in their order, past those that are down, full or without the image.
    pub(crate) async fn launch_anywhere(
        &self,
        workload: &Workload,
        options: &LaunchOptions,
        may_be_warm: bool,
    ) -> Result<Launched<'_>, Error> {
        if workload.measurements.is_empty() {
            return Err(Error::new(
                ErrorKind::Denied,
                format!("workload {} accepts no image; update it", workload.name),
            ));
        }
        let request_id = options.request_id.as_ref().filter(|id| !id.is_empty());
        let request = v1::LaunchRequest {
            image_id: options.image.as_ref().map_or(workload.image_id, Image::id).to_string(),
            launch_document: workload.launch_document.clone(),
            vcpus: options.cpus,
            memory_mib: options.memory_mib,
            disk_mib: options.disk_mib,
            workload_version: if may_be_warm && options.image.is_none() {
                workload.version
            } else {
                0
            },
            request_id: request_id
                .map(|id| {
                    Sha256Digest::of(format!("{} {id}", workload.name).as_bytes()).to_string()
                })
                .unwrap_or_default(),
        };
        let mut failures = Failures::default();
        for host in self.hosts_for(options.workspace.as_ref()).await? {
            let error = match self
                .launch_on(host, &workload.name, options.image.as_ref(), request.clone())
                .await
            {
                Ok(launched) => return Ok(launched),
                Err(error) => error,
            };
            let is_final = error.kind() == ErrorKind::Attestation;
            failures.0.push((host, error));
            if is_final {
                break;
            }
        }
        Err(failures.into_error())
    }

    async fn launch_on<'a>(
        &self,
        host: &'a Link,
        workload: &WorkloadName,
        image: Option<&Image>,
        request: v1::LaunchRequest,
    ) -> Result<Launched<'a>, Error> {
        if let Some(image) = image {
            host.upload_image(image).await?;
        }
        let response =
            call_within(LAUNCH_DEADLINE, Party::Host, host.host().await?.launch(request)).await?;
        let id = response.sandbox_id.parse::<SandboxId>();
        match response.stopped {
            None => Ok(Launched {
                host,
                id: id.map_err(|error| Error::garbled(Party::Host, error))?,
                is_warm: response.warm,
            }),
            Some(stopped) => Err(self.explain(workload, id.ok(), &stopped).await),
        }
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
        Error::boot(&stopped.reason, &stopped.console)
    }
}
