//! Running one command and carrying its streams.

use std::io;
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::fs::{Gid, Uid};
use rustix::process::{Pid, WaitStatus};
use sealroom_guest_boot::WORKLOAD_UID;
use sealroom_proto::CHUNK_BYTES;
use sealroom_proto::v1::exec_request::Step;
use sealroom_proto::v1::exec_response::Event;
use sealroom_proto::v1::{ExecExit, ExecRequest, ExecResponse, ExecStart};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, watch};
use tonic::{Status, Streaming};

use super::{Children, QUEUE_LENGTH, Replies, Service, launcher};

const TIMED_OUT: u32 = 124;
const SIGNALLED: u32 = 128;

#[derive(Clone)]
struct Events(mpsc::Sender<Result<ExecResponse, Status>>);

impl Events {
    /// A client that has left is noticed in [`run`].
    async fn send(&self, event: Event) {
        drop(self.0.send(Ok(ExecResponse { event: Some(event) })).await);
    }
}

pub(super) async fn start(
    service: &Service,
    mut requests: Streaming<ExecRequest>,
) -> Result<Replies<ExecResponse>, Status> {
    let Some(ExecRequest { step: Some(Step::Start(start)) }) = requests.message().await? else {
        return Err(Status::invalid_argument("the first request must start a command"));
    };
    if start.arguments.is_empty() {
        return Err(Status::invalid_argument("the command is empty"));
    }
    let (events, replies) = mpsc::channel(QUEUE_LENGTH);
    let (children, events) = (service.children.clone(), Events(events));
    let command = service.launcher.command(&start.arguments);
    tokio::spawn(async move {
        let exit = match run(&children, command, start, requests, &events).await {
            Ok(exit) => exit,
            Err(error) => {
                let message = format!("sealroom: cannot start the command: {error}\n");
                events.send(Event::Stderr(message.into())).await;
                ExecExit { code: launcher::CANNOT_RUN.into(), timed_out: false }
            }
        };
        events.send(Event::Exit(exit)).await;
    });
    Ok(replies.into())
}

async fn run(
    children: &Children,
    mut command: Command,
    start: ExecStart,
    requests: Streaming<ExecRequest>,
    events: &Events,
) -> io::Result<ExecExit> {
    let ((stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr)) =
        (workload_pipe()?, workload_pipe()?, workload_pipe()?);
    let to_stdin = pipe::Sender::from_owned_fd(to_stdin)?;
    let (from_stdout, from_stderr) =
        (pipe::Receiver::from_owned_fd(from_stdout)?, pipe::Receiver::from_owned_fd(from_stderr)?);

    command.stdin(Stdio::from(stdin)).stdout(Stdio::from(stdout)).stderr(Stdio::from(stderr));
    let (child, mut exit) = children.spawn(&mut command)?;
    drop(command);

    let feeder = tokio::spawn(feed(requests, to_stdin));
    let (exited, has_exited) = watch::channel(false);
    let supervise = async {
        let timeout = Duration::from_millis(start.timeout_millis);
        let timed_out = tokio::select! {
            status = &mut exit => return (status, false),
            () = tokio::time::sleep(timeout), if !timeout.is_zero() => true,
            () = events.0.closed() => false,
        };
        children.kill_group(Pid::from_child(&child));
        (exit.await, timed_out)
    };
    let ((status, timed_out), (), ()) = tokio::join!(
        async {
            let outcome = supervise.await;
            exited.send_replace(true);
            outcome
        },
        forward(from_stdout, Event::Stdout, events, has_exited.clone()),
        forward(from_stderr, Event::Stderr, events, has_exited),
    );
    feeder.abort();
    let code = if timed_out { TIMED_OUT } else { shell_code(status.map_err(io::Error::other)?) };
    Ok(ExecExit { code, timed_out })
}

/// The workload must own its pipes, or it could not open `/dev/stdout` and its kin.
fn workload_pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = io::pipe()?;
    rustix::fs::fchown(
        &reader,
        Some(Uid::from_raw(WORKLOAD_UID)),
        Some(Gid::from_raw(WORKLOAD_UID)),
    )?;
    Ok((reader.into(), writer.into()))
}

pub(super) fn shell_code(status: WaitStatus) -> u32 {
    match (status.exit_status(), status.terminating_signal()) {
        (Some(code), _) => code.cast_unsigned(),
        (None, signal) => SIGNALLED + signal.unwrap_or_default().cast_unsigned(),
    }
}

async fn feed(mut requests: Streaming<ExecRequest>, mut stdin: pipe::Sender) {
    loop {
        match requests.message().await {
            // A command that closed its input is free to ignore the rest.
            Ok(Some(ExecRequest { step: Some(Step::Stdin(bytes)) })) => {
                drop(stdin.write_all(&bytes).await)
            }
            Ok(Some(ExecRequest { step: Some(Step::StdinEnd(_)) })) => return,
            Ok(Some(_)) => {}
            // The command is about to be killed, and must not take cut input for the whole.
            Ok(None) | Err(_) => std::future::pending().await,
        }
    }
}

/// Sends all that the command wrote before it exited. A background process may keep the pipe open,
/// so its end is not awaited.
async fn forward(
    mut output: pipe::Receiver,
    event: fn(Vec<u8>) -> Event,
    events: &Events,
    mut exited: watch::Receiver<bool>,
) {
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        let count = tokio::select! {
            biased;
            _ = exited.wait_for(|exited| *exited) => break,
            read = output.read(&mut buffer) => read.unwrap_or(0),
        };
        if count == 0 {
            return;
        }
        events.send(event(buffer[..count].to_vec())).await;
    }
    // The workload can grow its pipe to 1 MiB, which still fits one message.
    let mut rest = vec![
        0;
        rustix::io::ioctl_fionread(&output)
            .map_or(0, |count| count.try_into().unwrap_or(0))
    ];
    if let Ok(count @ 1..) = rustix::io::read(&output, &mut rest) {
        rest.truncate(count);
        events.send(event(rest)).await;
    }
    // Closing the pipe would kill that process at its next write.
    tokio::spawn(async move { tokio::io::copy(&mut output, &mut tokio::io::sink()).await });
}
