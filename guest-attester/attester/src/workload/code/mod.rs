//! Contexts: interpreters that run as the workload, and keep their state between calls.

mod frames;
mod interpreter;
mod language;
mod printed;
mod spare;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use sealroom_proto::v1::run_code_response::Event;
use sealroom_proto::v1::{Language, RunCodeRequest, RunCodeResponse};
use tokio::sync::{mpsc, watch};
use tonic::Status;

use self::interpreter::Interpreter;
pub(super) use self::language::program;
use self::spare::Spare;
use super::children::Children;
use super::{QUEUE_LENGTH, Replies, lock};

const MAX_CONTEXTS: usize = 8;
const MAX_NAME_BYTES: usize = 63;

type Events = mpsc::Sender<Result<RunCodeResponse, Status>>;

pub(super) struct Contexts {
    children: Children,
    pub(super) spare: Spare,
    named: Mutex<BTreeMap<String, Context>>,
}

/// Dropping it ends the calls under way, and with that the interpreters.
#[derive(Default)]
struct Context {
    interpreters: BTreeMap<Language, Arc<tokio::sync::Mutex<Option<Interpreter>>>>,
    /// Never sends. Dropping it cancels the calls.
    removal: watch::Sender<()>,
}

impl Contexts {
    pub(super) fn new(children: Children) -> Self {
        Self { spare: Spare::new(children.clone()), children, named: Mutex::default() }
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

    pub(super) fn run(&self, request: RunCodeRequest) -> Result<Replies<RunCodeResponse>, Status> {
        let context = &request.context;
        let mut named = lock(&self.named);
        if context.len() > MAX_NAME_BYTES
            || (named.len() == MAX_CONTEXTS && !named.contains_key(context))
        {
            return Err(Status::invalid_argument(format!(
                "a sandbox has at most {MAX_CONTEXTS} contexts, with names of at most {MAX_NAME_BYTES} bytes"
            )));
        }
        let context = named.entry(context.clone()).or_default();
        let slot = Arc::clone(context.interpreters.entry(request.language()).or_default());
        let mut removal = context.removal.subscribe();
        let children = self.children.clone();
        let spare = self.spare.clone();
        let (events, replies) = mpsc::channel(QUEUE_LENGTH);
        tokio::spawn(async move {
            let run = async {
                let mut slot = slot.lock().await;
                if events.is_closed() {
                    return Err(Status::cancelled(
                        "the caller disconnected before its code could run",
                    ));
                }
                if slot.as_ref().is_some_and(|it| children.has_outlived_its_rules(&it.process)) {
                    return Err(Status::failed_precondition(
                        "this context has a writable system, which the workload's new rules forbid; remove it, or use another",
                    ));
                }
                let mut interpreter = match slot.take() {
                    Some(interpreter) => interpreter,
                    None => match spare.take(&request).await {
                        Some(interpreter) => interpreter,
                        None => Interpreter::start(&children, &request).await?,
                    },
                };
                let end = interpreter.run(&request, &events).await?;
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

/// Refuses what no interpreter could be given.
pub(super) fn check(request: &RunCodeRequest) -> Result<(), Status> {
    let language = Language::try_from(request.language).map_err(|_| {
        Status::invalid_argument(format!(
            "expected a language of 0 to 2, found {}",
            request.language
        ))
    })?;
    if language == Language::Bash && request.code.contains('\0') {
        return Err(Status::invalid_argument("bash takes no NUL byte in its code"));
    }
    // The rules and an approver see one value for each name.
    if let Some(name) =
        request.environment.keys().find(|it| request.cell_environment.contains_key(*it))
    {
        return Err(Status::invalid_argument(format!("{name:.256} is set twice")));
    }
    let mut variables = request.environment.iter().chain(&request.cell_environment);
    if variables
        .any(|(name, value)| name.is_empty() || name.contains(['=', '\0']) || value.contains('\0'))
    {
        return Err(Status::invalid_argument(
            "a variable holds a NUL byte, or its name is empty or holds '='",
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_no_interpreter_could_take_is_refused() {
        let is_taken = |language, code: &str, name: &str, value: &str| {
            let cell_environment = [(name.to_owned(), value.to_owned())].into();
            let code = code.to_owned();
            check(&RunCodeRequest { language, code, cell_environment, ..Default::default() })
                .is_ok()
        };
        assert!(is_taken(1, "\0", "a.b", "=\n") && is_taken(2, "", "A", ""));
        assert!(!is_taken(3, "", "A", "") && !is_taken(2, "\0", "A", ""));
        let environment = BTreeMap::from([("A".to_owned(), String::new())]);
        let cell_environment = environment.clone();
        assert!(
            check(&RunCodeRequest { environment, cell_environment, ..Default::default() }).is_err()
        );
        for (name, value) in [("", ""), ("A=", ""), ("A\0", ""), ("A", "\0")] {
            assert!(!is_taken(0, "", name, value), "{name:?}");
        }
    }
}
