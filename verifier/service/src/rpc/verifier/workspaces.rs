//! Clients' calls about workspaces: encrypted copies of `/workspace` that outlive a sandbox.

use sealroom_audit::record::WorkspaceVersion;
use sealroom_proto::v1;
use sealroom_rpc::{field, fields, optional_field};
use tonic::Request;

use crate::rpc::{About, Reply, Service, views};

pub(super) async fn get_workspace(
    service: &Service,
    request: Request<v1::GetWorkspaceRequest>,
) -> Reply<v1::Workspace> {
    let name = field("name", &request.get_ref().name)?;
    service
        .answer(&request, About::Domain, move |verifier, caller, now| {
            Ok(views::workspace(&verifier.workspace(caller, &name, now)?))
        })
        .await
}

pub(super) async fn list_workspaces(
    service: &Service,
    request: Request<v1::ListWorkspacesRequest>,
) -> Reply<v1::ListWorkspacesResponse> {
    let after = optional_field("page", &request.get_ref().page)?;
    service
        .answer(&request, About::Domain, move |verifier, caller, now| {
            let (page, next) = verifier.workspaces(caller, after.as_ref(), now)?;
            Ok(v1::ListWorkspacesResponse {
                workspaces: page.iter().map(views::workspace).collect(),
                next_page: next.map(|name| name.to_string()).unwrap_or_default(),
            })
        })
        .await
}

pub(super) async fn delete_workspace(
    service: &Service,
    request: Request<v1::DeleteWorkspaceRequest>,
) -> Reply<v1::Workspace> {
    let name = field("name", &request.get_ref().name)?;
    service
        .answer(&request, About::Domain, move |verifier, caller, now| {
            Ok(views::workspace_with_token(&verifier.delete_workspace(caller, &name, now)?))
        })
        .await
}

pub(super) async fn recover_workspace(
    service: &Service,
    request: Request<v1::RecoverWorkspaceRequest>,
) -> Reply<v1::Workspace> {
    let v1::RecoverWorkspaceRequest { name, version, hash, data_labels } = request.get_ref();
    let labels = fields("data_labels", data_labels)?.into_iter().collect();
    let name = field("name", name)?;
    let version = WorkspaceVersion { number: *version, hash: field("hash", hash)? };
    service
        .answer(&request, About::Domain, move |verifier, caller, now| {
            Ok(views::workspace(&verifier.recover_workspace(caller, &name, version, labels, now)?))
        })
        .await
}
