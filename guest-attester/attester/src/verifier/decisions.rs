//! Asking the verifier to decide on a request or a command, to redact output, or to add data-classification labels (marks such
//! as `phi`, which restrict where the sandbox may connect). A decision may wait for a webhook or a person, so
//! these calls do not hold the lock on `Verifier::state`.

use std::sync::Arc;
use std::time::Duration;

use sealroom_ipc::{Consent, Question, Secret};
use sealroom_proto::v1;
use sealroom_proto::v1::decide_response::Decision;
use sealroom_proto::v1::redact_response::Decision as Redaction;
use sealroom_proto::v1::secret::Content;
use sealroom_proto::v1::take_labels_response::Decision as Labelling;
use sealroom_rules::{Labels, Subject};
use tokio::time::Instant;
use tonic::{Code, Status};

use super::{Client, LinkError, Verifier, undecided};

const MAX_SUBJECT_BYTES: usize = Subject::MAX_BYTES;
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const BUSY_INTERVAL: Duration = Duration::from_millis(250);
const BUSY_DEADLINE: Duration = Duration::from_secs(10);

/// The limit applies to the JSON form, which the verifier stores and a webhook receives.
fn to_message(subject: &Subject) -> Result<v1::Subject, LinkError> {
    let fits = serde_json::to_vec(subject).is_ok_and(|json| json.len() <= MAX_SUBJECT_BYTES);
    fits.then(|| subject.into()).ok_or_else(|| {
        LinkError::Refused(format!(
            "what needs a decision takes at most {MAX_SUBJECT_BYTES} bytes as JSON"
        ))
    })
}

/// A burst of requests waits out the verifier's rate limit.
async fn decide(client: Client, request: &v1::DecideRequest) -> Result<v1::DecideResponse, Status> {
    let start = Instant::now();
    loop {
        match client.clone().ask(request).await {
            Err(busy)
                if busy.code() == Code::ResourceExhausted && start.elapsed() < BUSY_DEADLINE =>
            {
                tokio::time::sleep(BUSY_INTERVAL).await;
            }
            answer => return answer,
        }
    }
}

impl Verifier {
    /// Returns once the verifier has recorded its consent. No answer in time is a refusal.
    pub(crate) async fn consult(
        &self,
        Question { subject, secrets, wants_svid }: Question,
    ) -> Result<Consent, LinkError> {
        let request = &v1::DecideRequest {
            subject: Some(to_message(&subject)?),
            secrets: secrets.iter().map(ToString::to_string).collect(),
            wants_svid,
        };
        let timeout = self.policy.borrow().rules.ask_timeout_seconds;
        let start = Instant::now();
        let mut pending = None;
        loop {
            let answer = self.queued(|client| decide(client, request)).await;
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
                            .map(|it| match it.content {
                                Some(Content::Value(value)) => Ok((it.name, Secret(value))),
                                Some(Content::Brokering(_)) | None => Err(undecided()),
                            })
                            .collect::<Result<_, _>>()?,
                        svid: svid.map(Secret),
                    });
                }
                Decision::Refused(reason) => return Err(LinkError::Refused(reason)),
                Decision::Pending(id) if start.elapsed().as_secs() >= timeout.into() => {
                    return Err(LinkError::Refused(format!(
                        "nobody approved it within {timeout} s; after `sealroom approvals approve {id}`, try again"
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
        let request =
            &v1::RedactRequest { subject: Some(to_message(subject)?), output: Some(output) };
        match self.queued(|client| client.ask(request)).await?.decision.ok_or_else(undecided)? {
            Redaction::Redacted(output) => Ok(output),
            Redaction::Refused(reason) => Err(LinkError::Refused(reason)),
        }
    }

    /// Tells the verifier first, so that once the connections are cut, it admits no peer (another sandbox) under
    /// the old labels.
    pub(crate) async fn add_labels(&self, labels: Labels) -> Result<(), LinkError> {
        let request = &v1::TakeLabelsRequest {
            data_labels: labels.iter().map(ToString::to_string).collect(),
        };
        let answer = self.priority_call(|client| client.ask(request)).await?;
        match answer.decision.ok_or_else(undecided)? {
            Labelling::Taken(_) => {}
            Labelling::Refused(reason) => return Err(LinkError::Refused(reason)),
        }
        self.policy.send_modify(|policy| Arc::make_mut(policy).update(None, labels));
        Ok(())
    }
}
