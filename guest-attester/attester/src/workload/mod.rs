//! The `Sandbox` service. All that it does for a client, it does within the workload's confinement.

mod access;
mod agents;
mod cgroups;
mod children;
mod code;
mod commands;
mod entry;
mod files;
mod gate;
mod grant;
mod job;
mod launcher;
mod narrowing;
mod ports;
mod setup;
mod workspace;

use std::sync::{Arc, Once, OnceLock};

use anyhow::{Context, ensure};
use sealroom_channel::Opener;
use sealroom_guest_boot::Confinement;
use sealroom_guest_contract::{SETTINGS, Settings};
use sealroom_identity::{LaunchDocument, SandboxId};
use sealroom_proto::v1;
use sealroom_proto::v1::sandbox_server::Sandbox;
use sealroom_prover::Identity;
use sealroom_util::Measurement;
use tokio::sync::SetOnce;
use tokio_stream::wrappers::ReceiverStream;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status, Streaming};

use self::children::Children;
pub(crate) use self::children::kill_all;
use self::code::Contexts;
use self::commands::Commands;
use self::files::Files;
use self::gate::Gate;
use self::job::Job;
pub(crate) use self::launcher::launch_if_asked;
use self::setup::Disk;
use self::workspace::{Occasion, Workspace};
use crate::lock;
use crate::network::{self, Network};
use crate::proxy::Proxy;
use crate::reaper::Reaper;
use crate::verifier::Verifier;

/// Messages that may wait between a producer and the connection.
const QUEUE_LENGTH: usize = 2;

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = ReceiverStream<Result<T, Status>>;

/// What this guest was launched as, and its ways to the host.
pub(crate) struct Origin {
    pub(crate) id: SandboxId,
    pub(crate) digest: Measurement,
    pub(crate) document: LaunchDocument,
    pub(crate) identity: Arc<Identity>,
    pub(crate) opener: Opener,
}

pub(crate) struct Service {
    origin: Origin,
    verifier: Arc<Verifier>,
    confinement: Arc<Confinement>,
    proxy: Proxy,
    children: Children,
    commands: Commands,
    contexts: Contexts,
    files: Files,
    gate: Gate,
    entry: Vec<String>,
    setup_begun: Once,
    /// How the setup has ended. It fills those of the next three that the claimant asked for.
    ready: SetOnce<Result<(), String>>,
    disk: Disk,
    workspace: OnceLock<Arc<Workspace>>,
    job: OnceLock<Job>,
    /// For the calls whose work outlives them.
    own: std::sync::Weak<Self>,
}

impl Service {
    pub(crate) fn new(
        origin: Origin,
        proxy: Proxy,
        verifier: Arc<Verifier>,
        network: Arc<Network>,
        confinement: Arc<Confinement>,
        reaper: Reaper,
    ) -> anyhow::Result<Arc<Self>> {
        let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(SETTINGS)?)?);
        let Settings { version, mut environment, entry } = read().context(SETTINGS)?;
        ensure!(
            version == Settings::VERSION,
            "{SETTINGS}: expected version {}, found {version}",
            Settings::VERSION
        );
        environment.insert("SEALROOM_SANDBOX_ID".to_owned(), origin.id.to_string());
        environment
            .entry("PYTHONPATH".to_owned())
            .and_modify(|path| path.push(':'))
            .or_default()
            .push_str(network::PYTHON_FOLDER);
        let environment = network::variables().chain(environment).collect();
        let gate = Gate(Arc::clone(&verifier));
        let children = Children::start(Arc::clone(&confinement), network, environment, reaper)?;
        let disk = Disk::default();
        Ok(Arc::new_cyclic(|own| Self {
            origin,
            proxy,
            commands: Commands::new(children.clone(), gate.clone()),
            gate,
            contexts: Contexts::new(children.clone()),
            children,
            files: Files::new(Arc::clone(&confinement), Arc::clone(&verifier), disk.clone()),
            verifier,
            confinement,
            entry,
            setup_begun: Once::new(),
            ready: SetOnce::new(),
            disk,
            workspace: OnceLock::new(),
            job: OnceLock::new(),
            own: own.clone(),
        }))
    }

    fn shared(&self) -> Result<Arc<Self>, Status> {
        self.own.upgrade().ok_or_else(|| Status::unavailable("the sandbox is ending"))
    }

    /// In a task of its own, so that a client which leaves does not cut it short.
    async fn save_for_client(&self, occasion: Occasion) -> Reply<v1::PauseResponse> {
        let service = self.shared()?;
        let saved = tokio::spawn(async move { service.save(occasion).await });
        saved.await.map_err(std::io::Error::from)?.map(Response::new).map_err(failed)
    }
}

fn failed(error: anyhow::Error) -> Status {
    Status::failed_precondition(format!("{error:#}"))
}

#[tonic::async_trait]
impl Sandbox for Service {
    type ExecStream = BoxStream<v1::ExecResponse>;
    type AttachStream = BoxStream<v1::ExecResponse>;
    type ReadFileStream = Replies<v1::ReadFileResponse>;
    type ReadFolderStream = Replies<v1::FolderParts>;
    type ListFolderStream = Replies<v1::ListFolderResponse>;
    type WatchFolderStream = Replies<v1::FileEvent>;
    type ForwardStream = Replies<v1::Forwarded>;
    type RunCodeStream = BoxStream<v1::RunCodeResponse>;

    async fn exec(&self, request: Request<Streaming<v1::ExecRequest>>) -> Reply<Self::ExecStream> {
        let replies = self.commands.exec(request.into_inner()).await?;
        Ok(Response::new(self.disk.vouching_for(replies, commands::is_exit)))
    }

    async fn attach(&self, request: Request<v1::AttachRequest>) -> Reply<Self::AttachStream> {
        let replies = self.commands.attach(request.into_inner())?;
        Ok(Response::new(self.disk.vouching_for(replies, commands::is_exit)))
    }

    async fn list_commands(
        &self,
        _: Request<v1::ListCommandsRequest>,
    ) -> Reply<v1::ListCommandsResponse> {
        let commands = self.commands.list();
        // An exit code counts only if the disk was sound until then.
        self.disk.check().map_err(|fault| Status::data_loss(fault.to_string()))?;
        Ok(Response::new(v1::ListCommandsResponse { commands }))
    }

    async fn send_input(
        &self,
        request: Request<v1::SendInputRequest>,
    ) -> Reply<v1::SendInputResponse> {
        let v1::SendInputRequest { command_id, data, end } = request.into_inner();
        self.commands
            .get(command_id)?
            .send_input(&data, end)
            .await
            .map(|()| Response::new(v1::SendInputResponse {}))
    }

    async fn send_signal(
        &self,
        request: Request<v1::SendSignalRequest>,
    ) -> Reply<v1::SendSignalResponse> {
        let v1::SendSignalRequest { command_id, signal } = request.into_inner();
        self.commands
            .get(command_id)?
            .signal(signal)
            .map(|()| Response::new(v1::SendSignalResponse {}))
    }

    async fn resize_terminal(
        &self,
        request: Request<v1::ResizeTerminalRequest>,
    ) -> Reply<v1::ResizeTerminalResponse> {
        let v1::ResizeTerminalRequest { command_id, size } = request.into_inner();
        self.commands
            .get(command_id)?
            .resize(size.unwrap_or_default())
            .map(|()| Response::new(v1::ResizeTerminalResponse {}))
    }

    async fn write_file(
        &self,
        request: Request<Streaming<v1::WriteFileRequest>>,
    ) -> Reply<v1::WriteFileResponse> {
        self.files
            .write(request.into_inner())
            .await
            .map(|()| Response::new(v1::WriteFileResponse {}))
    }

    async fn read_file(
        &self,
        request: Request<v1::ReadFileRequest>,
    ) -> Reply<Self::ReadFileStream> {
        Ok(Response::new(self.files.read(request.into_inner().path)))
    }

    async fn write_folder(
        &self,
        request: Request<Streaming<v1::FolderParts>>,
    ) -> Reply<v1::WriteFileResponse> {
        self.files
            .write_folder(request.into_inner())
            .await
            .map(|()| Response::new(v1::WriteFileResponse {}))
    }

    async fn read_folder(
        &self,
        request: Request<v1::ReadFileRequest>,
    ) -> Reply<Self::ReadFolderStream> {
        Ok(Response::new(self.files.read_folder(request.into_inner().path)))
    }

    async fn stat_file(&self, request: Request<v1::StatFileRequest>) -> Reply<v1::FileEntry> {
        self.files.stat(request.into_inner().path).await.map(Response::new)
    }

    async fn is_folder(
        &self,
        request: Request<v1::StatFileRequest>,
    ) -> Reply<v1::IsFolderResponse> {
        let is_folder = self.files.is_folder(&request.get_ref().path).await;
        Ok(Response::new(v1::IsFolderResponse { is_folder }))
    }

    async fn list_folder(
        &self,
        request: Request<v1::ListFolderRequest>,
    ) -> Reply<Self::ListFolderStream> {
        Ok(Response::new(self.files.list(request.into_inner().path)))
    }

    async fn make_folder(
        &self,
        request: Request<v1::MakeFolderRequest>,
    ) -> Reply<v1::MakeFolderResponse> {
        self.files
            .make_folder(request.into_inner().path)
            .await
            .map(|()| Response::new(v1::MakeFolderResponse {}))
    }

    async fn move_file(
        &self,
        request: Request<v1::MoveFileRequest>,
    ) -> Reply<v1::MoveFileResponse> {
        self.files
            .rename(request.into_inner())
            .await
            .map(|()| Response::new(v1::MoveFileResponse {}))
    }

    async fn remove_file(
        &self,
        request: Request<v1::RemoveFileRequest>,
    ) -> Reply<v1::RemoveFileResponse> {
        self.files
            .remove(request.into_inner())
            .await
            .map(|()| Response::new(v1::RemoveFileResponse {}))
    }

    async fn watch_folder(
        &self,
        request: Request<v1::WatchFolderRequest>,
    ) -> Reply<Self::WatchFolderStream> {
        Ok(Response::new(self.files.watch(request.into_inner())))
    }

    async fn forward(
        &self,
        request: Request<Streaming<v1::Forwarded>>,
    ) -> Reply<Self::ForwardStream> {
        ports::forward(&self.gate, request.into_inner()).await.map(Response::new)
    }

    async fn run_code(&self, request: Request<v1::RunCodeRequest>) -> Reply<Self::RunCodeStream> {
        self.gate.admit_code(&request.get_ref().code).await?;
        let replies = self.contexts.run(request.into_inner())?;
        Ok(Response::new(self.disk.vouching_for(replies, code::is_end)))
    }

    async fn list_code_contexts(
        &self,
        _: Request<v1::ListCodeContextsRequest>,
    ) -> Reply<v1::ListCodeContextsResponse> {
        Ok(Response::new(v1::ListCodeContextsResponse { contexts: self.contexts.names() }))
    }

    async fn remove_code_context(
        &self,
        request: Request<v1::RemoveCodeContextRequest>,
    ) -> Reply<v1::RemoveCodeContextResponse> {
        self.contexts
            .remove(&request.get_ref().context)
            .map(|()| Response::new(v1::RemoveCodeContextResponse {}))
    }

    async fn add_data_labels(
        &self,
        request: Request<v1::AddDataLabelsRequest>,
    ) -> Reply<v1::AddDataLabelsResponse> {
        let labels = sealroom_rpc::fields("data_labels", &request.get_ref().data_labels)?;
        self.gate
            .0
            .take_labels(labels.into_iter().collect())
            .await
            .map_err(|error| Status::failed_precondition(error.to_string()))?;
        Ok(Response::new(v1::AddDataLabelsResponse {}))
    }

    async fn get_usage(&self, _: Request<v1::GetUsageRequest>) -> Reply<v1::Usage> {
        Ok(Response::new(cgroups::usage()?))
    }

    async fn get_logs(&self, _: Request<v1::GetLogsRequest>) -> Reply<v1::GetLogsResponse> {
        Ok(Response::new(v1::GetLogsResponse { lines: crate::log::lines() }))
    }

    async fn await_ready(
        &self,
        _: Request<v1::AwaitReadyRequest>,
    ) -> Reply<v1::AwaitReadyResponse> {
        // The access check has already waited for the set-up.
        Ok(Response::new(v1::AwaitReadyResponse {}))
    }

    async fn checkpoint(&self, _: Request<v1::PauseRequest>) -> Reply<v1::PauseResponse> {
        self.save_for_client(Occasion::Checkpoint).await
    }

    async fn get_unsaved(&self, _: Request<v1::GetUnsavedRequest>) -> Reply<v1::Unsaved> {
        self.workspace().map_err(failed)?.unsaved().await.map(Response::new).map_err(failed)
    }

    async fn pause(&self, _: Request<v1::PauseRequest>) -> Reply<v1::PauseResponse> {
        self.save_for_client(Occasion::Last).await
    }

    async fn start_job(
        &self,
        request: Request<v1::StartJobRequest>,
    ) -> Reply<v1::StartJobResponse> {
        self.shared()?
            .begin_job(request.into_inner())
            .await
            .map(|()| Response::new(v1::StartJobResponse {}))
    }

    async fn get_job(&self, request: Request<v1::GetJobRequest>) -> Reply<v1::JobProgress> {
        Ok(Response::new(self.job()?.progress(request.get_ref().log_offset)))
    }

    async fn list_agents(
        &self,
        request: Request<v1::ListAgentsRequest>,
    ) -> Reply<v1::ListAgentsResponse> {
        agents::list(&self.proxy, request.into_inner()).await.map(Response::new)
    }

    async fn call_agent(
        &self,
        request: Request<v1::CallAgentRequest>,
    ) -> Reply<v1::CallAgentResponse> {
        self.gate.admit_call("forward", &request.get_ref().port.to_string()).await?;
        agents::call(&self.proxy, request.into_inner()).await.map(Response::new)
    }
}
