//! The `Verifier` service.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use sealroom_audit::record::{Grant, WorkspaceVersion};
use sealroom_identity::{Claim, WorkloadName};
use sealroom_proto::v1;
use sealroom_proto::v1::answer_approval_request::Answer;
use sealroom_rpc::{field, fields, optional_field};
use sealroom_rules::{Brokering, Rules, SecretTerms};
use sealroom_util::Sha256Digest;
use tonic::{Request, Status};

use super::{About, Reply, Service, public_key, views};
use crate::access::Caller;
use crate::error::Error;
use crate::ops::{Replace, Update};
use crate::store::{
    ClaimTerms, Definition, IdentityChange, IdentityRules, SeriesChange, Setup, TermsChange,
    Workload,
};

fn update(
    request: &mut Request<v1::UpdateWorkloadRequest>,
) -> Result<(WorkloadName, Update), Status> {
    let message = std::mem::take(request.get_mut());
    Ok((
        field("name", &message.name)?,
        Update {
            policy: message.policy,
            rules: rules(&message.rules)?,
            identity: identity_change(message.identity, &message.clear)?,
            add_clients: fields("add_clients", &message.add_clients)?,
            remove_clients: fields("remove_clients", &message.remove_clients)?,
            cut_off: message.cut_off,
            expected_version: Some(message.expected_version).filter(|version| *version > 0),
            ..image_update(message.image)?
        },
    ))
}

fn rules(text: &str) -> Result<Option<Rules>, Status> {
    let read = || Rules::from_json(text).and_then(Rules::able_to_match);
    let rules = (!text.is_empty()).then(read).transpose();
    rules.map_err(|error| Status::invalid_argument(format!("rules: {error}")))
}

fn terms_change(message: &v1::PutSecretRequest) -> Result<TermsChange, Status> {
    let mut given = SecretTerms::default();
    let header = Some(message.header.as_str()).filter(|it| !it.is_empty());
    if !message.broker_for.is_empty() || header.is_some() || message.basic_user.is_some() {
        let mut brokering = Brokering::new(fields("broker_for", &message.broker_for)?, header);
        brokering.user.clone_from(&message.basic_user);
        given.brokering = Some(brokering);
    }
    given.labels = fields("data_labels", &message.data_labels)?.into_iter().collect();
    Ok(TermsChange { given, replaces: message.replace_terms })
}

fn approval_id(text: &str) -> Result<String, Status> {
    let is_id = text.len() <= 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id
        .then(|| text.to_ascii_lowercase())
        .ok_or_else(|| Status::invalid_argument("expected an approval's 16 hex digits"))
}

fn workload(name: &str) -> Result<(WorkloadName, About), Status> {
    field("workload", name).map(|name: WorkloadName| (name.clone(), About::Workload(name)))
}

fn image_update(choice: Option<v1::ImageChoice>) -> Result<Update, Status> {
    let v1::ImageChoice {
        image_id,
        measurements,
        reference_values,
        signers,
        min_version,
        revoke_versions,
    } = choice.unwrap_or_default();
    let signers = signers.iter().map(|der| public_key("signers", der)).collect::<Result<_, _>>()?;
    let pinned =
        || Ok::<_, Status>((field("image_id", &image_id)?, fields("measurements", &measurements)?));
    Ok(Update {
        pinned: (!measurements.is_empty()).then(pinned).transpose()?,
        series: SeriesChange {
            document: reference_values,
            signers,
            min_version,
            revoke: revoke_versions,
        },
        ..Update::default()
    })
}

fn identity_change(
    rules: Option<v1::IdentityRules>,
    clear: &[String],
) -> Result<IdentityChange, Status> {
    const LISTS: [&str; 3] = ["audiences", "federates_with", "peers"];
    if !clear.iter().all(|name| LISTS.contains(&name.as_str())) {
        return Err(Status::invalid_argument(format!("clear: expected {}", LISTS.join(", "))));
    }
    let v1::IdentityRules { lifetime_seconds, audiences, federates_with, peers } =
        rules.unwrap_or_default();
    Ok(IdentityChange {
        lifetime_seconds,
        audiences: new_list("audiences", &audiences, clear)?,
        federates_with: new_list("federates_with", &federates_with, clear)?,
        peers: new_list("peers", &peers, clear)?,
    })
}

/// `None` if the list is left unchanged.
fn new_list<T: Ord + FromStr<Err: Display>>(
    name: &str,
    given: &[String],
    clear: &[String],
) -> Result<Option<BTreeSet<T>>, Status> {
    let changes = !given.is_empty() || clear.iter().any(|it| it == name);
    changes.then(|| fields(name, given).map(BTreeSet::from_iter)).transpose()
}

#[tonic::async_trait]
impl v1::verifier_server::Verifier for Service {
    async fn create_workload(
        &self,
        mut request: Request<v1::CreateWorkloadRequest>,
    ) -> Reply<v1::Workload> {
        let message = std::mem::take(request.get_mut());
        let Update { pinned, series, .. } = image_update(message.image)?;
        if pinned.is_some() != series.is_empty() {
            return Err(Status::invalid_argument(
                "image: expected either measurements, or a signer and signed reference values",
            ));
        }
        // A series fills these in.
        let (image_id, measurements) = pinned.unwrap_or((Sha256Digest::of(&[]), Vec::new()));
        let mut identity = IdentityRules::default();
        identity.apply(identity_change(message.identity, &[])?);
        let workload = Workload {
            name: field("name", &message.name)?,
            version: 0,
            definition: Definition {
                owner: sealroom_rpc::peer::<Caller>(&request)?.name().clone(),
                clients: fields("clients", &message.clients)?,
                image_id,
                measurements,
                policy: Some(message.policy).filter(|text| !text.is_empty()),
                series: None,
                identity,
                rules: rules(&message.rules)?.unwrap_or_default(),
                locked: message.locked,
                retired: Vec::new(),
            },
        };
        let replace = match (message.replace, message.drop_restrictions) {
            (false, _) => Replace::No,
            (true, false) => Replace::KeepingRestrictions,
            (true, true) => Replace::DroppingRestrictions,
        };
        self.answer(
            &request,
            About::Workload(workload.name.clone()),
            move |verifier, caller, now| {
                views::workload(
                    &verifier.define_workload(caller, &workload, &series, replace, now)?,
                    &verifier.anchor,
                )
            },
        )
        .await
    }

    async fn update_workload(
        &self,
        mut request: Request<v1::UpdateWorkloadRequest>,
    ) -> Reply<v1::Workload> {
        let (name, update) = update(&mut request)?;
        self.answer(&request, About::Workload(name.clone()), move |verifier, caller, now| {
            views::workload(
                &verifier.update_workload(caller, &name, &update, now)?,
                &verifier.anchor,
            )
        })
        .await
    }

    async fn try_update_workload(
        &self,
        mut request: Request<v1::UpdateWorkloadRequest>,
    ) -> Reply<v1::TryUpdateWorkloadResponse> {
        let (name, update) = update(&mut request)?;
        self.answer(&request, About::Workload(name.clone()), move |verifier, caller, now| {
            let trial = verifier.try_update(caller, &name, &update, now)?;
            let view = |(sandbox, failed): &(_, Vec<_>)| v1::SandboxRecord {
                checks: views::checks(failed),
                ..views::sandbox(sandbox, &verifier.anchor, now)
            };
            Ok(v1::TryUpdateWorkloadResponse {
                live_count: trial.live,
                cut_off_count: trial.cut_off,
                cut_off: trial.listed.iter().map(view).collect(),
                simulated: verifier.anchor.simulated,
            })
        })
        .await
    }

    async fn get_workload(&self, request: Request<v1::GetWorkloadRequest>) -> Reply<v1::Workload> {
        let (name, about) = workload(&request.get_ref().name)?;
        let version = Some(request.get_ref().version).filter(|version| *version > 0);
        self.answer(&request, about, move |verifier, caller, now| {
            views::workload(&verifier.workload(caller, &name, version, now)?, &verifier.anchor)
        })
        .await
    }

    async fn list_workload_versions(
        &self,
        request: Request<v1::ListWorkloadVersionsRequest>,
    ) -> Reply<v1::ListWorkloadVersionsResponse> {
        let (name, about) = workload(&request.get_ref().name)?;
        self.answer(&request, about, move |verifier, caller, now| {
            let versions = verifier.workload_versions(caller, &name, now)?;
            Ok(v1::ListWorkloadVersionsResponse {
                versions: versions.into_iter().map(views::version).collect(),
            })
        })
        .await
    }

    async fn put_secret(
        &self,
        mut request: Request<v1::PutSecretRequest>,
    ) -> Reply<v1::PutSecretResponse> {
        let message = request.get_mut();
        let (workload, about) = workload(&message.workload)?;
        let name = field("name", &message.name)?;
        let terms = terms_change(message)?;
        let value = message.value.take().unwrap_or_default();
        self.answer(&request, about, move |verifier, caller, now| {
            Ok(v1::PutSecretResponse {
                version: verifier.put_secret(caller, &workload, &name, &value, &terms, now)?,
            })
        })
        .await
    }

    async fn list_secrets(
        &self,
        request: Request<v1::ListSecretsRequest>,
    ) -> Reply<v1::ListSecretsResponse> {
        let (workload, about) = workload(&request.get_ref().workload)?;
        self.answer(&request, about, move |verifier, caller, now| {
            Ok(v1::ListSecretsResponse {
                versions: verifier
                    .secrets(caller, &workload, now)?
                    .iter()
                    .map(views::secret)
                    .collect(),
            })
        })
        .await
    }

    async fn select_secret(
        &self,
        request: Request<v1::SelectSecretRequest>,
    ) -> Reply<v1::SelectSecretResponse> {
        let message = request.get_ref();
        let (workload, about) = workload(&message.workload)?;
        let name = field("name", &message.name)?;
        let version = message.version;
        self.answer(&request, about, move |verifier, caller, now| {
            verifier
                .select_secret(caller, &workload, &name, version, now)
                .map(|()| v1::SelectSecretResponse {})
        })
        .await
    }

    async fn delete_secret(
        &self,
        request: Request<v1::DeleteSecretRequest>,
    ) -> Reply<v1::DeleteSecretResponse> {
        let message = request.get_ref();
        let (workload, about) = workload(&message.workload)?;
        let name = field("name", &message.name)?;
        let version = message.version;
        self.answer(&request, about, move |verifier, caller, now| {
            Ok(v1::DeleteSecretResponse {
                destroyed_versions: verifier
                    .delete_secret(caller, &workload, &name, version, now)?,
            })
        })
        .await
    }

    async fn claim_sandbox(
        &self,
        request: Request<v1::ClaimSandboxRequest>,
    ) -> Reply<v1::SandboxRecord> {
        let message = request.get_ref();
        let claim = Claim {
            sandbox: field("sandbox_id", &message.sandbox_id)?,
            attester_key: public_key("attester_key", &message.attester_key)?,
            workload: field("workload", &message.workload)?,
        };
        let signature = message.signature.clone();
        let v1::Setup { disk_mib, workspace, is_job, memory_mib, checkpoint_seconds } =
            message.setup.clone().unwrap_or_default();
        let terms = ClaimTerms {
            setup: Setup {
                disk_mib,
                workspace: optional_field("workspace", &workspace)?,
                is_job,
                memory_mib,
                checkpoint_seconds,
            },
            lifetime: Some(Duration::from_secs(message.lifetime_seconds.into()))
                .filter(|it| !it.is_zero()),
            labels: message.labels.clone(),
            request_id: optional_field("request_id", &message.request_id)?,
        };
        self.answer(&request, About::Sandbox(claim.sandbox), move |verifier, caller, now| {
            let (sandbox, receipt) = verifier.claim(caller, claim, &signature, &terms, now)?;
            Ok(v1::SandboxRecord { receipt, ..views::sandbox(&sandbox, &verifier.anchor, now) })
        })
        .await
    }

    async fn get_sandbox(
        &self,
        request: Request<v1::GetSandboxRequest>,
    ) -> Reply<v1::SandboxRecord> {
        let id = field("sandbox_id", &request.get_ref().sandbox_id)?;
        self.answer(&request, About::Sandbox(id), move |verifier, caller, now| {
            let (sandbox, checks) = verifier.sandbox(caller, id, now)?;
            Ok(v1::SandboxRecord {
                checks: views::checks(&checks),
                ..views::sandbox(&sandbox, &verifier.anchor, now)
            })
        })
        .await
    }

    async fn extend_sandbox(
        &self,
        request: Request<v1::ExtendSandboxRequest>,
    ) -> Reply<v1::SandboxRecord> {
        let id = field("sandbox_id", &request.get_ref().sandbox_id)?;
        let lifetime = Duration::from_secs(request.get_ref().lifetime_seconds.into());
        self.answer(&request, About::Sandbox(id), move |verifier, caller, now| {
            Ok(views::sandbox(&verifier.extend(caller, id, lifetime, now)?, &verifier.anchor, now))
        })
        .await
    }

    async fn get_identity(
        &self,
        request: Request<v1::GetIdentityRequest>,
    ) -> Reply<v1::GetIdentityResponse> {
        let id = field("sandbox_id", &request.get_ref().sandbox_id)?;
        self.answer(&request, About::Sandbox(id), move |verifier, caller, now| {
            let exported = verifier.export_identity(caller, id, now)?;
            Ok(v1::GetIdentityResponse {
                identity: Some(views::identity(exported.identity, &verifier.anchor)),
                svid_roots: exported.bundle.x509_roots().to_vec(),
                status_list: String::from_utf8(exported.status_list).map_err(Error::internal)?,
            })
        })
        .await
    }

    async fn list_sandboxes(
        &self,
        request: Request<v1::ListSandboxesRequest>,
    ) -> Reply<v1::ListSandboxesResponse> {
        let v1::ListSandboxesRequest { page, include_ended, labels, request_id } =
            request.get_ref().clone();
        let after = optional_field("page", &page)?;
        self.answer(&request, About::Domain, move |verifier, caller, now| {
            let (mut page, next) = match &*request_id {
                "" => verifier.sandboxes(caller, after, include_ended, now)?,
                id => (Vec::from_iter(verifier.requested_sandbox(caller, id, now)?), None),
            };
            page.retain(|sandbox| {
                labels.iter().all(|(key, value)| sandbox.labels.get(key) == Some(value))
            });
            let summary = |sandbox| views::sandbox(sandbox, &verifier.anchor, now);
            Ok(v1::ListSandboxesResponse {
                sandboxes: page.iter().map(summary).collect(),
                next_page: next.map(|id| id.to_string()).unwrap_or_default(),
            })
        })
        .await
    }

    async fn revoke_sandbox(
        &self,
        request: Request<v1::RevokeSandboxRequest>,
    ) -> Reply<v1::SandboxRecord> {
        let id = field("sandbox_id", &request.get_ref().sandbox_id)?;
        self.answer(&request, About::Sandbox(id), move |verifier, caller, now| {
            Ok(views::sandbox(&verifier.revoke(caller, id, now)?, &verifier.anchor, now))
        })
        .await
    }

    async fn list_approvals(
        &self,
        request: Request<v1::ListApprovalsRequest>,
    ) -> Reply<v1::ListApprovalsResponse> {
        let after = approval_id(&request.get_ref().after)?;
        self.answer(&request, About::Domain, move |verifier, caller, now| {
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

    async fn answer_approval(
        &self,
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
        self.answer(&request, About::Domain, move |verifier, caller, now| {
            Ok(views::approval(&verifier.answer_approval(caller, &id, grant, lasts, now)?))
        })
        .await
    }

    async fn get_workspace(
        &self,
        request: Request<v1::GetWorkspaceRequest>,
    ) -> Reply<v1::Workspace> {
        let name = field("name", &request.get_ref().name)?;
        self.answer(&request, About::Domain, move |verifier, caller, now| {
            Ok(views::workspace(&verifier.workspace(caller, &name, now)?))
        })
        .await
    }

    async fn list_workspaces(
        &self,
        request: Request<v1::ListWorkspacesRequest>,
    ) -> Reply<v1::ListWorkspacesResponse> {
        let after = optional_field("page", &request.get_ref().page)?;
        self.answer(&request, About::Domain, move |verifier, caller, now| {
            let (page, next) = verifier.workspaces(caller, after.as_ref(), now)?;
            Ok(v1::ListWorkspacesResponse {
                workspaces: page.iter().map(views::workspace).collect(),
                next_page: next.map(|name| name.to_string()).unwrap_or_default(),
            })
        })
        .await
    }

    async fn delete_workspace(
        &self,
        request: Request<v1::DeleteWorkspaceRequest>,
    ) -> Reply<v1::Workspace> {
        let name = field("name", &request.get_ref().name)?;
        self.answer(&request, About::Domain, move |verifier, caller, now| {
            Ok(views::workspace_with_token(&verifier.delete_workspace(caller, &name, now)?))
        })
        .await
    }

    async fn recover_workspace(
        &self,
        request: Request<v1::RecoverWorkspaceRequest>,
    ) -> Reply<v1::Workspace> {
        let v1::RecoverWorkspaceRequest { name, version, hash, data_labels } = request.get_ref();
        let labels = fields("data_labels", data_labels)?.into_iter().collect();
        let name = field("name", name)?;
        let version = WorkspaceVersion { number: *version, hash: field("hash", hash)? };
        self.answer(&request, About::Domain, move |verifier, caller, now| {
            Ok(views::workspace(&verifier.recover_workspace(caller, &name, version, labels, now)?))
        })
        .await
    }

    async fn list_unconfirmed(
        &self,
        request: Request<v1::ListUnconfirmedRequest>,
    ) -> Reply<v1::ListUnconfirmedResponse> {
        let v1::ListUnconfirmedRequest { workload, client } = request.get_ref();
        let workload = optional_field("workload", workload)?;
        let client = optional_field("client", client)?;
        self.answer(&request, About::Domain, move |verifier, caller, now| {
            let ids = verifier.unconfirmed(caller, workload.as_ref(), client.as_ref(), now)?;
            let sandbox_ids = ids.iter().map(ToString::to_string).collect();
            Ok(v1::ListUnconfirmedResponse { sandbox_ids })
        })
        .await
    }

    async fn get_refusal(&self, request: Request<v1::GetRefusalRequest>) -> Reply<v1::Refusal> {
        let message = request.get_ref();
        let workload = field("workload", &message.workload)?;
        let id = field("sandbox_id", &message.sandbox_id)?;
        self.answer(&request, About::Sandbox(id), move |verifier, caller, now| {
            let checks = views::checks(&verifier.refusal(caller, &workload, id, now)?);
            Ok(v1::Refusal { checks, simulated: verifier.anchor.simulated })
        })
        .await
    }
}
