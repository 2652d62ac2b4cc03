//! Applies the workload's rules on what a client may start, and on what output it may read.
//!
//! A command manifest is a named list, in the workload's rules, of the files, hosts and secrets that a command
//! may use.

use std::sync::Arc;

use sealroom_ipc::Question;
use sealroom_proto::v1::exec_response::Event;
use sealroom_proto::v1::{CommandOutput, ExecResponse, ExecStart, RunCodeRequest};
use sealroom_rules::{Action, CALLS, Commands, Manifest, Subject};
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tonic::Status;

use super::grant::Grant;
use super::{QUEUE_LENGTH, Replies};
use crate::verifier::Verifier;

const MAX_REDACTED_BYTES: usize = 128 << 10;

#[derive(Clone)]
pub(super) struct Authoriser(pub(super) Arc<Verifier>);

/// Permission to start one command.
pub(super) struct Authorised {
    pub(super) manifest: Option<(String, Manifest)>,
    /// Set if the command's output must be redacted.
    pub(super) redact_as: Option<Subject>,
    pub(super) grant: Grant,
}

fn denied(cause: impl ToString) -> Status {
    Status::permission_denied(cause.to_string())
}

impl Authoriser {
    pub(super) async fn authorise(&self, start: &ExecStart) -> Result<Authorised, Status> {
        let has_rules = self.0.policy().borrow().rules.commands != Commands::default();
        if has_rules && start.arguments.first().is_some_and(|it| it == CALLS.as_bytes()) {
            return Err(denied(format_args!(
                "to the workload's rules, {CALLS:?} means a file call; name this program by its path"
            )));
        }
        self.evaluate(start).await
    }

    async fn evaluate(&self, start: &ExecStart) -> Result<Authorised, Status> {
        let rules = Arc::clone(&self.0.policy().borrow().rules);
        let arguments: Vec<_> = start
            .arguments
            .iter()
            .map(|bytes| String::from_utf8_lossy(bytes).into_owned())
            .collect();
        let ruling = rules
            .decide_command(
                &arguments,
                &start.environment,
                Some(start.manifest.as_str()).filter(|name| !name.is_empty()),
            )
            .map_err(denied)?;
        if ruling.redact && (start.background || start.terminal.is_some()) {
            return Err(denied(
                "this command's output is redacted, so it has no terminal and no background",
            ));
        }
        let subject = Subject::Command {
            arguments: arguments.clone(),
            environment: start.environment.clone(),
            directory: start.directory.clone(),
            manifest: ruling.manifest.clone(),
        };
        if ruling.action != Action::Allow {
            // Two commands must never look alike to the approver or the webhook.
            if start.arguments.iter().any(|bytes| str::from_utf8(bytes).is_err()) {
                return Err(denied("a command that needs a decision has arguments in UTF-8"));
            }
            self.0
                .consult(Question {
                    subject: subject.clone(),
                    secrets: Vec::new(),
                    wants_svid: false,
                })
                .await
                .map_err(denied)?;
        }
        let manifest = ruling
            .manifest
            .clone()
            .map(|name| rules.named_manifest(&name).cloned().map(|manifest| (name, manifest)))
            .transpose()
            .map_err(denied)?;
        let redact_as = ruling.redact.then_some(subject);
        let environment = start.environment.clone();
        let grant =
            Grant { policy: self.0.policy(), arguments, environment, ruling: ruling.into() };
        Ok(Authorised { manifest, redact_as, grant })
    }

    /// A cell of code is authorised as the command that would run it.
    pub(super) async fn authorise_code(&self, request: &RunCodeRequest) -> Result<(), Status> {
        let [program, option] = super::code::program(request.language());
        let mut environment = request.environment.clone();
        environment.extend(request.cell_environment.clone());
        match self
            .authorise(&ExecStart {
                arguments: [program, option, &request.code].map(Vec::from).into(),
                environment,
                ..ExecStart::default()
            })
            .await?
        {
            Authorised { manifest: None, redact_as: None, .. } => Ok(()),
            _ => Err(denied(format_args!(
                "the rules give {program} a command manifest or redact it, which a context does not support; run it as a command",
            ))),
        }
    }

    /// A file call or a connection to a port is authorised as the command `sealroom VERB TARGET`.
    /// Returns `None` for a locked sandbox, which has its own restrictions for these.
    pub(super) async fn authorise_call(
        &self,
        verb: &str,
        target: &str,
    ) -> Result<Option<Grant>, Status> {
        if self.0.is_locked() {
            return Ok(None);
        }
        let start = ExecStart {
            arguments: [CALLS, verb, target].map(Vec::from).into(),
            ..ExecStart::default()
        };
        let advice = format!(
            "a [[commands.rule]] with starts_with = [{CALLS:?}, {verb:?}] decides on {target:.256}"
        );
        match self.evaluate(&start).await {
            Ok(Authorised { manifest: None, redact_as: None, grant }) => Ok(Some(grant)),
            Ok(_) => Err(denied(format_args!(
                "this call would bypass the rules' redaction or manifest; {advice}"
            ))),
            Err(status) => Err(denied(format_args!("{}: {advice}", status.message()))),
        }
    }

    /// Holds the output back until the command has ended and the owner's webhook has redacted it.
    pub(super) fn redacted(
        self,
        subject: Subject,
        raw: Replies<ExecResponse>,
    ) -> Replies<ExecResponse> {
        let (events, replies) = mpsc::channel(QUEUE_LENGTH);
        tokio::spawn(async move {
            tokio::select! {
                ended = self.redact(subject, raw, &events) => {
                    if let Err(status) = ended {
                        drop(events.send(Err(status)).await);
                    }
                }
                () = events.closed() => {}
            }
        });
        replies.into()
    }

    async fn redact(
        &self,
        subject: Subject,
        mut raw: Replies<ExecResponse>,
        events: &mpsc::Sender<Result<ExecResponse, Status>>,
    ) -> Result<(), Status> {
        let mut output = CommandOutput::default();
        let send = |event| events.send(Ok(ExecResponse { event: Some(event) }));
        while let Some(event) = raw.next().await {
            match event?.event {
                Some(Event::Stdout(bytes)) => output.stdout.extend(bytes),
                Some(Event::Stderr(bytes)) => output.stderr.extend(bytes),
                Some(started @ Event::Started(_)) => drop(send(started).await),
                Some(exit @ Event::Exit(_)) => {
                    let CommandOutput { stdout, stderr } =
                        self.0.redact(&subject, output).await.map_err(|error| {
                            denied(format_args!("its output is withheld: {error}"))
                        })?;
                    for event in [Event::Stdout(stdout.into()), Event::Stderr(stderr.into()), exit]
                    {
                        drop(send(event).await);
                    }
                    break;
                }
                None => {}
            }
            if output.stdout.len() + output.stderr.len() > MAX_REDACTED_BYTES {
                return Err(denied(format_args!(
                    "its output is withheld: at most {MAX_REDACTED_BYTES} bytes can be redacted"
                )));
            }
        }
        Ok(())
    }
}
