//! Running a command in a sandbox.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use sealroom_proto::v1::exec_request::Step;
use sealroom_proto::v1::exec_response::Event;
use sealroom_proto::v1::{ExecRequest, ExecStart, ExecStdinEnd};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use crate::files::{next, read_chunk};
use crate::link::call;
use crate::{Error, ErrorKind, Party, Sandbox};

/// A program and its arguments. No shell reads them.
#[derive(Clone)]
pub struct Command(ExecStart);

impl Command {
    /// The program comes first, and is looked up in the guest's `PATH`.
    pub fn new(arguments: impl IntoIterator<Item = impl Into<Vec<u8>>>) -> Self {
        Self(ExecStart {
            arguments: arguments.into_iter().map(Into::into).collect(),
            timeout_millis: 0,
        })
    }

    /// Kills the command's process group after `timeout`, by the guest's clock.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.timeout_millis = timeout.as_millis().max(1).try_into().unwrap_or(u64::MAX);
        self
    }
}

/// How a command ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Exit {
    /// As a shell reports it: 128 + N after signal N, 126 if the program cannot run, 127 if it does
    /// not exist; and 124 after the timeout.
    pub code: u8,
    /// Whether the timeout ended it.
    pub timed_out: bool,
}

impl Sandbox {
    /// Runs `command` in `/workspace` and carries its streams. Dropping the future kills it.
    pub async fn exec(
        &self,
        command: &Command,
        stdin: impl AsyncRead + Unpin,
        mut stdout: impl AsyncWrite + Unpin,
        mut stderr: impl AsyncWrite + Unpin,
    ) -> Result<Exit, Error> {
        let (steps, requests) = mpsc::channel(2);
        drop(steps.send(ExecRequest { step: Some(Step::Start(command.0.clone())) }).await);
        let mut events =
            call(Party::Sandbox, self.guest.clone().exec(ReceiverStream::new(requests))).await?;
        let receive = async {
            loop {
                match next(&mut events).await?.event {
                    Some(Event::Stdout(bytes)) => write(&mut stdout, &bytes).await?,
                    Some(Event::Stderr(bytes)) => write(&mut stderr, &bytes).await?,
                    Some(Event::Exit(exit)) => {
                        let code = exit
                            .code
                            .try_into()
                            .map_err(|error| Error::garbled(Party::Sandbox, error))?;
                        return Ok(Exit { code, timed_out: exit.timed_out });
                    }
                    None => {}
                }
            }
        };
        tokio::select! {
            exit = receive => exit,
            Err(error) = feed(stdin, steps) => Err(error),
        }
    }
}

async fn feed(
    mut stdin: impl AsyncRead + Unpin,
    steps: mpsc::Sender<ExecRequest>,
) -> Result<Infallible, Error> {
    // A command that has ended takes no more input, and its exit is on the way.
    let send = async |step| steps.send(ExecRequest { step: Some(step) }).await.is_ok();
    while let Some(bytes) = read_chunk(&mut stdin).await?
        && send(Step::Stdin(bytes)).await
    {}
    send(Step::StdinEnd(ExecStdinEnd {})).await;
    std::future::pending().await
}

pub(crate) async fn write(
    output: &mut (impl AsyncWrite + Unpin),
    bytes: &[u8],
) -> Result<(), Error> {
    let written = async {
        output.write_all(bytes).await?;
        output.flush().await
    };
    written.await.map_err(|error: io::Error| {
        let closed = error.kind() == io::ErrorKind::BrokenPipe;
        Error::new(
            if closed { ErrorKind::OutputClosed } else { ErrorKind::Input },
            format!("cannot write the output: {error}"),
        )
    })
}
