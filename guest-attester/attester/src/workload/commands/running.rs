//! One command, from its start to its exit.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rustix::process::Signal;
use sealroom_proto::CHUNK_BYTES;
use sealroom_proto::v1::exec_response::Event;
use sealroom_proto::v1::{
    CommandInfo, ExecExit, ExecResponse, ExecStart, ExecStarted, TerminalSize,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tonic::{Code, Status};

use super::output::{Kind, Output};
use super::streams::{self, Streams};
use crate::workload::authoriser::Authorised;
use crate::workload::children::{Children, Process};
use crate::workload::grant::Grant;
use crate::workload::launcher::Launch;
use crate::workload::{QUEUE_LENGTH, Replies};

const TIMED_OUT: u32 = 124;
const END_OF_FILE: &[u8] = b"\x04";
const MAX_DESCRIPTION: usize = 200;
/// The most that the workload can make a pipe hold.
const MAX_PIPE_BYTES: usize = 1 << 20;

pub(in crate::workload) struct Command {
    info: CommandInfo,
    /// The rules' permission for this command, which new rules can revoke.
    grant: Grant,
    process: Process,
    input: Mutex<Option<pipe::Sender>>,
    terminal: Option<OwnedFd>,
    output: watch::Sender<Output>,
}

impl Command {
    /// The returned future ends when the command does. Call [`Self::follow`] before polling it.
    pub(super) async fn start(
        children: &Children,
        id: u64,
        start: ExecStart,
        is_script: bool,
        authorised: &Authorised,
    ) -> Result<(Arc<Self>, impl Future<Output = ()> + use<>), Status> {
        let ExecStart {
            arguments,
            timeout_millis,
            environment,
            directory,
            background,
            terminal,
            user,
            ..
        } = start;
        if environment.keys().any(|name| name.is_empty() || name.contains('=')) {
            return Err(Status::invalid_argument("the name of a variable is empty or holds '='"));
        }
        let (Streams { input, output, errors, terminal }, child_ends) =
            terminal.map_or_else(Streams::pipes, Streams::terminal)?;
        let launch = Launch {
            arguments: &arguments,
            is_script,
            environment,
            directory: &directory,
            user: &user,
            on_terminal: terminal.is_some(),
            manifest: authorised.manifest.as_ref(),
        };
        let process = children.spawn(launch, child_ends).await.map_err(|error| {
            let is_denied = error.kind() == std::io::ErrorKind::PermissionDenied;
            let code = if is_denied { Code::PermissionDenied } else { Code::FailedPrecondition };
            Status::new(code, format!("cannot start the command: {error}"))
        })?;

        let description =
            String::from_utf8_lossy(&arguments.join(&b' ')).chars().take(MAX_DESCRIPTION).collect();
        let info = CommandInfo { command_id: id, command: description, background, exit: None };
        let command = Arc::new(Self {
            info,
            grant: authorised.grant.clone(),
            process,
            input: Mutex::new(Some(input)),
            terminal,
            output: watch::Sender::default(),
        });
        Ok((Arc::clone(&command), async move {
            let errors = async { command.collect(errors?, Event::Stderr).await };
            let (exit, ..) = tokio::join!(
                command.supervise(Duration::from_millis(timeout_millis)),
                command.collect(output, Event::Stdout),
                errors
            );
            command.output.send_modify(|output| output.exit = Some(exit));
        }))
    }

    pub(super) fn info(&self) -> CommandInfo {
        CommandInfo { exit: self.output.borrow().exit, ..self.info.clone() }
    }

    async fn supervise(&self, timeout: Duration) -> ExecExit {
        let mut output = self.output.subscribe();
        let timed_out = tokio::select! {
            exit = self.process.exit() => return exit,
            () = tokio::time::sleep(timeout), if !timeout.is_zero() => true,
            _ = output.wait_for(|output| !output.has_reader()), if !self.info.background => false,
        };
        self.process.kill();
        let exit = self.process.exit().await;
        if timed_out { ExecExit { code: TIMED_OUT, timed_out, ..exit } } else { exit }
    }

    /// Takes all that the command wrote before it exited. A process that it left behind may keep the
    /// pipe open, so its end is not awaited.
    async fn collect(&self, mut pipe: pipe::Receiver, kind: Kind) -> Option<()> {
        let mut buffer = Vec::with_capacity(CHUNK_BYTES);
        let mut output = self.output.subscribe();
        let mut exit = std::pin::pin!(self.process.exit());
        let mut keep = async |bytes: &[u8]| {
            drop(output.wait_for(Output::has_room).await);
            self.output.send_modify(|output| output.push(kind, Bytes::copy_from_slice(bytes)));
        };
        loop {
            buffer.clear();
            tokio::select! {
                biased;
                _ = &mut exit => break,
                read = pipe.read_buf(&mut buffer) => read.ok().filter(|count| *count > 0)?,
            };
            keep(&buffer).await;
        }
        let mut left = MAX_PIPE_BYTES;
        while left > 0
            && let Ok(count @ 1..) =
                rustix::io::read(&pipe, rustix::buffer::spare_capacity(&mut buffer))
        {
            keep(&buffer).await;
            buffer.clear();
            left = left.saturating_sub(count);
        }
        // Closing the pipe would kill a process left behind at its next write.
        tokio::spawn(async move { tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await });
        Some(())
    }

    /// Makes the caller the one reader of the command's output, from `offset` or else from the oldest byte that
    /// is kept. An `input_fault` ends the call.
    pub(super) fn follow(
        self: &Arc<Self>,
        mut offset: u64,
        input_fault: Option<oneshot::Receiver<Status>>,
    ) -> Replies<ExecResponse> {
        let command = Arc::clone(self);
        let (events, replies) = mpsc::channel(QUEUE_LENGTH);
        let mut reader_id = 0;
        self.output.send_modify(|output| {
            offset = output.attach(offset);
            reader_id = output.reader_id;
        });
        tokio::spawn(async move {
            let mut output = command.output.subscribe();
            let replaced =
                async move { drop(output.wait_for(|output| output.reader_id != reader_id).await) };
            let fault = async {
                tokio::select! {
                    status = command.grant.revoked() => status,
                    Some(status) = async { input_fault?.await.ok() } => status,
                }
            };
            tokio::select! {
                biased;
                () = replaced => drop(events.send(Err(Status::aborted("another call follows this command now"))).await),
                status = fault => {
                    command.output.send_modify(Output::detach);
                    drop(events.send(Err(status)).await);
                }
                () = events.closed() => command.output.send_modify(Output::detach),
                () = command.deliver(offset, &events) => command.output.send_modify(Output::detach),
            }
        });
        replies.into()
    }

    async fn deliver(&self, offset: u64, events: &mpsc::Sender<Result<ExecResponse, Status>>) {
        let started = ExecStarted {
            command_id: self.info.command_id,
            offset,
            terminal: self.terminal.is_some(),
        };
        let mut event = Some(Event::Started(started));
        let mut output = self.output.subscribe();
        loop {
            let is_last = matches!(event, Some(Event::Exit(_)));
            if events.send(Ok(ExecResponse { event: event.take() })).await.is_err() || is_last {
                return;
            }
            drop(output.wait_for(Output::has_unread).await);
            self.output.send_modify(|output| event = output.next());
        }
    }

    pub(in crate::workload) async fn send_input(
        &self,
        data: &[u8],
        end: bool,
    ) -> Result<(), Status> {
        self.grant.check()?;
        let closed = || Status::failed_precondition("the command's input is closed");
        let mut input = self.input.lock().await;
        let pipe = input.as_mut().ok_or_else(closed)?;
        pipe.write_all(data).await.map_err(|_| closed())?;
        match (end, &self.terminal) {
            (true, Some(_)) => pipe.write_all(END_OF_FILE).await.map_err(|_| closed())?,
            (true, None) => *input = None,
            (false, _) => {}
        }
        Ok(())
    }

    pub(in crate::workload) fn signal(&self, number: u32) -> Result<(), Status> {
        match Signal::from_named_raw(number.cast_signed()) {
            Some(Signal::KILL) => self.process.kill(),
            Some(signal) => self.process.signal(signal),
            None => {
                return Err(Status::invalid_argument(format!(
                    "expected a signal from 1 to 31, found {number}"
                )));
            }
        }
        Ok(())
    }

    pub(in crate::workload) fn resize(&self, size: TerminalSize) -> Result<(), Status> {
        let terminal = self
            .terminal
            .as_ref()
            .ok_or_else(|| Status::failed_precondition("the command has no terminal"))?;
        Ok(streams::resize(terminal, size)?)
    }
}
