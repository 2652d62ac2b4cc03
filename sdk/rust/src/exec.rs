//! Running commands in a sandbox.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use sealroom_proto::CHUNK_BYTES;
use sealroom_proto::v1::exec_request::Step;
use sealroom_proto::v1::exec_response::Event;
use sealroom_proto::v1::{self, ExecRequest, ExecResponse, ExecStart};
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use crate::link::call;
use crate::streams::{from_sandbox, next, read_chunk, write};
use crate::{Error, Party, Sandbox};

/// What to run, and how.
#[derive(Clone)]
pub struct Command(ExecStart);

impl Command {
    /// The program comes first, and is looked up in the guest's `PATH`. No shell reads the arguments.
    pub fn new(arguments: impl IntoIterator<Item = impl Into<Vec<u8>>>) -> Self {
        Self(ExecStart {
            arguments: arguments.into_iter().map(Into::into).collect(),
            ..ExecStart::default()
        })
    }

    /// A script for bash, or for `/bin/sh` if the image has no bash.
    pub fn shell(script: impl Into<String>) -> Self {
        Self(ExecStart { script: script.into(), ..ExecStart::default() })
    }

    /// Kills the command and all that it started after `timeout`, by the guest's clock.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.timeout_millis = millis(timeout);
        self
    }

    /// Sets an environment variable.
    #[must_use]
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.environment.insert(name.into(), value.into());
        self
    }

    /// Sets the working folder. A relative path starts at the image's, which is the default.
    #[must_use]
    pub fn directory(mut self, path: impl Into<String>) -> Self {
        self.0.directory = path.into();
        self
    }

    /// Runs as this user, such as `root`: a name or an ID, with an optional `:GROUP`.
    #[must_use]
    pub fn user(mut self, user: impl Into<String>) -> Self {
        self.0.user = user.into();
        self
    }

    /// Gives the command a terminal, on which both outputs arrive as standard output.
    #[must_use]
    pub fn terminal(mut self, rows: u16, columns: u16) -> Self {
        self.0.terminal = Some(v1::TerminalSize { rows: rows.into(), columns: columns.into() });
        self
    }

    /// Restricts the command to one of the workload's command manifests: named lists of the paths,
    /// secrets and hosts that it may use.
    #[must_use]
    pub fn manifest(mut self, name: impl Into<String>) -> Self {
        self.0.manifest = name.into();
        self
    }

    /// Lets the command outlive its [`Process`], for [`Sandbox::attach`].
    #[must_use]
    pub fn background(mut self) -> Self {
        self.0.background = true;
        self
    }
}

/// At least 1, since 0 would mean no limit.
pub(crate) fn millis(timeout: Duration) -> u64 {
    timeout.as_millis().max(1).try_into().unwrap_or(u64::MAX)
}

/// How a command ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Exit {
    /// As a shell reports it: 128 + N after signal N, 126 if the program cannot run, 127 if it does
    /// not exist; and 124 after the timeout.
    pub code: u8,
    /// Whether the timeout ended it.
    pub timed_out: bool,
    /// Whether it was killed for taking too much memory.
    pub out_of_memory: bool,
    /// Whether it tried to start too many processes.
    pub out_of_processes: bool,
}

impl Exit {
    fn parse(
        v1::ExecExit { code, timed_out, out_of_memory, out_of_processes }: v1::ExecExit,
    ) -> Result<Self, Error> {
        let code = code.try_into().map_err(|error| Error::malformed(Party::Sandbox, error))?;
        Ok(Self { code, timed_out, out_of_memory, out_of_processes })
    }
}

/// A running command, or a background command that ended recently.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct CommandInfo {
    /// Its number in the sandbox.
    pub id: u64,
    /// The start of its command line.
    pub command: String,
    /// Whether it can be attached to.
    pub background: bool,
    /// `None` while it runs.
    pub exit: Option<Exit>,
}

/// One event of a running command.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Output {
    /// It wrote to standard output.
    Stdout(Bytes),
    /// It wrote to standard error.
    Stderr(Bytes),
    /// It exited. This is the last event.
    Exit(Exit),
}

/// A handle to a running command. The command blocks while its output is not read. Dropping the
/// handle kills the command, unless it runs in the background.
pub struct Process {
    started: v1::ExecStarted,
    sandbox: Sandbox,
    events: Streaming<ExecResponse>,
    /// The input stream. Only the call that started the command has one.
    sender: Option<mpsc::Sender<ExecRequest>>,
}

impl Sandbox {
    /// Runs `command` and relays its streams. Dropping the future kills it.
    pub async fn exec(
        &self,
        command: &Command,
        stdin: impl AsyncRead + Unpin,
        stdout: impl AsyncWrite + Unpin,
        stderr: impl AsyncWrite + Unpin,
    ) -> Result<Exit, Error> {
        self.start(command).await?.relay(stdin, stdout, stderr).await
    }

    /// Starts `command`, with its input open. The workload's rules may have it wait for an approval.
    pub async fn start(&self, command: &Command) -> Result<Process, Error> {
        let (sender, requests) = mpsc::channel(2);
        drop(sender.send(ExecRequest { step: Some(Step::Start(command.0.clone())) }).await);
        self.follow(
            self.guest()
                .exec(ReceiverStream::new(requests))
                .await
                .map_err(from_sandbox)?
                .into_inner(),
            Some(sender),
        )
        .await
    }

    /// Attaches to a background command, replacing any earlier reader. Its output starts at
    /// `offset`, or else at the oldest of the 128 KiB that are kept.
    pub async fn attach(&self, command_id: u64, offset: u64) -> Result<Process, Error> {
        self.follow(
            call(Party::Sandbox, self.guest().attach(v1::AttachRequest { command_id, offset }))
                .await?,
            None,
        )
        .await
    }

    async fn follow(
        &self,
        mut events: Streaming<ExecResponse>,
        sender: Option<mpsc::Sender<ExecRequest>>,
    ) -> Result<Process, Error> {
        match next(&mut events).await?.event {
            Some(Event::Started(started)) => {
                Ok(Process { started, sandbox: self.clone(), events, sender })
            }
            _ => Err(Error::malformed(Party::Sandbox, "the command has no start")),
        }
    }

    /// The commands that run, and the latest 16 background ones that have ended.
    pub async fn commands(&self) -> Result<Vec<CommandInfo>, Error> {
        let parse = |it: v1::CommandInfo| {
            Ok(CommandInfo {
                id: it.command_id,
                command: it.command,
                background: it.background,
                exit: it.exit.map(Exit::parse).transpose()?,
            })
        };
        call(Party::Sandbox, self.guest().list_commands(v1::ListCommandsRequest {}))
            .await?
            .commands
            .into_iter()
            .map(parse)
            .collect()
    }

    /// Writes to a command's input, and waits while that is full.
    pub async fn send_input(&self, command_id: u64, data: &[u8]) -> Result<(), Error> {
        for chunk in data.chunks(CHUNK_BYTES) {
            self.guest()
                .send_input(v1::SendInputRequest { command_id, data: chunk.to_vec(), end: false })
                .await
                .map_err(from_sandbox)?;
        }
        Ok(())
    }

    /// Closes a command's input.
    pub async fn close_input(&self, command_id: u64) -> Result<(), Error> {
        self.guest()
            .send_input(v1::SendInputRequest { command_id, data: Vec::new(), end: true })
            .await
            .map(drop)
            .map_err(from_sandbox)
    }

    /// Sends a signal, by its Linux number, to a command's process group. Signal 9 reaches every
    /// process that the command started.
    pub async fn signal(&self, command_id: u64, signal: u8) -> Result<(), Error> {
        call(
            Party::Sandbox,
            self.guest().send_signal(v1::SendSignalRequest { command_id, signal: signal.into() }),
        )
        .await
        .map(drop)
    }

    /// Changes the size of a command's terminal.
    pub async fn resize(&self, command_id: u64, rows: u16, columns: u16) -> Result<(), Error> {
        let size = Some(v1::TerminalSize { rows: rows.into(), columns: columns.into() });
        call(
            Party::Sandbox,
            self.guest().resize_terminal(v1::ResizeTerminalRequest { command_id, size }),
        )
        .await
        .map(drop)
    }
}

impl Process {
    /// The command's number in its sandbox.
    pub fn id(&self) -> u64 {
        self.started.command_id
    }

    /// The position of the next output, counted in bytes over both streams.
    pub fn offset(&self) -> u64 {
        self.started.offset
    }

    /// Whether it has a terminal.
    pub fn has_terminal(&self) -> bool {
        self.started.terminal
    }

    /// Waits for its next output, or its exit.
    pub async fn next(&mut self) -> Result<Output, Error> {
        loop {
            let (length, output) = match next(&mut self.events).await?.event {
                Some(Event::Stdout(bytes)) => (bytes.len(), Output::Stdout(bytes)),
                Some(Event::Stderr(bytes)) => (bytes.len(), Output::Stderr(bytes)),
                Some(Event::Exit(exit)) => (0, Output::Exit(Exit::parse(exit)?)),
                Some(Event::Started(_)) | None => continue,
            };
            self.started.offset = self.started.offset.saturating_add(length as u64);
            return Ok(output);
        }
    }

    /// Relays the command's streams until it ends. The end of `stdin` closes its input, unless this
    /// handle came from [`Sandbox::attach`].
    pub async fn relay(
        mut self,
        stdin: impl AsyncRead + Unpin,
        mut stdout: impl AsyncWrite + Unpin,
        mut stderr: impl AsyncWrite + Unpin,
    ) -> Result<Exit, Error> {
        let feed = feed(stdin, self.sender.take(), self.sandbox.clone(), self.id());
        let receive = async {
            loop {
                match self.next().await? {
                    Output::Stdout(bytes) => write(&mut stdout, &bytes).await?,
                    Output::Stderr(bytes) => write(&mut stderr, &bytes).await?,
                    Output::Exit(exit) => return Ok(exit),
                }
            }
        };
        tokio::select! {
            exit = receive => exit,
            Err(error) = feed => Err(error),
        }
    }
}

async fn feed(
    mut stdin: impl AsyncRead + Unpin,
    sender: Option<mpsc::Sender<ExecRequest>>,
    sandbox: Sandbox,
    id: u64,
) -> Result<Infallible, Error> {
    // A command that has ended takes no more input, and its exit is on the way.
    let mut is_open = true;
    while is_open && let Some(bytes) = read_chunk(&mut stdin, CHUNK_BYTES).await? {
        is_open = match &sender {
            Some(sender) => {
                sender.send(ExecRequest { step: Some(Step::Stdin(bytes)) }).await.is_ok()
            }
            None => sandbox.send_input(id, &bytes).await.is_ok(),
        };
    }
    if let Some(sender) = &sender {
        drop(sender.send(ExecRequest { step: Some(Step::StdinEnd(v1::ExecStdinEnd {})) }).await);
    }
    std::future::pending().await
}
