//! The `Attestation` service, which guests call over a connection on which they have presented
//! their evidence.

use std::sync::Arc;

use sealroom_handshake::{Rejection, UnverifiedProof};
use sealroom_proto::v1;
use sealroom_proto::v1::admit_peer_response::Decision as PeerDecision;
use sealroom_proto::v1::admit_response::Decision;
use sealroom_proto::v1::attestation_server::Attestation;
use sealroom_proto::v1::close_workspace_response::Decision as Closing;
use sealroom_proto::v1::commit_workspace_response::Decision as Commit;
use sealroom_proto::v1::confirm_peer_response::Decision as Confirmation;
use sealroom_proto::v1::decide_response::Decision as Ruling;
use sealroom_proto::v1::issue_jwt_svid_response::Decision as TokenDecision;
use sealroom_proto::v1::open_workspace_response::Decision as Opening;
use sealroom_proto::v1::redact_response::Decision as Redaction;
use sealroom_proto::v1::secret::Content;
use sealroom_proto::v1::take_labels_response::Decision as Labelling;
use sealroom_rpc::{field, fields};
use sealroom_util::Timestamp;
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status};

use super::watching::Changes;
use super::{blocking, public_key, views};
use crate::access::{GuestConnection, Outcome};
use crate::error::Error;
use crate::ops::{Admitted, DecisionRequest, Verifier};

/// Concurrent handshake appraisals: more than can wait for AMD's key service at once, but fewer
/// than there are worker threads.
static HANDSHAKES: Semaphore = Semaphore::const_new(224);

#[derive(Clone)]
pub(super) struct Guests(pub(super) Arc<Verifier>, pub(super) Changes);

pub(super) async fn check(
    verifier: &Arc<Verifier>,
    presented: UnverifiedProof,
) -> Result<GuestConnection, Rejection<Error>> {
    let permit = HANDSHAKES.acquire().await;
    // The blocking task outlives a dropped connection, so it must own the permit.
    let accept = move |verifier: &Verifier, now| {
        let _permit = permit;
        let evidence =
            presented.evidence().map_err(|error| Error::GuestRefused(error.to_string()))?;
        verifier.accept_guest(evidence, !presented.certificates().is_empty(), now)
    };
    blocking(verifier, accept).await.map_err(|error| match &error {
        Error::GuestRefused(reason) => {
            Rejection::telling(Error::GuestRefused(reason.clone()), reason)
        }
        // A refused guest stops permanently, so an internal error must not be reported as a
        // refusal.
        _ => Rejection::undecided(error),
    })
}

#[tonic::async_trait]
impl Attestation for Guests {
    async fn enrol(
        &self,
        request: Request<v1::EnrolRequest>,
    ) -> Result<Response<v1::EnrolResponse>, Status> {
        let guest = sealroom_rpc::peer::<GuestConnection>(&request)?;
        let enrol = move |verifier: &Verifier, now| {
            verifier.require_revision(&guest, "Enrol", request.get_ref().revision, true, now)?;
            let enrolled = verifier.enrol(&guest, now)?;
            Ok(v1::EnrolResponse {
                date: now.unix(),
                certificates: enrolled.certificates,
                renew_after_seconds: enrolled
                    .renew_after
                    .as_secs()
                    .try_into()
                    .map_err(Error::internal)?,
                endorsements: enrolled.endorsements,
                client_ca: verifier.client_ca.clone(),
                secrets_revision: enrolled.secrets_revision,
                web_host: verifier.web_host.to_string(),
                evidence_kind: v1::EvidenceKind::from(verifier.trust.evidence_kind()).into(),
            })
        };
        Ok(Response::new(blocking(&self.0, enrol).await?))
    }

    async fn admit(
        &self,
        request: Request<v1::AdmitRequest>,
    ) -> Result<Response<v1::AdmitResponse>, Status> {
        let guest = sealroom_rpc::peer::<GuestConnection>(&request)?;
        let v1::AdmitRequest { client_certificates, secrets_revision, revision } =
            request.into_inner();
        let admit = move |verifier: &Verifier, now| {
            verifier.require_revision(&guest, "Admit", revision, secrets_revision > 0, now)?;
            let (renew_after, decision) =
                match verifier.admit(&guest, &client_certificates, secrets_revision, now) {
                    Ok(admitted) => (
                        admitted.update.renew_after.as_secs(),
                        Decision::Admitted(admission(admitted)),
                    ),
                    Err(Error::Denied(reason)) => (0, Decision::Refused(reason)),
                    Err(error) => return Err(error),
                };
            let renew_after_seconds = renew_after.try_into().map_err(Error::internal)?;
            Ok(v1::AdmitResponse {
                date: now.unix(),
                decision: Some(decision),
                renew_after_seconds,
            })
        };
        Ok(Response::new(blocking(&self.0, admit).await?))
    }

    async fn refresh_secrets(
        &self,
        request: Request<v1::RefreshSecretsRequest>,
    ) -> Result<Response<v1::RefreshSecretsResponse>, Status> {
        let guest = sealroom_rpc::peer::<GuestConnection>(&request)?;
        let refresh = move |verifier: &Verifier, now| {
            let update =
                verifier.refresh_secrets(&guest, request.get_ref().secrets_revision, now)?;
            Ok(v1::RefreshSecretsResponse { date: now.unix(), update: Some(admission(update)) })
        };
        Ok(Response::new(blocking(&self.0, refresh).await?))
    }

    async fn issue_identity(
        &self,
        request: Request<v1::IssueIdentityRequest>,
    ) -> Result<Response<v1::IssueIdentityResponse>, Status> {
        let guest = sealroom_rpc::peer::<GuestConnection>(&request)?;
        let v1::IssueIdentityRequest { svid_key, did_document } = request.into_inner();
        let svid_key = public_key("svid_key", &svid_key)?;
        let issue = move |verifier: &Verifier, now| {
            let (identity, bundles) =
                verifier.issue_identity(&guest, &svid_key, did_document, now)?;
            Ok(v1::IssueIdentityResponse {
                date: now.unix(),
                identity: Some(views::identity(identity, &verifier.anchor)),
                bundles: bundles
                    .iter()
                    .map(|(domain, bundle)| (domain.to_string(), bundle.to_json()))
                    .collect(),
            })
        };
        Ok(Response::new(blocking(&self.0, issue).await?))
    }

    async fn issue_jwt_svid(
        &self,
        request: Request<v1::IssueJwtSvidRequest>,
    ) -> Result<Response<v1::IssueJwtSvidResponse>, Status> {
        let guest = sealroom_rpc::peer::<GuestConnection>(&request)?;
        let issue = move |verifier: &Verifier, now| {
            let decision = match verifier.issue_jwt_svid(&guest, &request.get_ref().audiences, now)
            {
                Ok(token) => TokenDecision::Token(token),
                Err(Error::Denied(reason)) => TokenDecision::Refused(reason),
                Err(error) => return Err(error),
            };
            Ok(v1::IssueJwtSvidResponse { date: now.unix(), decision: Some(decision) })
        };
        Ok(Response::new(blocking(&self.0, issue).await?))
    }

    async fn confirm_peer(
        &self,
        request: Request<v1::ConfirmPeerRequest>,
    ) -> Result<Response<v1::ConfirmPeerResponse>, Status> {
        let guest = sealroom_rpc::peer::<GuestConnection>(&request)?;
        let id = field("sandbox_id", &request.get_ref().sandbox_id)?;
        let confirm = move |verifier: &Verifier, now| {
            let decision = match verifier.confirm_peer(&guest, id, now) {
                Ok(()) => Confirmation::Confirmed(Default::default()),
                Err(Error::Denied(reason)) => Confirmation::Refused(reason),
                Err(Error::Unavailable(reason)) => Confirmation::Undecided(reason),
                Err(error) => return Err(error),
            };
            Ok(v1::ConfirmPeerResponse { date: now.unix(), decision: Some(decision) })
        };
        Ok(Response::new(blocking(&self.0, confirm).await?))
    }

    async fn admit_peer(
        &self,
        request: Request<v1::AdmitPeerRequest>,
    ) -> Result<Response<v1::AdmitPeerResponse>, Status> {
        let guest = sealroom_rpc::peer::<GuestConnection>(&request)?;
        let key = public_key("key", &request.get_ref().key)?;
        let admit = move |verifier: &Verifier, now| {
            let decision =
                match verifier.admit_peer(&guest, &key, &request.get_ref().credential, now) {
                    Ok(terms) => PeerDecision::Admitted(v1::PeerTerms {
                        trust: terms.trust.certificates(),
                        policy: Some(sealroom_policy::to_message(&terms.policy)),
                        rule: terms.rule.to_string(),
                    }),
                    Err(Error::Denied(reason)) => PeerDecision::Refused(reason),
                    Err(Error::Unavailable(reason)) => PeerDecision::Undecided(reason),
                    Err(error) => return Err(error),
                };
            Ok(v1::AdmitPeerResponse { date: now.unix(), decision: Some(decision) })
        };
        Ok(Response::new(blocking(&self.0, admit).await?))
    }

    async fn decide(
        &self,
        request: Request<v1::DecideRequest>,
    ) -> Result<Response<v1::DecideResponse>, Status> {
        let guest = sealroom_rpc::peer::<GuestConnection>(&request)?;
        let v1::DecideRequest { subject, secrets, wants_svid } = request.into_inner();
        let decision_request = DecisionRequest {
            subject: read_subject(subject)?,
            secrets: fields("secrets", &secrets)?,
            wants_svid,
        };
        let decide = move |verifier: &Verifier, now| {
            let decision = match verifier.decide(&guest, &decision_request, now) {
                Ok(Outcome::Consent(consent)) => Ruling::Consent(v1::Consent {
                    secrets: consent.secrets.into_iter().map(secret).collect(),
                    svid: consent.svid,
                }),
                Ok(Outcome::Pending(id)) => Ruling::Pending(id),
                Ok(Outcome::Declined) => Ruling::Refused("an administrator denied it".to_owned()),
                Err(Error::Denied(reason)) => Ruling::Refused(reason),
                Err(error) => return Err(error),
            };
            Ok(v1::DecideResponse { date: now.unix(), decision: Some(decision) })
        };
        Ok(Response::new(blocking(&self.0, decide).await?))
    }

    async fn redact(
        &self,
        request: Request<v1::RedactRequest>,
    ) -> Result<Response<v1::RedactResponse>, Status> {
        let guest = sealroom_rpc::peer::<GuestConnection>(&request)?;
        let v1::RedactRequest { subject, output } = request.into_inner();
        let subject = read_subject(subject)?;
        let output = output.unwrap_or_default();
        let redact = move |verifier: &Verifier, now| {
            let decision =
                match verifier.redact(&guest, &subject, [&output.stdout, &output.stderr], now) {
                    Ok([stdout, stderr]) => Redaction::Redacted(v1::CommandOutput {
                        stdout: stdout.into(),
                        stderr: stderr.into(),
                    }),
                    Err(Error::Denied(reason)) => Redaction::Refused(reason),
                    Err(error) => return Err(error),
                };
            Ok(v1::RedactResponse { date: now.unix(), decision: Some(decision) })
        };
        Ok(Response::new(blocking(&self.0, redact).await?))
    }

    async fn take_labels(
        &self,
        request: Request<v1::TakeLabelsRequest>,
    ) -> Result<Response<v1::TakeLabelsResponse>, Status> {
        let guest = sealroom_rpc::peer::<GuestConnection>(&request)?;
        let labels = fields("data_labels", &request.get_ref().data_labels)?;
        let take = move |verifier: &Verifier, now: Timestamp| {
            let decision = match verifier.take_labels(&guest, labels.into_iter().collect(), now) {
                Ok(()) => Labelling::Taken(v1::Empty {}),
                Err(Error::Denied(reason)) => Labelling::Refused(reason),
                Err(error) => return Err(error),
            };
            Ok(v1::TakeLabelsResponse { date: now.unix(), decision: Some(decision) })
        };
        Ok(Response::new(blocking(&self.0, take).await?))
    }

    async fn open_workspace(
        &self,
        request: Request<v1::OpenWorkspaceRequest>,
    ) -> Result<Response<v1::OpenWorkspaceResponse>, Status> {
        let guest = sealroom_rpc::peer::<GuestConnection>(&request)?;
        let open = move |verifier: &Verifier, now: Timestamp| {
            let decision = match verifier.open_workspace(&guest, now) {
                Ok((it, key)) => Opening::Opened(v1::OpenedWorkspace {
                    workspace: Some(views::workspace_with_token(&it)),
                    key: Some(key),
                    lease: it.lease,
                }),
                Err(Error::Denied(reason)) => Opening::Refused(reason),
                Err(error) => return Err(error),
            };
            Ok(v1::OpenWorkspaceResponse { date: now.unix(), decision: Some(decision) })
        };
        Ok(Response::new(blocking(&self.0, open).await?))
    }

    async fn close_workspace(
        &self,
        request: Request<v1::CloseWorkspaceRequest>,
    ) -> Result<Response<v1::CloseWorkspaceResponse>, Status> {
        let guest = sealroom_rpc::peer::<GuestConnection>(&request)?;
        let close = move |verifier: &Verifier, now: Timestamp| {
            let decision = match verifier.close_workspace(&guest, now) {
                Ok(()) => Closing::Closing(v1::Empty {}),
                Err(Error::Denied(reason)) => Closing::Refused(reason),
                Err(error) => return Err(error),
            };
            Ok(v1::CloseWorkspaceResponse { date: now.unix(), decision: Some(decision) })
        };
        Ok(Response::new(blocking(&self.0, close).await?))
    }

    async fn commit_workspace(
        &self,
        request: Request<v1::CommitWorkspaceRequest>,
    ) -> Result<Response<v1::CommitWorkspaceResponse>, Status> {
        let guest = sealroom_rpc::peer::<GuestConnection>(&request)?;
        let hash = field("hash", &request.get_ref().hash)?;
        let is_checkpoint = request.get_ref().is_checkpoint;
        let commit = move |verifier: &Verifier, now: Timestamp| {
            let decision = match verifier.commit_workspace(&guest, hash, is_checkpoint, now) {
                Ok(()) => Commit::Committed(v1::Empty {}),
                Err(Error::Denied(reason)) => Commit::Refused(reason),
                Err(error) => return Err(error),
            };
            Ok(v1::CommitWorkspaceResponse { date: now.unix(), decision: Some(decision) })
        };
        Ok(Response::new(blocking(&self.0, commit).await?))
    }

    async fn watch(
        &self,
        request: Request<v1::WatchRequest>,
    ) -> Result<Response<v1::WatchResponse>, Status> {
        let guest = sealroom_rpc::peer::<GuestConnection>(&request)?;
        Ok(Response::new(
            self.1.clone().wait_for_change(&self.0, guest, request.into_inner()).await?,
        ))
    }

    async fn finish(
        &self,
        request: Request<v1::FinishRequest>,
    ) -> Result<Response<v1::FinishResponse>, Status> {
        let guest = sealroom_rpc::peer::<GuestConnection>(&request)?;
        let finish = move |verifier: &Verifier, now| {
            verifier.finish(&guest, now).map(|()| v1::FinishResponse { date: now.unix() })
        };
        Ok(Response::new(blocking(&self.0, finish).await?))
    }

    async fn get_date(
        &self,
        request: Request<v1::GetDateRequest>,
    ) -> Result<Response<v1::GetDateResponse>, Status> {
        let guest = sealroom_rpc::peer::<GuestConnection>(&request)?;
        let tell = move |verifier: &Verifier, now| {
            verifier.confirm(&guest, now).map(|()| v1::GetDateResponse { date: now.unix() })
        };
        Ok(Response::new(blocking(&self.0, tell).await?))
    }
}

fn read_subject(message: Option<v1::Subject>) -> Result<sealroom_rules::Subject, Status> {
    sealroom_rules::Subject::try_from(message.unwrap_or_default())
        .map_err(|error| Status::invalid_argument(format!("subject: {error}")))
}

fn secret(
    (name, value): (sealroom_identity::SecretName, sealroom_proto::SecretValue),
) -> v1::Secret {
    v1::Secret { name: name.to_string(), content: Some(Content::Value(value)) }
}

fn admission(Admitted { update, secrets }: Admitted) -> v1::Admission {
    let brokered = update.brokered.iter().map(|(name, brokering)| v1::Secret {
        name: name.to_string(),
        content: Some(Content::Brokering(brokering.into())),
    });
    v1::Admission {
        secrets_revision: update.revision,
        secrets: secrets.into_iter().map(secret).chain(brokered).collect(),
        names: update.names.iter().map(ToString::to_string).collect(),
        variables: update.variables.into_iter().map(|(it, name)| (it, name.to_string())).collect(),
        rules: update.rules.as_ref().map(Into::into),
        data_labels: update.labels.iter().map(ToString::to_string).collect(),
        setup: Some(views::setup(&update.setup)),
        ends_at: update.ends_at.map_or(0, Timestamp::unix),
    }
}
