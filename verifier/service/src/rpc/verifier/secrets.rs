//! Clients' calls about secrets.

use sealroom_proto::v1;
use sealroom_rpc::{field, fields};
use sealroom_rules::{Brokering, SecretTerms};
use tonic::{Request, Status};

use super::about_workload;
use crate::rpc::{Reply, Service, views};
use crate::store::TermsChange;

pub(super) async fn put_secret(
    service: &Service,
    mut request: Request<v1::PutSecretRequest>,
) -> Reply<v1::PutSecretResponse> {
    let message = request.get_mut();
    let (workload, about) = about_workload(&message.workload)?;
    let name = field("name", &message.name)?;
    let terms = terms_change(message)?;
    let value = message.value.take().unwrap_or_default();
    service
        .answer(&request, about, move |verifier, caller, now| {
            Ok(v1::PutSecretResponse {
                version: verifier.put_secret(caller, &workload, &name, &value, &terms, now)?,
            })
        })
        .await
}

pub(super) async fn list_secrets(
    service: &Service,
    request: Request<v1::ListSecretsRequest>,
) -> Reply<v1::ListSecretsResponse> {
    let (workload, about) = about_workload(&request.get_ref().workload)?;
    service
        .answer(&request, about, move |verifier, caller, now| {
            Ok(v1::ListSecretsResponse {
                versions: verifier
                    .secrets(caller, &workload, now)?
                    .iter()
                    .map(views::secret)
                    .collect(),
            })
        })
        .await
}

pub(super) async fn select_secret(
    service: &Service,
    request: Request<v1::SelectSecretRequest>,
) -> Reply<v1::SelectSecretResponse> {
    let message = request.get_ref();
    let (workload, about) = about_workload(&message.workload)?;
    let name = field("name", &message.name)?;
    let version = message.version;
    service
        .answer(&request, about, move |verifier, caller, now| {
            verifier
                .select_secret(caller, &workload, &name, version, now)
                .map(|()| v1::SelectSecretResponse {})
        })
        .await
}

pub(super) async fn delete_secret(
    service: &Service,
    request: Request<v1::DeleteSecretRequest>,
) -> Reply<v1::DeleteSecretResponse> {
    let message = request.get_ref();
    let (workload, about) = about_workload(&message.workload)?;
    let name = field("name", &message.name)?;
    let version = message.version;
    service
        .answer(&request, about, move |verifier, caller, now| {
            Ok(v1::DeleteSecretResponse {
                destroyed_versions: verifier
                    .delete_secret(caller, &workload, &name, version, now)?,
            })
        })
        .await
}

/// The brokering settings, variables and data-classification labels that the request asks for.
fn terms_change(message: &v1::PutSecretRequest) -> Result<TermsChange, Status> {
    let mut given = SecretTerms::default();
    given.variables = message.variables.iter().cloned().collect();
    let mut brokering = Brokering::new(fields("broker_for", &message.broker_for)?, None);
    brokering.headers.clear();
    brokering.headers.extend(message.headers.iter().map(|name| name.to_ascii_lowercase()));
    brokering.user.clone_from(&message.basic_user);
    brokering.query_parameters.extend(message.query_parameters.iter().cloned());
    brokering.cookies.extend(message.cookies.iter().cloned());
    brokering.path_prefixes.extend(message.path_prefixes.iter().cloned());
    brokering.aws_sigv4 = message.aws_sigv4;
    if brokering.is_sent()
        || brokering.aws_sigv4
        || !brokering.destinations.is_empty()
        || brokering.user.is_some()
    {
        given.brokering = Some(brokering);
    }
    given.labels = fields("data_labels", &message.data_labels)?.into_iter().collect();
    Ok(TermsChange { given, replaces: message.replace_terms })
}
