//! Workloads and their secrets.

use sealroom_appraisal::Policy;
use sealroom_identity::{ClientName, SecretName, WorkloadName};
use sealroom_image::{Image, Platform};
use sealroom_proto::{SecretValue, v1};

use crate::link::call;
use crate::{Client, Error, Party, Workload};

/// The optional parts of a workload.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct WorkloadOptions {
    /// In place of the default policy. The verifier sets its measurements and HOST_DATA.
    pub policy: Option<Policy>,
    /// Clients besides this one that may claim its guests, and so receive its secrets.
    pub clients: Vec<ClientName>,
    /// Change the workload if it exists. Its secrets stay.
    pub replace: bool,
}

impl Client {
    /// Creates a workload that accepts the variants of `image` that are of this trust domain's
    /// kind. The image goes to the host, whose operator can read it.
    pub async fn create_workload(
        &self,
        name: &WorkloadName,
        image: &Image,
        options: &WorkloadOptions,
    ) -> Result<Workload, Error> {
        let platform = if self.is_simulated() { Platform::Simulated } else { Platform::Snp };
        let request = v1::CreateWorkloadRequest {
            name: name.to_string(),
            image_id: image.id().to_string(),
            measurements: image
                .measurements(platform)
                .map_err(Error::input)?
                .iter()
                .map(ToString::to_string)
                .collect(),
            policy: options.policy.as_ref().map(Policy::to_toml).unwrap_or_default(),
            clients: options.clients.iter().map(ToString::to_string).collect(),
            replace: options.replace,
        };
        let mut verifier = self.verifier().await?;
        self.upload_image(image).await?;
        Workload::parse(call(Party::Verifier, verifier.create_workload(request)).await?)
    }

    /// A workload as the verifier has it now.
    pub async fn workload(&self, name: &WorkloadName) -> Result<Workload, Error> {
        let request = v1::GetWorkloadRequest { name: name.to_string() };
        Workload::parse(call(Party::Verifier, self.verifier().await?.get_workload(request)).await?)
    }

    /// Stores or replaces a secret. A running sandbox gets it when a client next connects.
    pub async fn put_secret(
        &self,
        workload: &WorkloadName,
        name: &SecretName,
        value: SecretValue,
    ) -> Result<(), Error> {
        let request = v1::PutSecretRequest {
            workload: workload.to_string(),
            name: name.to_string(),
            value: Some(value),
        };
        call(Party::Verifier, self.verifier().await?.put_secret(request)).await.map(drop)
    }
}
