//! One interpreter, which runs one cell at a time.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use sealroom_proto::v1::run_code_response::Event;
use sealroom_proto::v1::{CodeEnd, CodeError, Language, RunCodeRequest, RunCodeResponse};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::watch;
use tonic::Status;

use super::printed::{Printed, Streams};
use super::{Events, frames, language};
use crate::workload::children::{Children, Process};
use crate::workload::commands::streams;
use crate::workload::launcher::Launch;

const GRACE: Duration = Duration::from_secs(5);
/// An emulated guest on a busy host takes a minute to import IPython.
const START_DEADLINE: Duration = Duration::from_mins(5);
const NOT_FOUND: u32 = 127;

pub(super) struct Interpreter {
    pub(super) process: Process,
    channel: BufReader<UnixStream>,
    printed: Printed,
    /// The variables that clients have set. One that is sent again does not undo a cell's change.
    environment: BTreeMap<String, String>,
    has_run: bool,
}

impl Interpreter {
    pub(super) async fn start(children: &Children, request: &RunCodeRequest) -> io::Result<Self> {
        let arguments = language::command_line(request.language())?;
        Self::spawn(children, &arguments, request.environment.clone()).await
    }

    /// Python, which imports `modules` and then waits for [`Self::take`].
    pub(super) async fn preloading(children: &Children, modules: &[String]) -> io::Result<Self> {
        let mut arguments = language::command_line(Language::Python)?;
        arguments.extend(modules.iter().map(|name| name.as_bytes().to_vec()));
        let mut interpreter = Self::spawn(children, &arguments, BTreeMap::new()).await?;
        let streams = interpreter.printed.take().await;
        interpreter.printed.read_while_idle(streams);
        Ok(interpreter)
    }

    /// Gives a preloading interpreter the variables that it would get if it started now. `None` if it has
    /// ended, or finds that a new one would differ.
    pub(super) async fn take(
        mut self,
        children: &Children,
        request: &RunCodeRequest,
    ) -> Option<Self> {
        self.environment = request.environment.clone();
        let mut variables = children.current_variables().ok()?;
        variables.extend(self.environment.clone());
        let answer = async {
            let take = frames::take(&variables, &request.cell_environment, &request.code);
            self.channel.write_all(take.as_bytes()).await?;
            frames::next(&mut self.channel).await
        };
        let is_taken = tokio::select! {
            answer = tokio::time::timeout(START_DEADLINE, answer) => matches!(answer, Ok(Ok(Some(Event::End(_))))),
            _ = self.process.exit() => false,
        };
        is_taken.then_some(self)
    }

    async fn spawn(
        children: &Children,
        arguments: &[Vec<u8>],
        environment: BTreeMap<String, String>,
    ) -> io::Result<Self> {
        let (streams::Streams { output, errors, .. }, [_, stdout, stderr]) =
            streams::Streams::pipes()?;
        let (own, other) = std::os::unix::net::UnixStream::pair()?;
        own.set_nonblocking(true)?;
        let channel = BufReader::new(UnixStream::from_std(own)?);
        let launch = Launch { arguments, environment: environment.clone(), ..Launch::default() };
        let process = children.spawn(launch, [other.into(), stdout, stderr]).await?;
        let printed = Printed::new(output, errors);
        Ok(Self { process, channel, printed, environment, has_run: false })
    }

    /// After an error or a lost context, the interpreter has ended.
    pub(super) async fn run(
        &mut self,
        request: &RunCodeRequest,
        events: &Events,
    ) -> Result<CodeEnd, Status> {
        let mut changed = request.environment.clone();
        changed.retain(|name, value| self.environment.get(name) != Some(value));
        let cell = frames::cell(&changed, &request.cell_environment, &request.code);
        self.environment.extend(changed);

        let mut streams = self.printed.take().await;
        let Self { process, channel, has_run, .. } = &mut *self;
        let timeout = Duration::from_millis(request.timeout_millis);
        let is_starting = !*has_run;
        let mut timed_out = false;
        // A server that an earlier cell started is no part of this one.
        let earlier = process.members();
        let (begun, mut has_begun) = watch::channel(false);
        let interrupt = async {
            // The interpreter's start is not the cell's time.
            let is_started = |has_begun: &bool| *has_begun || !is_starting;
            if tokio::time::timeout(START_DEADLINE, has_begun.wait_for(is_started)).await.is_err() {
                return;
            }
            timed_out = tokio::select! {
                () = tokio::time::sleep(timeout), if !timeout.is_zero() => true,
                () = events.closed() => false,
            };
            // An interpreter ignores an interrupt between cells.
            drop(tokio::time::timeout(4 * GRACE, has_begun.wait_for(|begun| *begun)).await);
            process.interrupt(&earlier);
            tokio::time::sleep(GRACE).await;
        };
        let end = tokio::select! {
            end = exchange(cell.as_bytes(), channel, process, &mut streams, is_starting, &begun, events) => end,
            () = interrupt => None,
        };
        *has_run |= *begun.borrow();
        if let Some(end) = end {
            self.printed.read_while_idle(streams);
            return Ok(CodeEnd { timed_out, ..end });
        }

        process.kill();
        let exit = process.exit().await;
        if exit.code == NOT_FOUND && !*has_run {
            let [program, _] = language::program(request.language());
            return Err(Status::failed_precondition(format!(
                "this sandbox has no `{program}`, which such cells need; install it, or use an image that has it"
            )));
        }
        send(events, streams.so_far()).await;
        let value = if exit.out_of_memory {
            "the interpreter ran out of memory".to_owned()
        } else {
            format!("the interpreter ended with {}", exit.code)
        };
        let error = CodeError { name: "ContextLost".to_owned(), value, traceback: String::new() };
        Ok(CodeEnd { error: Some(error), timed_out, context_lost: true })
    }
}

impl Drop for Interpreter {
    fn drop(&mut self) {
        self.process.kill();
    }
}

/// Sends the cell, and relays its output. `None` if the interpreter ends or breaks the protocol.
async fn exchange(
    cell: &[u8],
    channel: &mut BufReader<UnixStream>,
    process: &Process,
    streams: &mut Streams,
    is_starting: bool,
    begun: &watch::Sender<bool>,
    events: &Events,
) -> Option<CodeEnd> {
    let mut unsent = cell;
    loop {
        let mut frame = std::pin::pin!(async {
            channel.write_all(std::mem::take(&mut unsent)).await?;
            frames::next(channel).await
        });
        // What comes before the first cell could be the complaint about a missing program.
        let is_relaying = !is_starting || *begun.borrow();
        let frame = loop {
            tokio::select! {
                biased;
                frame = &mut frame => break frame.ok()?,
                // A process that it forked may keep the socket open.
                _ = process.exit() => return None,
                printed = streams.next(), if is_relaying => send(events, [printed]).await,
            }
        };
        send(events, streams.so_far()).await;
        match frame {
            None => drop(begun.send_replace(true)),
            Some(Event::End(end)) => return Some(end),
            Some(result) => send(events, [result]).await,
        }
    }
}

/// A caller that has left gets its cell interrupted, which still has to be read to its end.
async fn send(events: &Events, all: impl IntoIterator<Item = Event>) {
    for event in all {
        drop(events.send(Ok(RunCodeResponse { event: Some(event) })).await);
    }
}
