//! The methods of the `Sandbox` gRPC service. Each passes its request to the module that does the work.

use std::sync::Arc;

use sealroom_proto::v1;
use sealroom_proto::v1::sandbox_server::Sandbox;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status, Streaming};

use super::workspace::SaveKind;
use super::{Replies, Service, agents, cgroups, code, commands, ports};

type Reply<T> = Result<Response<T>, Status>;

impl Service {
    fn shared(&self) -> Result<Arc<Self>, Status> {
        self.weak_self.upgrade().ok_or_else(|| Status::unavailable("the sandbox is ending"))
    }

    /// Saves in a separate task, so that a client that disconnects does not interrupt the save.
    async fn save_for_client(&self, kind: SaveKind) -> Reply<v1::PauseResponse> {
        let service = self.shared()?;
        let saved = tokio::spawn(async move { service.save(kind).await });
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
        Ok(Response::new(self.disk.with_integrity_check(replies, commands::is_exit)))
    }

    async fn attach(&self, request: Request<v1::AttachRequest>) -> Reply<Self::AttachStream> {
        let replies = self.commands.attach(request.into_inner())?;
        Ok(Response::new(self.disk.with_integrity_check(replies, commands::is_exit)))
    }

    async fn list_commands(
        &self,
        _: Request<v1::ListCommandsRequest>,
    ) -> Reply<v1::ListCommandsResponse> {
        let commands = self.commands.list();
        // An exit code can be trusted only if the disk has had no fault so far.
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
            .for_call(&request)?
            .write(request.into_inner())
            .await
            .map(|()| Response::new(v1::WriteFileResponse {}))
    }

    async fn read_file(
        &self,
        request: Request<v1::ReadFileRequest>,
    ) -> Reply<Self::ReadFileStream> {
        Ok(Response::new(self.files.for_call(&request)?.read(request.into_inner())))
    }

    async fn write_folder(
        &self,
        request: Request<Streaming<v1::FolderParts>>,
    ) -> Reply<v1::WriteFileResponse> {
        self.files
            .for_call(&request)?
            .write_folder(request.into_inner())
            .await
            .map(|()| Response::new(v1::WriteFileResponse {}))
    }

    async fn read_folder(
        &self,
        request: Request<v1::ReadFolderRequest>,
    ) -> Reply<Self::ReadFolderStream> {
        Ok(Response::new(self.files.for_call(&request)?.read_folder(request.into_inner().path)))
    }

    async fn stat_file(&self, request: Request<v1::StatFileRequest>) -> Reply<v1::FileEntry> {
        self.files.for_call(&request)?.stat(request.into_inner().path).await.map(Response::new)
    }

    async fn is_folder(
        &self,
        request: Request<v1::StatFileRequest>,
    ) -> Reply<v1::IsFolderResponse> {
        let is_folder = self.files.for_call(&request)?.is_folder(&request.get_ref().path).await;
        Ok(Response::new(v1::IsFolderResponse { is_folder }))
    }

    async fn list_folder(
        &self,
        request: Request<v1::ListFolderRequest>,
    ) -> Reply<Self::ListFolderStream> {
        Ok(Response::new(self.files.for_call(&request)?.list(request.into_inner().path)))
    }

    async fn make_folder(
        &self,
        request: Request<v1::MakeFolderRequest>,
    ) -> Reply<v1::MakeFolderResponse> {
        self.files
            .for_call(&request)?
            .make_folder(request.into_inner().path)
            .await
            .map(|()| Response::new(v1::MakeFolderResponse {}))
    }

    async fn move_file(
        &self,
        request: Request<v1::MoveFileRequest>,
    ) -> Reply<v1::MoveFileResponse> {
        self.files
            .for_call(&request)?
            .rename(request.into_inner())
            .await
            .map(|()| Response::new(v1::MoveFileResponse {}))
    }

    async fn remove_file(
        &self,
        request: Request<v1::RemoveFileRequest>,
    ) -> Reply<v1::RemoveFileResponse> {
        self.files
            .for_call(&request)?
            .remove(request.into_inner())
            .await
            .map(|()| Response::new(v1::RemoveFileResponse {}))
    }

    async fn watch_folder(
        &self,
        request: Request<v1::WatchFolderRequest>,
    ) -> Reply<Self::WatchFolderStream> {
        self.files.for_call(&request)?.watch(request.into_inner()).map(Response::new)
    }

    async fn forward(
        &self,
        request: Request<Streaming<v1::Forwarded>>,
    ) -> Reply<Self::ForwardStream> {
        ports::forward(&self.authoriser, request.into_inner()).await.map(Response::new)
    }

    async fn run_code(&self, request: Request<v1::RunCodeRequest>) -> Reply<Self::RunCodeStream> {
        code::check(request.get_ref())?;
        self.authoriser.authorise_code(request.get_ref()).await?;
        let replies = self.contexts.run(request.into_inner())?;
        Ok(Response::new(self.disk.with_integrity_check(replies, code::is_end)))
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
        self.verifier
            .add_labels(labels.into_iter().collect())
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
        let notices = self.workspace.get().map(|it| it.notices()).unwrap_or_default();
        Ok(Response::new(v1::AwaitReadyResponse { notices }))
    }

    async fn checkpoint(&self, _: Request<v1::PauseRequest>) -> Reply<v1::PauseResponse> {
        self.save_for_client(SaveKind::Checkpoint).await
    }

    async fn get_unsaved(&self, _: Request<v1::GetUnsavedRequest>) -> Reply<v1::Unsaved> {
        self.workspace().map_err(failed)?.unsaved().await.map(Response::new).map_err(failed)
    }

    async fn pause(&self, _: Request<v1::PauseRequest>) -> Reply<v1::PauseResponse> {
        self.save_for_client(SaveKind::Last).await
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
        self.authoriser.authorise_call("forward", &request.get_ref().port.to_string()).await?;
        agents::call(&self.proxy, request.into_inner()).await.map(Response::new)
    }
}
