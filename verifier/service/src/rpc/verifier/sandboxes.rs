//! Clients' calls about sandboxes.

use std::time::Duration;

use sealroom_identity::Claim;
use sealroom_proto::v1;
use sealroom_rpc::{field, optional_field};
use tonic::Request;

use crate::error::Error;
use crate::rpc::{About, Reply, Service, public_key, views};
use crate::store::{ClaimTerms, Setup};

/// Assigns an attested guest to the calling client, which signed the request.
pub(super) async fn claim_sandbox(
    service: &Service,
    request: Request<v1::ClaimSandboxRequest>,
) -> Reply<v1::SandboxRecord> {
    let message = request.get_ref();
    let claim = Claim {
        sandbox: field("sandbox_id", &message.sandbox_id)?,
        attester_key: public_key("attester_key", &message.attester_key)?,
        workload: field("workload", &message.workload)?,
    };
    let signature = message.signature.clone();
    let v1::Setup { disk_mib, workspace, is_job, memory_mib, checkpoint_seconds } =
        message.setup.clone().unwrap_or_default();
    let terms = ClaimTerms {
        setup: Setup {
            disk_mib,
            workspace: optional_field("workspace", &workspace)?,
            is_job,
            memory_mib,
            checkpoint_seconds,
        },
        lifetime: Some(Duration::from_secs(message.lifetime_seconds.into()))
            .filter(|it| !it.is_zero()),
        labels: message.labels.clone(),
        request_id: optional_field("request_id", &message.request_id)?,
    };
    service
        .answer(&request, About::Sandbox(claim.sandbox), move |verifier, caller, now| {
            let (sandbox, receipt) = verifier.claim(caller, claim, &signature, &terms, now)?;
            Ok(v1::SandboxRecord { receipt, ..views::sandbox(&sandbox, &verifier.anchor, now) })
        })
        .await
}

pub(super) async fn get_sandbox(
    service: &Service,
    request: Request<v1::GetSandboxRequest>,
) -> Reply<v1::SandboxRecord> {
    let id = field("sandbox_id", &request.get_ref().sandbox_id)?;
    service
        .answer(&request, About::Sandbox(id), move |verifier, caller, now| {
            let (sandbox, checks) = verifier.sandbox(caller, id, now)?;
            Ok(v1::SandboxRecord {
                checks: views::checks(&checks),
                ..views::sandbox(&sandbox, &verifier.anchor, now)
            })
        })
        .await
}

pub(super) async fn extend_sandbox(
    service: &Service,
    request: Request<v1::ExtendSandboxRequest>,
) -> Reply<v1::SandboxRecord> {
    let id = field("sandbox_id", &request.get_ref().sandbox_id)?;
    let lifetime = Duration::from_secs(request.get_ref().lifetime_seconds.into());
    service
        .answer(&request, About::Sandbox(id), move |verifier, caller, now| {
            Ok(views::sandbox(&verifier.extend(caller, id, lifetime, now)?, &verifier.anchor, now))
        })
        .await
}

pub(super) async fn get_identity(
    service: &Service,
    request: Request<v1::GetIdentityRequest>,
) -> Reply<v1::GetIdentityResponse> {
    let id = field("sandbox_id", &request.get_ref().sandbox_id)?;
    service
        .answer(&request, About::Sandbox(id), move |verifier, caller, now| {
            let exported = verifier.export_identity(caller, id, now)?;
            Ok(v1::GetIdentityResponse {
                identity: Some(views::identity(exported.identity, &verifier.anchor)),
                svid_roots: exported.bundle.x509_roots().to_vec(),
                status_list: String::from_utf8(exported.status_list).map_err(Error::internal)?,
            })
        })
        .await
}

pub(super) async fn list_sandboxes(
    service: &Service,
    request: Request<v1::ListSandboxesRequest>,
) -> Reply<v1::ListSandboxesResponse> {
    let v1::ListSandboxesRequest { page, include_ended, labels, request_id } =
        request.get_ref().clone();
    let after = optional_field("page", &page)?;
    service
        .answer(&request, About::Domain, move |verifier, caller, now| {
            let (mut page, next) = match &*request_id {
                "" => verifier.sandboxes(caller, after, include_ended, now)?,
                id => (Vec::from_iter(verifier.requested_sandbox(caller, id, now)?), None),
            };
            page.retain(|sandbox| {
                labels.iter().all(|(key, value)| sandbox.labels.get(key) == Some(value))
            });
            let summary = |sandbox| views::sandbox(sandbox, &verifier.anchor, now);
            Ok(v1::ListSandboxesResponse {
                sandboxes: page.iter().map(summary).collect(),
                next_page: next.map(|id| id.to_string()).unwrap_or_default(),
            })
        })
        .await
}

pub(super) async fn revoke_sandbox(
    service: &Service,
    request: Request<v1::RevokeSandboxRequest>,
) -> Reply<v1::SandboxRecord> {
    let id = field("sandbox_id", &request.get_ref().sandbox_id)?;
    service
        .answer(&request, About::Sandbox(id), move |verifier, caller, now| {
            Ok(views::sandbox(&verifier.revoke(caller, id, now)?, &verifier.anchor, now))
        })
        .await
}

/// Lists the sandboxes that have not yet acknowledged a workload's change or a client's revocation.
pub(super) async fn list_unconfirmed(
    service: &Service,
    request: Request<v1::ListUnconfirmedRequest>,
) -> Reply<v1::ListUnconfirmedResponse> {
    let v1::ListUnconfirmedRequest { workload, client } = request.get_ref();
    let workload = optional_field("workload", workload)?;
    let client = optional_field("client", client)?;
    service
        .answer(&request, About::Domain, move |verifier, caller, now| {
            let ids = verifier.unconfirmed(caller, workload.as_ref(), client.as_ref(), now)?;
            let sandbox_ids = ids.iter().map(ToString::to_string).collect();
            Ok(v1::ListUnconfirmedResponse { sandbox_ids })
        })
        .await
}

pub(super) async fn get_refusal(
    service: &Service,
    request: Request<v1::GetRefusalRequest>,
) -> Reply<v1::Refusal> {
    let message = request.get_ref();
    let workload = field("workload", &message.workload)?;
    let id = field("sandbox_id", &message.sandbox_id)?;
    service
        .answer(&request, About::Sandbox(id), move |verifier, caller, now| {
            let checks = views::checks(&verifier.refusal(caller, &workload, id, now)?);
            Ok(v1::Refusal { checks, simulated: verifier.anchor.non_confidential })
        })
        .await
}
