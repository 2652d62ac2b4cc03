//! The access check that every call of a client passes before its body is read.

use std::sync::Arc;

use hyper::body::Incoming;
use sealroom_proto::v1::sandbox_server::SandboxServer;
use sealroom_rpc::{Grpc, Router};
use tonic::Status;
use tonic::codegen::Service as _;

use super::Service;

/// A locked sandbox refuses every other method. The file calls restrict their paths themselves.
const OPEN_WHEN_LOCKED: [&str; 14] = [
    "AddDataLabels",
    "AwaitReady",
    "GetJob",
    "GetUsage",
    "IsFolder",
    "ListFolder",
    "MakeFolder",
    "ReadFile",
    "ReadFolder",
    "RemoveFile",
    "StartJob",
    "StatFile",
    "WriteFile",
    "WriteFolder",
];

impl Service {
    pub(crate) fn with_access_checks(self: Arc<Self>) -> impl Grpc {
        self.router(true)
    }

    /// For the guest's calls to itself, before it is set up. They run the machine code that a client's will.
    pub(crate) fn for_warm_up(self: Arc<Self>) -> impl Grpc {
        self.router(false)
    }

    fn router(self: Arc<Self>, is_for_client: bool) -> impl Grpc {
        Router(move |request: http::Request<Incoming>| {
            let service = Arc::clone(&self);
            async move {
                let method = request.uri().path().strip_prefix("/sealroom.v1.Sandbox/");
                let method = method.unwrap_or_default();
                match if is_for_client { service.check_access(method).await } else { Ok(()) } {
                    Ok(()) => SandboxServer::from_arc(service).call(request).await,
                    Err(status) => Ok(status.into_http()),
                }
            }
        })
    }

    async fn check_access(&self, method: &str) -> Result<(), Status> {
        // The log may tell why nothing else works.
        if method == "GetLogs" {
            return Ok(());
        }
        if self.verifier.is_locked() && !OPEN_WHEN_LOCKED.contains(&method) {
            return Err(Status::permission_denied(
                "this sandbox is locked: it runs only its entry command, and opens only /workspace/in and /workspace/out",
            ));
        }
        // Waits for the sandbox's set-up: its disk, its workspace and its entry command.
        self.ready.wait().await.clone().map_err(Status::failed_precondition)?;
        if !["GetUnsaved", "Pause"].contains(&method)
            && self.workspace.get().is_some_and(|workspace| workspace.is_paused())
        {
            return Err(Status::failed_precondition(
                "this sandbox is being paused; repeat the pause to finish that",
            ));
        }
        if method == "GetJob" {
            Ok(())
        } else {
            self.disk.check().map_err(|error| Status::data_loss(error.to_string()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_locked_sandbox_opens_only_real_methods_and_none_that_runs_code_or_opens_a_port() {
        let contract = include_str!("../../../../proto/contracts/sealroom/v1/sandbox.proto");
        let methods = contract.lines().filter_map(|line| line.trim().strip_prefix("rpc "));
        let methods = Vec::from_iter(methods.filter_map(|rest| rest.split('(').next()));
        for method in OPEN_WHEN_LOCKED {
            assert!(methods.contains(&method), "{method} is not in the contract");
        }
        // `MoveFile` has two paths, and the check of a locked sandbox's paths takes one.
        for method in [
            "Attach",
            "CallAgent",
            "Exec",
            "Forward",
            "ListAgents",
            "MoveFile",
            "RunCode",
            "SendInput",
            "SendSignal",
        ] {
            assert!(methods.contains(&method) && !OPEN_WHEN_LOCKED.contains(&method), "{method}");
        }
    }
}
