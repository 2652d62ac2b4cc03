//! The commands that clients start, and the calls that stream their output.

mod output;
mod running;
pub(super) mod streams;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sealroom_proto::v1::exec_request::Step;
use sealroom_proto::v1::exec_response::Event;
use sealroom_proto::v1::{AttachRequest, CommandInfo, ExecRequest, ExecResponse, ExecStart};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio_stream::StreamExt;
use tonic::{Status, Streaming};

use self::running::Command;
use super::authoriser::Authoriser;
use super::children::Children;
use super::launcher::SH;
use super::{Replies, lock};

const MAX_FOREGROUND: usize = 64;
/// These may never end, so further ones are refused instead of queued.
const MAX_BACKGROUND: usize = 128;
/// For the commands that wait, each of which counts for at least the next.
const MAX_WAITING_BYTES: usize = 8 << 20;
const MIN_WAITING_BYTES: usize = 8 << 10;
/// How long a command with a shorter timeout waits for its turn.
const MIN_PATIENCE: Duration = Duration::from_secs(300);
const MAX_ENDED: usize = 16;

pub(super) struct Commands {
    children: Children,
    authoriser: Authoriser,
    known: Arc<Mutex<BTreeMap<u64, Arc<Command>>>>,
    foreground: Arc<Semaphore>,
    background: Arc<Semaphore>,
    /// In bytes.
    waiting: Semaphore,
    started: AtomicU64,
}

impl Commands {
    pub(super) fn new(children: Children, authoriser: Authoriser) -> Self {
        Self {
            children,
            authoriser,
            known: Arc::default(),
            foreground: Arc::new(Semaphore::new(MAX_FOREGROUND)),
            background: Arc::new(Semaphore::new(MAX_BACKGROUND)),
            waiting: Semaphore::new(MAX_WAITING_BYTES),
            started: AtomicU64::new(1),
        }
    }

    pub(super) async fn exec(
        &self,
        mut requests: Streaming<ExecRequest>,
    ) -> Result<Replies<ExecResponse>, Status> {
        let Some(ExecRequest { step: Some(Step::Start(mut start)) }) = requests.message().await?
        else {
            return Err(Status::invalid_argument("the first request must start a command"));
        };
        let is_script = !start.script.is_empty();
        match (start.arguments.is_empty(), is_script) {
            (false, false) => {}
            (true, true) => {
                start.arguments =
                    vec![SH.into(), b"-c".into(), std::mem::take(&mut start.script).into()]
            }
            _ => return Err(Status::invalid_argument("expected either arguments or a script")),
        }
        let permit = self.await_turn(&start).await?;
        let authorised = self.authoriser.authorise(&start).await?;
        let id = self.started.fetch_add(1, Ordering::Relaxed);
        let (command, supervision) =
            Command::start(&self.children, id, start, is_script, &authorised).await?;
        let (fault, has_fault) = oneshot::channel();
        let replies = command.follow(0, Some(has_fault));
        let known = Arc::clone(&self.known);
        lock(&known).insert(id, Arc::clone(&command));
        tokio::spawn(async move {
            let input_task = tokio::spawn(forward_input(requests, Arc::clone(&command), fault));
            supervision.await;
            input_task.abort();
            drop(permit);
            let mut known = lock(&known);
            let ended: Vec<_> =
                known.values().map(|it| it.info()).filter(|it| it.exit.is_some()).collect();
            let (background, foreground): (Vec<_>, Vec<_>) =
                ended.iter().partition(|it| it.background);
            for forgotten in foreground.into_iter().chain(
                background.into_iter().rev().filter(|it| it.command_id != id).skip(MAX_ENDED - 1),
            ) {
                known.remove(&forgotten.command_id);
            }
        });
        Ok(match authorised.redact_as {
            Some(subject) => self.authoriser.clone().redacted(subject, replies),
            None => replies,
        })
    }

    async fn await_turn(&self, start: &ExecStart) -> Result<OwnedSemaphorePermit, Status> {
        let full = |most, kind| {
            Status::failed_precondition(format!("the sandbox already runs {most} {kind} commands"))
        };
        if start.background {
            let permit = Arc::clone(&self.background).try_acquire_owned();
            return permit.map_err(|_| full(MAX_BACKGROUND, "background"));
        }
        let bytes = prost::Message::encoded_len(start).max(MIN_WAITING_BYTES);
        let _room =
            self.waiting.try_acquire_many(bytes.try_into().unwrap_or(u32::MAX)).map_err(|_| {
                Status::failed_precondition("too many commands are waiting for their turn")
            })?;
        let patience = match start.timeout_millis {
            0 => Duration::MAX,
            millis => Duration::from_millis(millis).max(MIN_PATIENCE),
        };
        let turn = tokio::time::timeout(patience, Arc::clone(&self.foreground).acquire_owned());
        turn.await.ok().and_then(Result::ok).ok_or_else(|| full(MAX_FOREGROUND, "foreground"))
    }

    pub(super) fn attach(&self, request: AttachRequest) -> Result<Replies<ExecResponse>, Status> {
        let command = self.get(request.command_id)?;
        if !command.info().background {
            return Err(Status::failed_precondition(
                "only a background command can be attached to",
            ));
        }
        Ok(command.follow(request.offset, None))
    }

    pub(super) fn get(&self, id: u64) -> Result<Arc<Command>, Status> {
        lock(&self.known)
            .get(&id)
            .cloned()
            .ok_or_else(|| Status::not_found(format!("there is no command {id}")))
    }

    pub(super) fn list(&self) -> Vec<CommandInfo> {
        lock(&self.known).values().map(|command| command.info()).collect()
    }
}

pub(super) fn is_exit(reply: &ExecResponse) -> bool {
    matches!(reply.event, Some(Event::Exit(_)))
}

/// A broken call does not close standard input, so that truncated input never looks complete.
async fn forward_input(
    mut requests: Streaming<ExecRequest>,
    command: Arc<Command>,
    fault: oneshot::Sender<Status>,
) {
    while let Some(request) = requests.next().await {
        let request = match request {
            Ok(request) => request,
            Err(status) => return drop(fault.send(status)),
        };
        // A command that closed its input is free to ignore the rest.
        drop(match request.step {
            Some(Step::Stdin(bytes)) => command.send_input(&bytes, false).await,
            Some(Step::StdinEnd(_)) => command.send_input(&[], true).await,
            _ => Ok(()),
        });
    }
}
