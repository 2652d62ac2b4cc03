//! Secrets and their versions. A running sandbox follows each change when a client next connects,
//! or at its next renewal.

use sealroom_formats::Timestamp;
use sealroom_identity::{SecretName, WorkloadName};
use sealroom_proto::{SecretValue, v1};
use serde::Serialize;

use crate::link::call;
use crate::records::{parse, time};
use crate::{Client, Error, Party};

/// A version that the verifier keeps.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct SecretVersion {
    /// The secret.
    pub name: SecretName,
    /// From 1. No number is used twice.
    pub version: u32,
    /// When it was stored.
    pub stored_at: Timestamp,
    /// Whether it is the one that sandboxes get.
    pub current: bool,
}

impl Client {
    /// Stores a new version of a secret, and returns its number. Ten versions are kept.
    pub async fn put_secret(
        &self,
        workload: &WorkloadName,
        name: &SecretName,
        value: SecretValue,
    ) -> Result<u32, Error> {
        let request = v1::PutSecretRequest {
            workload: workload.to_string(),
            name: name.to_string(),
            value: Some(value),
        };
        Ok(call(Party::Verifier, self.verifier().await?.put_secret(request)).await?.version)
    }

    /// In order of name and version.
    pub async fn secrets(&self, workload: &WorkloadName) -> Result<Vec<SecretVersion>, Error> {
        let request = v1::ListSecretsRequest { workload: workload.to_string() };
        let versions =
            call(Party::Verifier, self.verifier().await?.list_secrets(request)).await?.versions;
        let parse = |it: v1::SecretVersion| {
            Ok(SecretVersion {
                name: parse(it.name)?,
                version: it.version,
                stored_at: time(it.stored_at)?,
                current: it.current,
            })
        };
        versions.into_iter().map(parse).collect()
    }

    /// Makes a kept version the current one.
    pub async fn select_secret(
        &self,
        workload: &WorkloadName,
        name: &SecretName,
        version: u32,
    ) -> Result<(), Error> {
        let request = v1::SelectSecretRequest {
            workload: workload.to_string(),
            name: name.to_string(),
            version,
        };
        call(Party::Verifier, self.verifier().await?.select_secret(request)).await.map(drop)
    }

    /// Destroys one version that is not current, or with `None` all. Returns their numbers.
    pub async fn delete_secret(
        &self,
        workload: &WorkloadName,
        name: &SecretName,
        version: Option<u32>,
    ) -> Result<Vec<u32>, Error> {
        let request = v1::DeleteSecretRequest {
            workload: workload.to_string(),
            name: name.to_string(),
            version,
        };
        Ok(call(Party::Verifier, self.verifier().await?.delete_secret(request))
            .await?
            .destroyed_versions)
    }
}
