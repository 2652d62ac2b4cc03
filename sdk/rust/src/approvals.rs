//! Requests and commands that wait for an administrator.

use std::time::Duration;

use sealroom_identity::{SandboxId, WorkloadName};
use sealroom_proto::v1;
use sealroom_proto::v1::answer_approval_request::Answer as Message;
use sealroom_rules::Subject;
use sealroom_util::Timestamp;

use crate::client::whole_seconds;
use crate::link::call;
use crate::records::{malformed, parse, time};
use crate::{Client, Error, Party};

/// One exact request or command of one sandbox.
#[derive(Debug, Clone, serde::Serialize)]
#[non_exhaustive]
pub struct Approval {
    /// Its ID.
    pub id: String,
    /// The sandbox that asks.
    pub sandbox: SandboxId,
    /// That sandbox's workload.
    pub workload: WorkloadName,
    /// The request or command. The workload wrote it, so treat it as untrusted.
    pub subject: Subject,
    /// `pending`, `once`, `standing` (approved for repeated use) or `denied`.
    pub state: String,
    /// When the sandbox first asked.
    pub asked_at: Timestamp,
    /// When the request or its answer expires, unless the sandbox ends first.
    pub expires_at: Timestamp,
}

/// An administrator's answer to an [`Approval`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// Deny it. This also withdraws an earlier approval.
    Deny,
    /// Allow it once.
    Once,
    /// Allow it any number of times, while the sandbox lives.
    ForSandbox,
    /// Allow it any number of times, for this long by the verifier's clock.
    For(Duration),
}

impl Approval {
    fn parse(it: v1::Approval) -> Result<Self, Error> {
        Ok(Self {
            sandbox: parse(it.sandbox_id)?,
            workload: parse(it.workload)?,
            subject: it.subject.unwrap_or_default().try_into().map_err(malformed)?,
            asked_at: time(it.asked_at)?,
            expires_at: time(it.expires_at)?,
            id: it.id,
            state: it.state,
        })
    }
}

/// The calls that manage approvals. From [`Client::approvals`].
#[derive(Clone, Copy)]
pub struct Approvals<'a> {
    client: &'a Client,
}

impl Client {
    /// Lists and answers the requests and commands that wait for an administrator.
    pub fn approvals(&self) -> Approvals<'_> {
        Approvals { client: self }
    }
}

impl Approvals<'_> {
    /// The pending approvals and the answers that are still in force, oldest first.
    pub async fn list(self) -> Result<Vec<Approval>, Error> {
        let mut all = Vec::<Approval>::new();
        loop {
            let request = v1::ListApprovalsRequest {
                after: all.last().map(|it| it.id.clone()).unwrap_or_default(),
            };
            let page = call(Party::Verifier, self.client.verifier().await?.list_approvals(request))
                .await?
                .approvals;
            if page.is_empty() {
                all.sort_by_key(|it| it.asked_at);
                return Ok(all);
            }
            for approval in page {
                all.push(Approval::parse(approval)?);
            }
        }
    }

    /// Answers an approval, replacing any earlier answer.
    pub async fn answer(self, id: &str, answer: Answer) -> Result<Approval, Error> {
        let answer = match answer {
            Answer::Deny => Message::Deny(true),
            Answer::Once => Message::Once(true),
            Answer::ForSandbox => Message::ForSandbox(true),
            Answer::For(time) => Message::ForSeconds(whole_seconds(time)),
        };
        let request = v1::AnswerApprovalRequest { id: id.to_owned(), answer: Some(answer) };
        Approval::parse(
            call(Party::Verifier, self.client.verifier().await?.answer_approval(request)).await?,
        )
    }
}
