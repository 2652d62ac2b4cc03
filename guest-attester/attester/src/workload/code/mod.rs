//! Python contexts: interpreters that run as the workload, and keep their state between calls.

mod frames;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::process::Signal;
use sealroom_proto::v1::run_code_response::Event;
use sealroom_proto::v1::{CodeEnd, CodeError, RunCodeRequest, RunCodeResponse};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, watch};
use tonic::Status;

use super::children::{Children, Process};
use super::commands::streams::Streams;
use super::launcher::Launch;
use super::{QUEUE_LENGTH, Replies, lock};

const MAX_CONTEXTS: usize = 8;
const MAX_NAME_BYTES: usize = 63;
const GRACE: Duration = Duration::from_secs(5);
const MAX_STDERR_BYTES: u64 = 4096;

type Events = mpsc::Sender<Result<RunCodeResponse, Status>>;

pub(super) struct Contexts {
    children: Children,
    named: Mutex<BTreeMap<String, Context>>,
}

/// Dropping it ends the call under way, and with that the interpreter.
#[derive(Default)]
struct Context {
    interpreter: Arc<tokio::sync::Mutex<Option<Interpreter>>>,
    /// Never sends. Dropping it cancels the calls.
    removal: watch::Sender<()>,
}

struct Interpreter {
    process: Process,
    input: pipe::Sender,
    frames: BufReader<pipe::Receiver>,
    stderr: Option<pipe::Receiver>,
}

impl Contexts {
    pub(super) fn new(children: Children) -> Self {
        Self { children, named: Mutex::default() }
    }

    pub(super) fn names(&self) -> Vec<String> {
        lock(&self.named).keys().cloned().collect()
    }

    pub(super) fn remove(&self, name: &str) -> Result<(), Status> {
        lock(&self.named)
            .remove(name)
            .map(drop)
            .ok_or_else(|| Status::not_found("there is no such context"))
    }

    pub(super) fn run(
        &self,
        RunCodeRequest { code, context, timeout_millis }: RunCodeRequest,
    ) -> Result<Replies<RunCodeResponse>, Status> {
        let mut named = lock(&self.named);
        if context.len() > MAX_NAME_BYTES
            || (named.len() == MAX_CONTEXTS && !named.contains_key(&context))
        {
            return Err(Status::invalid_argument(format!(
                "a sandbox has at most {MAX_CONTEXTS} contexts, with names of at most {MAX_NAME_BYTES} bytes"
            )));
        }
        let context = named.entry(context).or_default();
        let slot = Arc::clone(&context.interpreter);
        let mut removal = context.removal.subscribe();
        let children = self.children.clone();
        let (events, replies) = mpsc::channel(QUEUE_LENGTH);
        tokio::spawn(async move {
            let run = async {
                let mut slot = slot.lock().await;
                if events.is_closed() {
                    return Err(Status::cancelled(
                        "the caller disconnected before its code could run",
                    ));
                }
                let mut interpreter = match slot.take() {
                    Some(interpreter) => interpreter,
                    None => Interpreter::start(&children).await?,
                };
                let end =
                    interpreter.run(&code, Duration::from_millis(timeout_millis), &events).await;
                *slot = (!end.context_lost).then_some(interpreter);
                Ok(RunCodeResponse { event: Some(Event::End(end)) })
            };
            let last = tokio::select! {
                last = run => last,
                _ = removal.changed() => Err(Status::aborted("the context was removed")),
            };
            drop(events.send(last).await);
        });
        Ok(replies.into())
    }
}

pub(super) fn is_end(reply: &RunCodeResponse) -> bool {
    matches!(reply.event, Some(Event::End(_)))
}

impl Interpreter {
    async fn start(children: &Children) -> io::Result<Self> {
        let (Streams { input, output, errors, .. }, child_ends) = Streams::pipes()?;
        let arguments = ["python3", "-c", include_str!("interpreter.py")].map(Vec::from);
        let process = children
            .spawn(Launch { arguments: &arguments, ..Launch::default() }, child_ends)
            .await?;
        Ok(Self { process, input, frames: BufReader::new(output), stderr: errors })
    }

    async fn run(&mut self, code: &str, timeout: Duration, events: &Events) -> CodeEnd {
        let Self { process, input, frames, .. } = &mut *self;
        let mut timed_out = false;
        let (begun, mut has_begun) = watch::channel(false);
        let exchange = async {
            input
                .write_all(&[&(code.len() as u64).to_be_bytes(), code.as_bytes()].concat())
                .await?;
            loop {
                match frames::next(frames).await? {
                    None => drop(begun.send_replace(true)),
                    Some(Event::End(end)) => return io::Result::Ok(end),
                    event => drop(events.send(Ok(RunCodeResponse { event })).await),
                }
            }
        };
        let interrupt = async {
            timed_out = tokio::select! {
                () = tokio::time::sleep(timeout), if !timeout.is_zero() => true,
                () = events.closed() => false,
            };
            // An interpreter that is still starting would lose the interrupt, or die of it.
            drop(tokio::time::timeout(4 * GRACE, has_begun.wait_for(|begun| *begun)).await);
            process.signal(Signal::INT);
            tokio::time::sleep(GRACE).await;
        };
        let end = tokio::select! {
            end = exchange => end.ok(),
            () = interrupt => None,
            // A process that it forked may keep the pipe open.
            _ = process.exit() => None,
        };
        match end {
            Some(end) => CodeEnd { timed_out, ..end },
            None => CodeEnd {
                error: Some(self.kill_and_describe().await),
                timed_out,
                context_lost: true,
            },
        }
    }

    async fn kill_and_describe(&mut self) -> CodeError {
        self.process.kill();
        let exit = self.process.exit().await;
        let mut printed = Vec::new();
        if let Some(stderr) = &mut self.stderr {
            drop(
                tokio::time::timeout(
                    GRACE,
                    stderr.take(MAX_STDERR_BYTES).read_to_end(&mut printed),
                )
                .await,
            );
        }
        let cause = if exit.out_of_memory {
            "ran out of memory".to_owned()
        } else {
            format!("ended with {}", exit.code)
        };
        CodeError {
            name: "ContextLost".to_owned(),
            value: format!("the interpreter {cause}"),
            traceback: String::from_utf8_lossy(&printed).into_owned(),
        }
    }
}

impl Drop for Interpreter {
    fn drop(&mut self) {
        self.process.kill();
    }
}
