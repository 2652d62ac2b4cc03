//! Calls by which administrators list and answer approvals: a sandbox's requests or commands that
//! wait for their consent.

use std::time::Duration;

use sealroom_audit::record::Grant;
use sealroom_proto::v1;
use sealroom_proto::v1::answer_approval_request::Answer;
use tonic::{Request, Status};

use crate::rpc::{About, Reply, Service, views};

pub(super) async fn list_approvals(
    service: &Service,
    request: Request<v1::ListApprovalsRequest>,
) -> Reply<v1::ListApprovalsResponse> {
    let after = approval_id(&request.get_ref().after)?;
    service
        .answer(&request, About::Domain, move |verifier, caller, now| {
            Ok(v1::ListApprovalsResponse {
                approvals: verifier
                    .approvals(caller, &after, now)?
                    .iter()
                    .map(views::approval)
                    .collect(),
            })
        })
        .await
}

pub(super) async fn answer_approval(
    service: &Service,
    request: Request<v1::AnswerApprovalRequest>,
) -> Reply<v1::Approval> {
    let id = approval_id(&request.get_ref().id)?;
    let (grant, seconds) = match request.get_ref().answer {
        Some(Answer::Deny(_)) => (Grant::Denied, None),
        Some(Answer::Once(_)) => (Grant::Once, None),
        // No approval outlasts its sandbox.
        Some(Answer::ForSandbox(_)) => (Grant::Standing, Some(u32::MAX)),
        Some(Answer::ForSeconds(seconds @ 1..)) => (Grant::Standing, Some(seconds)),
        _ => {
            return Err(Status::invalid_argument(
                "expected an answer, and any time to be above zero",
            ));
        }
    };
    let lasts = seconds.map(|seconds| Duration::from_secs(seconds.into()));
    service
        .answer(&request, About::Domain, move |verifier, caller, now| {
            Ok(views::approval(&verifier.answer_approval(caller, &id, grant, lasts, now)?))
        })
        .await
}

fn approval_id(text: &str) -> Result<String, Status> {
    let is_id = text.len() <= 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id
        .then(|| text.to_ascii_lowercase())
        .ok_or_else(|| Status::invalid_argument("expected an approval's 16 hex digits"))
}
