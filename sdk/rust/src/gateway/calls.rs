//! The `Gateway` service.

use std::time::Duration;

use sealroom_proto::v1::gateway_server;
use sealroom_proto::v1::verifier_client::VerifierClient;
use sealroom_proto::v1::{self, SandboxRecord};
use sealroom_rpc::{Transport, field, optional_field};
use tokio::sync::oneshot;
use tonic::{Request, Response, Status};

use super::{Gateway, status};
use crate::link::call;
use crate::{LaunchOptions, Party};

type Reply<T> = Result<Response<T>, Status>;

impl Gateway {
    async fn ask_verifier<T, F: Future<Output = Reply<T>>>(
        &self,
        ask: impl FnOnce(VerifierClient<Transport>) -> F,
    ) -> Reply<T> {
        let verifier = self.0.client.verifier().await.map_err(status)?;
        call(Party::Verifier, ask(verifier)).await.map(Response::new).map_err(status)
    }

    async fn record(&self, sandbox_id: String) -> Reply<SandboxRecord> {
        self.ask_verifier(|mut verifier| async move {
            verifier.get_sandbox(v1::GetSandboxRequest { sandbox_id }).await
        })
        .await
    }
}

#[tonic::async_trait]
impl gateway_server::Gateway for Gateway {
    async fn create_sandbox(
        &self,
        request: Request<v1::CreateSandboxRequest>,
    ) -> Reply<SandboxRecord> {
        let v1::CreateSandboxRequest {
            workload,
            cpus,
            memory_mib,
            lifetime_seconds,
            labels,
            request_id,
            disk_mib,
            workspace,
            checkpoint_seconds,
        } = request.into_inner();
        let workload = field("workload", &workload)?;
        let defaults = LaunchOptions::default();
        let given = |number: u32| (number > 0).then_some(number);
        let options = LaunchOptions {
            cpus: given(cpus).unwrap_or(defaults.cpus),
            memory_mib,
            checkpoint_interval: given(checkpoint_seconds)
                .map(|seconds| Duration::from_secs(seconds.into())),
            lifetime: given(lifetime_seconds).map(|seconds| Duration::from_secs(seconds.into())),
            request_id: Some(request_id).filter(|id| !id.is_empty()),
            labels,
            disk_mib,
            workspace: optional_field("workspace", &workspace)?,
            ..defaults
        };
        // This runs in a task, so that a caller which disconnects during the claim leaves no
        // orphaned sandbox.
        let gateway = self.clone();
        let (mut reply, created) = oneshot::channel();
        tokio::spawn(async move {
            let outcome =
                gateway.0.client.create_sandbox_unless(&workload, &options, reply.closed()).await;
            if let Err(Ok(unwanted)) = reply.send(outcome)
                && options.request_id.is_none()
            {
                drop(gateway.0.client.discard(unwanted.id()).await);
            }
        });
        let sandbox = created
            .await
            .map_err(|_| Status::internal("the launch was cut short"))?
            .map_err(status)?;
        let id = sandbox.id();
        self.cache(sandbox);
        self.record(id.to_string()).await
    }

    async fn get_sandbox(&self, request: Request<v1::GetSandboxRequest>) -> Reply<SandboxRecord> {
        self.record(request.into_inner().sandbox_id).await
    }

    async fn list_sandboxes(
        &self,
        request: Request<v1::ListSandboxesRequest>,
    ) -> Reply<v1::ListSandboxesResponse> {
        self.ask_verifier(|mut verifier| async move {
            verifier.list_sandboxes(request.into_inner()).await
        })
        .await
    }

    async fn extend_sandbox(
        &self,
        request: Request<v1::ExtendSandboxRequest>,
    ) -> Reply<SandboxRecord> {
        self.ask_verifier(|mut verifier| async move {
            verifier.extend_sandbox(request.into_inner()).await
        })
        .await
    }

    async fn kill_sandbox(
        &self,
        request: Request<v1::RevokeSandboxRequest>,
    ) -> Reply<SandboxRecord> {
        let id = field("sandbox_id", &request.get_ref().sandbox_id)?;
        self.attested().remove(&id);
        self.0.client.discard(id).await.map_err(status)?;
        self.record(id.to_string()).await
    }
}
