//! Asking for consent. These calls may wait on a webhook or a person, so they run beside the others.

use std::sync::Arc;
use std::time::Duration;

use sealroom_egress::{Consent, Question};
use sealroom_identity::SandboxId;
use sealroom_proto::v1;
use sealroom_proto::v1::attestation_client::AttestationClient;
use sealroom_proto::v1::confirm_peer_response::Decision as Confirmation;
use sealroom_proto::v1::decide_response::Decision;
use sealroom_proto::v1::redact_response::Decision as Redaction;
use sealroom_rpc::Transport;
use sealroom_rules::{Labels, Subject};
use tokio::time::Instant;
use tonic::{Code, Response, Status};

use super::link::no_answer;
use super::{LinkError, Verifier, undecided};

pub(super) const MAX_AT_ONCE: usize = 4;
const MAX_SUBJECT_BYTES: usize = Subject::MAX_BYTES;
const POLL_INTERVAL: Duration = Duration::from_secs(1);

fn encoded(subject: &Subject) -> Result<String, LinkError> {
    let text = serde_json::to_string(subject).ok().filter(|text| text.len() <= MAX_SUBJECT_BYTES);
    text.ok_or_else(|| {
        LinkError::Refused(format!(
            "what needs a decision takes at most {MAX_SUBJECT_BYTES} bytes as JSON"
        ))
    })
}

impl Verifier {
    /// Returns once the verifier has recorded its consent. No answer in time is a refusal.
    pub(crate) async fn consult(
        &self,
        Question { subject, secrets, wants_svid }: Question,
    ) -> Result<Consent, LinkError> {
        let request = &v1::DecideRequest {
            subject: encoded(&subject)?,
            secrets: secrets.iter().map(ToString::to_string).collect(),
            wants_svid,
        };
        let (patience, start) = (self.policy.borrow().rules.ask_timeout_seconds, Instant::now());
        let mut pending = None;
        loop {
            let answer = self
                .alongside(
                    |mut client| async move { client.decide(request.clone()).await },
                    |it| it.date,
                )
                .await;
            let decision = match (answer, pending.take()) {
                // The question is stored, so a short absence of the verifier need not end the wait.
                (Err(LinkError::NoAnswer(_)), Some(id)) => Decision::Pending(id),
                (answer, _) => answer?.decision.ok_or_else(undecided)?,
            };
            match decision {
                Decision::Consent(v1::Consent { secrets, svid }) => {
                    return Ok(Consent {
                        secrets: secrets
                            .into_iter()
                            .filter_map(|it| Some((it.name, it.value?)))
                            .collect(),
                        svid,
                    });
                }
                Decision::Refused(reason) => return Err(LinkError::Refused(reason)),
                Decision::Pending(id) if start.elapsed().as_secs() >= patience.into() => {
                    return Err(LinkError::Refused(format!(
                        "nobody approved it within {patience} s; after `sealroom approvals approve {id}`, try again"
                    )));
                }
                Decision::Pending(id) => {
                    pending = Some(id);
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
            }
        }
    }

    pub(crate) async fn redact(
        &self,
        subject: &Subject,
        output: v1::CommandOutput,
    ) -> Result<v1::CommandOutput, LinkError> {
        let request = &v1::RedactRequest { subject: encoded(subject)?, output: Some(output) };
        match self
            .alongside(
                |mut client| async move { client.redact(request.clone()).await },
                |it| it.date,
            )
            .await?
            .decision
            .ok_or_else(undecided)?
        {
            Redaction::Redacted(output) => Ok(output),
            Redaction::Refused(reason) => Err(LinkError::Refused(reason)),
        }
    }

    /// Succeeds if `id` is that of a running sandbox which this one may call.
    pub(crate) async fn confirm_peer(&self, id: SandboxId) -> Result<(), LinkError> {
        let request = &v1::ConfirmPeerRequest { sandbox_id: id.to_string() };
        let answer = self.alongside(
            |mut client| async move { client.confirm_peer(request.clone()).await },
            |it| it.date,
        );
        match answer.await?.decision.ok_or_else(undecided)? {
            Confirmation::Confirmed(_) => Ok(()),
            Confirmation::Refused(reason) => Err(LinkError::Refused(reason)),
            Confirmation::Undecided(reason) => Err(no_answer(reason)),
        }
    }

    /// The verifier hears first, so that no peer is admitted without them once the connections are cut.
    pub(crate) async fn take_labels(&self, labels: Labels) -> Result<(), LinkError> {
        let request = &v1::TakeLabelsRequest {
            data_labels: labels.iter().map(ToString::to_string).collect(),
        };
        let answer = self
            .alongside(
                |mut client| async move { client.take_labels(request.clone()).await },
                |it| it.date,
            )
            .await?;
        if !answer.refused.is_empty() {
            return Err(LinkError::Refused(answer.refused));
        }
        self.policy.send_modify(|policy| Arc::make_mut(policy).update(None, labels));
        Ok(())
    }

    pub(super) async fn alongside<T, F>(
        &self,
        ask: impl Fn(AttestationClient<Transport>) -> F,
        date_of: fn(&T) -> i64,
    ) -> Result<T, LinkError>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let _turn = self.question_turns.acquire().await;
        self.unqueued(ask, date_of).await
    }

    pub(super) async fn unqueued<T, F>(
        &self,
        ask: impl Fn(AttestationClient<Transport>) -> F,
        date_of: fn(&T) -> i64,
    ) -> Result<T, LinkError>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.guarded(async {
            loop {
                let (connection, is_fresh) = self.state.lock().await.link.connection().await?;
                let answer = match ask(connection.client.clone()).await {
                    Err(status) if status.code() == Code::ResourceExhausted => {
                        return Err(no_answer(status.message()));
                    }
                    answer => answer.map_err(LinkError::from),
                };
                let link = &mut self.state.lock().await.link;
                match answer {
                    Ok(answer) => {
                        return link
                            .take_date(connection, date_of(answer.get_ref()))
                            .map(|()| answer.into_inner());
                    }
                    Err(LinkError::NoAnswer(_)) if !is_fresh => link.hang_up_on(&connection),
                    Err(error) => return Err(error),
                }
            }
        })
        .await
    }
}
