//! Finding a host that boots a guest, and telling why one did not.
//!
//! To claim a booted guest is to take it as this client's sandbox, by a signed request to the
//! verifier. A warm guest is one that the host booted ahead of any request.

use std::time::Duration;

use sealroom_identity::{SandboxId, WorkloadName};
use sealroom_image::Image;
use sealroom_proto::v1;
use sealroom_util::Sha256Digest;

use crate::hosts::Failures;
use crate::link::{Link, call, call_within};
use crate::{Check, Client, Error, ErrorKind, LaunchOptions, Party, Workload};

/// How much longer a client waits for a guest than an honest host does.
const LAUNCH_MARGIN: Duration = Duration::from_secs(30);

/// A guest that, according to its host, is waiting to be claimed.
pub(crate) struct Launched<'a> {
    pub(crate) host: &'a Link,
    pub(crate) id: SandboxId,
    pub(crate) is_warm: bool,
}

/// A host may answer with a warm guest only if the request names the workload's version. The request
/// ID is hashed, so that the host does not see it.
fn launch_request(
    workload: &Workload,
    options: &LaunchOptions,
    may_be_warm: bool,
) -> v1::LaunchRequest {
    let request_id = options.request_id.as_ref().filter(|id| !id.is_empty());
    v1::LaunchRequest {
        image_id: options.image.as_ref().map_or(workload.image_id, Image::id).to_string(),
        launch_document: workload.launch_document.clone(),
        vcpus: options.cpus,
        memory_mib: options.memory_mib,
        disk_mib: options.disk_mib,
        workload_version: if may_be_warm && options.image.is_none() { workload.version } else { 0 },
        request_id: request_id
            .map(|id| Sha256Digest::of(format!("{} {id}", workload.name).as_bytes()).to_string())
            .unwrap_or_default(),
    }
}

impl Client {
    /// Tries the hosts in order, skipping those that are down, full or without the image.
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
        let request = launch_request(workload, options, may_be_warm);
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
            failures.add(&host.address, error);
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
        let deadline = sealroom_proto::enrolment_deadline(request.memory_mib) + LAUNCH_MARGIN;
        let response =
            call_within(deadline, Party::Host, host.host().await?.launch(request)).await?;
        let id = response.sandbox_id.parse::<SandboxId>();
        match response.stopped {
            None => Ok(Launched {
                host,
                id: id.map_err(|error| Error::malformed(Party::Host, error))?,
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::tests::workload;

    #[test]
    fn a_retry_asks_for_a_fresh_guest() {
        let version = |may_be_warm| {
            launch_request(&workload("study"), &LaunchOptions::default(), may_be_warm)
                .workload_version
        };
        assert_eq!([true, false].map(version), [7, 0]);
    }

    #[test]
    fn a_host_sees_a_request_id_only_as_a_hash_for_one_workload() {
        let sent = |name, id: &str| {
            let options = LaunchOptions { request_id: Some(id.to_owned()), ..Default::default() };
            launch_request(&workload(name), &options, true).request_id
        };
        let hash = sent("study", "patient-17");
        assert!(hash.parse::<Sha256Digest>().is_ok());
        assert_eq!(hash, sent("study", "patient-17"));
        assert_ne!(hash, sent("study", "patient-18"));
        assert_ne!(hash, sent("other", "patient-17"));
        assert_eq!(sent("study", ""), "");
    }
}
