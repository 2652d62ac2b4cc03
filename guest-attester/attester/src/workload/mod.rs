//! The `Sandbox` service: commands and files, all as the unprivileged user, and calls to its agents.

mod agents;
mod children;
mod entry;
mod exec;
mod files;
mod launcher;

use std::sync::{Arc, Mutex};

use anyhow::{Context, ensure};
use sealroom_guest_boot::contract::{SETTINGS, Settings};
use sealroom_identity::SandboxId;
use sealroom_proto::v1;
use sealroom_proto::v1::sandbox_server::Sandbox;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use self::children::Children;
pub(crate) use self::children::kill_all;
use self::launcher::Launcher;
pub(crate) use self::launcher::launch_if_asked;
use crate::peers::Agents;

/// Messages that may wait between a producer and the connection.
const QUEUE_LENGTH: usize = 4;

type Replies<T> = ReceiverStream<Result<T, Status>>;

pub(crate) struct Service {
    agents: Arc<Agents>,
    children: Children,
    launcher: Launcher,
    entry: Mutex<Option<Vec<String>>>,
}

impl Service {
    pub(crate) fn new(id: SandboxId, agents: Arc<Agents>) -> anyhow::Result<Self> {
        let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(SETTINGS)?)?);
        let Settings { version, mut environment, entry } = read().context(SETTINGS)?;
        ensure!(
            version == Settings::VERSION,
            "{SETTINGS}: expected version {}, found {version}",
            Settings::VERSION
        );
        let entry = Mutex::new(Some(entry).filter(|entry| !entry.is_empty()));
        environment.insert("SEALROOM_SANDBOX_ID".to_owned(), id.to_string());
        Ok(Self { agents, children: Children::start()?, launcher: Launcher(environment), entry })
    }
}

#[tonic::async_trait]
impl Sandbox for Service {
    type ExecStream = Replies<v1::ExecResponse>;
    type ReadFileStream = Replies<v1::ReadFileResponse>;

    async fn exec(
        &self,
        request: Request<Streaming<v1::ExecRequest>>,
    ) -> Result<Response<Self::ExecStream>, Status> {
        exec::start(self, request.into_inner()).await.map(Response::new)
    }

    async fn write_file(
        &self,
        request: Request<Streaming<v1::WriteFileRequest>>,
    ) -> Result<Response<v1::WriteFileResponse>, Status> {
        files::write(request.into_inner()).await.map(|()| Response::new(v1::WriteFileResponse {}))
    }

    async fn read_file(
        &self,
        request: Request<v1::ReadFileRequest>,
    ) -> Result<Response<Self::ReadFileStream>, Status> {
        Ok(Response::new(files::read(request.into_inner().path)))
    }

    async fn list_agents(
        &self,
        request: Request<v1::ListAgentsRequest>,
    ) -> Result<Response<v1::ListAgentsResponse>, Status> {
        agents::list(&self.agents, request.into_inner()).await.map(Response::new)
    }

    async fn call_agent(
        &self,
        request: Request<v1::CallAgentRequest>,
    ) -> Result<Response<v1::CallAgentResponse>, Status> {
        agents::call(&self.agents, request.into_inner()).await.map(Response::new)
    }
}
