//! Secrets and their versions. A running sandbox follows each change at once.

use sealroom_identity::{SecretName, WorkloadName};
use sealroom_proto::{SecretValue, v1};
use sealroom_rules::{Destination, Labels, SecretTerms};
use sealroom_util::Timestamp;
use serde::Serialize;

use crate::link::call;
use crate::records::{malformed, parse, time};
use crate::{Client, Error, Party};

/// A version that the verifier keeps.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct SecretVersion {
    /// The secret.
    pub name: SecretName,
    /// Starts at 1. No number is used twice.
    pub version: u32,
    /// When it was stored.
    pub stored_at: Timestamp,
    /// Whether it is the one that sandboxes get.
    pub current: bool,
    /// Where it is brokered, and its labels.
    pub terms: SecretTerms,
}

/// How a secret may be used. An empty field keeps the current version's setting, so that a rotation
/// never makes a brokered secret readable.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct SecretOptions {
    /// Brokers the secret: the workload gets a surrogate, which is replaced by the real value only
    /// in requests to these destinations.
    pub broker_for: Vec<Destination>,
    /// With `broker_for`, the headers in which the surrogate is replaced. If no place is named, it is
    /// `Authorization`, or for the variable `AWS_SECRET_ACCESS_KEY`, `aws_sigv4`.
    pub headers: Vec<String>,
    /// With `broker_for`, the query parameters in which it is replaced.
    pub query_parameters: Vec<String>,
    /// With `broker_for`, the cookies in which it is replaced.
    pub cookies: Vec<String>,
    /// With `broker_for`, the starts of a path after which it is replaced, such as `/v3/`.
    pub path_prefixes: Vec<String>,
    /// With `broker_for`, signs a request again that the workload has signed with the surrogate, by AWS
    /// Signature Version 4.
    pub aws_sigv4: bool,
    /// The environment variables that hold the value, or its surrogate, in each command that starts afterwards.
    pub variables: Vec<String>,
    /// With `broker_for`, the user name for HTTP Basic authentication. The secret is the password.
    pub basic_user: Option<String>,
    /// A sandbox that is given the secret takes these data-classification labels, which limit the destinations
    /// that it may reach.
    pub data_labels: Labels,
    /// Inherit no setting from the current version.
    pub replace_terms: bool,
}

/// The calls that manage secrets. From [`Client::secrets`].
#[derive(Clone, Copy)]
pub struct Secrets<'a> {
    client: &'a Client,
}

impl Client {
    /// Stores, rotates and deletes workloads' secrets.
    pub fn secrets(&self) -> Secrets<'_> {
        Secrets { client: self }
    }
}

impl Secrets<'_> {
    /// Stores a new version of a secret, and returns its number. Ten versions are kept.
    pub async fn put(
        self,
        workload: &WorkloadName,
        name: &SecretName,
        value: SecretValue,
        options: &SecretOptions,
    ) -> Result<u32, Error> {
        let request = v1::PutSecretRequest {
            workload: workload.to_string(),
            name: name.to_string(),
            value: Some(value),
            broker_for: options.broker_for.iter().map(ToString::to_string).collect(),
            headers: options.headers.clone(),
            query_parameters: options.query_parameters.clone(),
            cookies: options.cookies.clone(),
            path_prefixes: options.path_prefixes.clone(),
            aws_sigv4: options.aws_sigv4,
            variables: options.variables.clone(),
            basic_user: options.basic_user.clone(),
            data_labels: options.data_labels.iter().map(ToString::to_string).collect(),
            replace_terms: options.replace_terms,
        };
        Ok(call(Party::Verifier, self.client.verifier().await?.put_secret(request)).await?.version)
    }

    /// The stored versions of a workload's secrets, in order of name and version.
    pub async fn list(self, workload: &WorkloadName) -> Result<Vec<SecretVersion>, Error> {
        let request = v1::ListSecretsRequest { workload: workload.to_string() };
        let versions = call(Party::Verifier, self.client.verifier().await?.list_secrets(request))
            .await?
            .versions;
        let parse = |it: v1::SecretVersion| {
            Ok(SecretVersion {
                name: parse(it.name)?,
                version: it.version,
                stored_at: time(it.stored_at)?,
                current: it.current,
                terms: it.terms.unwrap_or_default().try_into().map_err(malformed)?,
            })
        };
        versions.into_iter().map(parse).collect()
    }

    /// Makes a kept version the current one.
    pub async fn select(
        self,
        workload: &WorkloadName,
        name: &SecretName,
        version: u32,
    ) -> Result<(), Error> {
        let request = v1::SelectSecretRequest {
            workload: workload.to_string(),
            name: name.to_string(),
            version,
        };
        call(Party::Verifier, self.client.verifier().await?.select_secret(request)).await.map(drop)
    }

    /// Destroys one version that is not current, or with `None` all. Returns their numbers.
    pub async fn delete(
        self,
        workload: &WorkloadName,
        name: &SecretName,
        version: Option<u32>,
    ) -> Result<Vec<u32>, Error> {
        let request = v1::DeleteSecretRequest {
            workload: workload.to_string(),
            name: name.to_string(),
            version,
        };
        Ok(call(Party::Verifier, self.client.verifier().await?.delete_secret(request))
            .await?
            .destroyed_versions)
    }
}
