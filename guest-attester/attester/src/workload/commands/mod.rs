//! The commands that clients start, and the calls that stream their output.

mod output;
mod running;
pub(super) mod streams;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use sealroom_proto::v1::exec_request::Step;
use sealroom_proto::v1::exec_response::Event;
use sealroom_proto::v1::{AttachRequest, CommandInfo, ExecRequest, ExecResponse};
use tokio::sync::Semaphore;
use tonic::{Status, Streaming};

use self::running::Command;
use super::authoriser::Authoriser;
use super::children::Children;
use super::{Replies, lock};

const MAX_RUNNING: usize = 64;
const MAX_ENDED: usize = 16;

pub(super) struct Commands {
    children: Children,
    authoriser: Authoriser,
    known: Arc<Mutex<BTreeMap<u64, Arc<Command>>>>,
    permits: Arc<Semaphore>,
    started: AtomicU64,
}

impl Commands {
    pub(super) fn new(children: Children, authoriser: Authoriser) -> Self {
        Self {
            children,
            authoriser,
            known: Arc::default(),
            permits: Arc::new(Semaphore::new(MAX_RUNNING)),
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
        match (start.arguments.is_empty(), start.script.is_empty()) {
            (false, true) => {}
            (true, false) => {
                start.arguments =
                    vec![b"/bin/sh".into(), b"-c".into(), std::mem::take(&mut start.script).into()]
            }
            _ => return Err(Status::invalid_argument("expected either arguments or a script")),
        }
        let permit = Arc::clone(&self.permits).try_acquire_owned();
        let permit = permit.map_err(|_| {
            Status::failed_precondition(format!(
                "a sandbox runs at most {MAX_RUNNING} commands at a time"
            ))
        })?;
        let authorised = self.authoriser.authorise(&start).await?;
        let id = self.started.fetch_add(1, Ordering::Relaxed);
        let (command, supervision) = Command::start(&self.children, id, start, &authorised).await?;
        let replies = command.follow(0);
        let known = Arc::clone(&self.known);
        lock(&known).insert(id, Arc::clone(&command));
        tokio::spawn(async move {
            let input_task = tokio::spawn(forward_input(requests, Arc::clone(&command)));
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

    pub(super) fn attach(&self, request: AttachRequest) -> Result<Replies<ExecResponse>, Status> {
        let command = self.get(request.command_id)?;
        if !command.info().background {
            return Err(Status::failed_precondition(
                "only a background command can be attached to",
            ));
        }
        Ok(command.follow(request.offset))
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
async fn forward_input(mut requests: Streaming<ExecRequest>, command: Arc<Command>) {
    while let Ok(Some(request)) = requests.message().await {
        // A command that closed its input is free to ignore the rest.
        drop(match request.step {
            Some(Step::Stdin(bytes)) => command.send_input(&bytes, false).await,
            Some(Step::StdinEnd(_)) => command.send_input(&[], true).await,
            _ => Ok(()),
        });
    }
}
