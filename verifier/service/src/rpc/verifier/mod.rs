//! The `Verifier` service. Each call is handled in the module for its kind of resource.

mod approvals;
mod sandboxes;
mod secrets;
mod workloads;
mod workspaces;

use sealroom_identity::WorkloadName;
use sealroom_proto::v1;
use sealroom_rpc::field;
use tonic::{Request, Status};

use super::{About, Reply, Service};

#[tonic::async_trait]
impl v1::verifier_server::Verifier for Service {
    async fn create_workload(
        &self,
        request: Request<v1::CreateWorkloadRequest>,
    ) -> Reply<v1::Workload> {
        workloads::create_workload(self, request).await
    }

    async fn update_workload(
        &self,
        request: Request<v1::UpdateWorkloadRequest>,
    ) -> Reply<v1::Workload> {
        workloads::update_workload(self, request).await
    }

    async fn try_update_workload(
        &self,
        request: Request<v1::UpdateWorkloadRequest>,
    ) -> Reply<v1::TryUpdateWorkloadResponse> {
        workloads::try_update_workload(self, request).await
    }

    async fn get_workload(&self, request: Request<v1::GetWorkloadRequest>) -> Reply<v1::Workload> {
        workloads::get_workload(self, request).await
    }

    async fn list_workload_versions(
        &self,
        request: Request<v1::ListWorkloadVersionsRequest>,
    ) -> Reply<v1::ListWorkloadVersionsResponse> {
        workloads::list_workload_versions(self, request).await
    }

    async fn put_secret(
        &self,
        request: Request<v1::PutSecretRequest>,
    ) -> Reply<v1::PutSecretResponse> {
        secrets::put_secret(self, request).await
    }

    async fn list_secrets(
        &self,
        request: Request<v1::ListSecretsRequest>,
    ) -> Reply<v1::ListSecretsResponse> {
        secrets::list_secrets(self, request).await
    }

    async fn select_secret(
        &self,
        request: Request<v1::SelectSecretRequest>,
    ) -> Reply<v1::SelectSecretResponse> {
        secrets::select_secret(self, request).await
    }

    async fn delete_secret(
        &self,
        request: Request<v1::DeleteSecretRequest>,
    ) -> Reply<v1::DeleteSecretResponse> {
        secrets::delete_secret(self, request).await
    }

    async fn claim_sandbox(
        &self,
        request: Request<v1::ClaimSandboxRequest>,
    ) -> Reply<v1::SandboxRecord> {
        sandboxes::claim_sandbox(self, request).await
    }

    async fn get_sandbox(
        &self,
        request: Request<v1::GetSandboxRequest>,
    ) -> Reply<v1::SandboxRecord> {
        sandboxes::get_sandbox(self, request).await
    }

    async fn extend_sandbox(
        &self,
        request: Request<v1::ExtendSandboxRequest>,
    ) -> Reply<v1::SandboxRecord> {
        sandboxes::extend_sandbox(self, request).await
    }

    async fn get_identity(
        &self,
        request: Request<v1::GetIdentityRequest>,
    ) -> Reply<v1::GetIdentityResponse> {
        sandboxes::get_identity(self, request).await
    }

    async fn list_sandboxes(
        &self,
        request: Request<v1::ListSandboxesRequest>,
    ) -> Reply<v1::ListSandboxesResponse> {
        sandboxes::list_sandboxes(self, request).await
    }

    async fn revoke_sandbox(
        &self,
        request: Request<v1::RevokeSandboxRequest>,
    ) -> Reply<v1::SandboxRecord> {
        sandboxes::revoke_sandbox(self, request).await
    }

    async fn list_approvals(
        &self,
        request: Request<v1::ListApprovalsRequest>,
    ) -> Reply<v1::ListApprovalsResponse> {
        approvals::list_approvals(self, request).await
    }

    async fn answer_approval(
        &self,
        request: Request<v1::AnswerApprovalRequest>,
    ) -> Reply<v1::Approval> {
        approvals::answer_approval(self, request).await
    }

    async fn get_workspace(
        &self,
        request: Request<v1::GetWorkspaceRequest>,
    ) -> Reply<v1::Workspace> {
        workspaces::get_workspace(self, request).await
    }

    async fn list_workspaces(
        &self,
        request: Request<v1::ListWorkspacesRequest>,
    ) -> Reply<v1::ListWorkspacesResponse> {
        workspaces::list_workspaces(self, request).await
    }

    async fn delete_workspace(
        &self,
        request: Request<v1::DeleteWorkspaceRequest>,
    ) -> Reply<v1::Workspace> {
        workspaces::delete_workspace(self, request).await
    }

    async fn recover_workspace(
        &self,
        request: Request<v1::RecoverWorkspaceRequest>,
    ) -> Reply<v1::Workspace> {
        workspaces::recover_workspace(self, request).await
    }

    async fn list_unconfirmed(
        &self,
        request: Request<v1::ListUnconfirmedRequest>,
    ) -> Reply<v1::ListUnconfirmedResponse> {
        sandboxes::list_unconfirmed(self, request).await
    }

    async fn get_refusal(&self, request: Request<v1::GetRefusalRequest>) -> Reply<v1::Refusal> {
        sandboxes::get_refusal(self, request).await
    }
}

fn about_workload(name: &str) -> Result<(WorkloadName, About), Status> {
    field("workload", name).map(|name: WorkloadName| (name.clone(), About::Workload(name)))
}
