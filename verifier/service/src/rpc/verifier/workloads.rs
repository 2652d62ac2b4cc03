//! Clients' calls about workloads.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::str::FromStr;

use sealroom_identity::WorkloadName;
use sealroom_proto::v1;
use sealroom_proto::v1::update_workload_request::PolicyChange;
use sealroom_rpc::{field, fields};
use sealroom_rules::Rules;
use sealroom_util::Sha256Digest;
use tonic::{Request, Status};

use super::about_workload;
use crate::access::Caller;
use crate::ops::{Replace, Update};
use crate::rpc::{About, Reply, Service, public_key, views};
use crate::store::{Definition, IdentityChange, IdentityRules, SeriesChange, Workload};

pub(super) async fn create_workload(
    service: &Service,
    mut request: Request<v1::CreateWorkloadRequest>,
) -> Reply<v1::Workload> {
    let message = std::mem::take(request.get_mut());
    let Update { pinned, series, .. } = image_update(message.image)?;
    if pinned.is_some() != series.is_empty() {
        return Err(Status::invalid_argument(
            "image: expected either measurements, or a signer and signed reference values",
        ));
    }
    // A workload that follows a series (the signed versions of an image) gets these from it later.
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
            policy: message.policy.map(policy_text).transpose()?,
            series: None,
            identity,
            rules: message.rules.map(rules).transpose()?.unwrap_or_default(),
            locked: message.locked,
            retired: Vec::new(),
        },
    };
    let replace = match (message.replace, message.drop_restrictions) {
        (false, _) => Replace::No,
        (true, false) => Replace::KeepingRestrictions,
        (true, true) => Replace::DroppingRestrictions,
    };
    service
        .answer(&request, About::Workload(workload.name.clone()), move |verifier, caller, now| {
            views::workload(
                &verifier.define_workload(caller, &workload, &series, replace, now)?,
                &verifier.anchor,
            )
        })
        .await
}

pub(super) async fn update_workload(
    service: &Service,
    mut request: Request<v1::UpdateWorkloadRequest>,
) -> Reply<v1::Workload> {
    let (name, update) = update(&mut request)?;
    service
        .answer(&request, About::Workload(name.clone()), move |verifier, caller, now| {
            views::workload(
                &verifier.update_workload(caller, &name, &update, now)?,
                &verifier.anchor,
            )
        })
        .await
}

pub(super) async fn try_update_workload(
    service: &Service,
    mut request: Request<v1::UpdateWorkloadRequest>,
) -> Reply<v1::TryUpdateWorkloadResponse> {
    let (name, update) = update(&mut request)?;
    service
        .answer(&request, About::Workload(name.clone()), move |verifier, caller, now| {
            let trial = verifier.try_update(caller, &name, &update, now)?;
            let view = |(sandbox, failed): &(_, Vec<_>)| v1::SandboxRecord {
                checks: views::checks(failed),
                ..views::sandbox(sandbox, &verifier.anchor, now)
            };
            Ok(v1::TryUpdateWorkloadResponse {
                live_count: trial.live,
                cut_off_count: trial.cut_off,
                cut_off: trial.listed.iter().map(view).collect(),
                simulated: verifier.anchor.non_confidential,
            })
        })
        .await
}

pub(super) async fn get_workload(
    service: &Service,
    request: Request<v1::GetWorkloadRequest>,
) -> Reply<v1::Workload> {
    let (name, about) = about_workload(&request.get_ref().name)?;
    let version = Some(request.get_ref().version).filter(|version| *version > 0);
    service
        .answer(&request, about, move |verifier, caller, now| {
            views::workload(&verifier.workload(caller, &name, version, now)?, &verifier.anchor)
        })
        .await
}

pub(super) async fn list_workload_versions(
    service: &Service,
    request: Request<v1::ListWorkloadVersionsRequest>,
) -> Reply<v1::ListWorkloadVersionsResponse> {
    let (name, about) = about_workload(&request.get_ref().name)?;
    service
        .answer(&request, about, move |verifier, caller, now| {
            let versions = verifier.workload_versions(caller, &name, now)?;
            Ok(v1::ListWorkloadVersionsResponse {
                versions: versions.into_iter().map(views::version).collect(),
            })
        })
        .await
}

fn update(
    request: &mut Request<v1::UpdateWorkloadRequest>,
) -> Result<(WorkloadName, Update), Status> {
    let message = std::mem::take(request.get_mut());
    Ok((
        field("name", &message.name)?,
        Update {
            policy: match message.policy_change {
                Some(PolicyChange::Policy(policy)) => Some(policy_text(policy)?),
                Some(PolicyChange::DefaultPolicy(_)) => Some(String::new()),
                None => None,
            },
            rules: message.rules.map(rules).transpose()?,
            identity: identity_change(message.identity, &message.clear)?,
            add_clients: fields("add_clients", &message.add_clients)?,
            remove_clients: fields("remove_clients", &message.remove_clients)?,
            cut_off: message.cut_off,
            expected_version: Some(message.expected_version).filter(|version| *version > 0),
            ..image_update(message.image)?
        },
    ))
}

fn rules(message: v1::Rules) -> Result<Rules, Status> {
    let rules = Rules::try_from(message).and_then(Rules::require_matchable);
    rules.map_err(|error| Status::invalid_argument(format!("rules: {error}")))
}

/// The TOML that a workload is stored and audited with.
fn policy_text(message: v1::AppraisalPolicy) -> Result<String, Status> {
    let text = sealroom_policy::from_message(message).map(|policy| policy.to_toml());
    text.map_err(|error| Status::invalid_argument(format!("policy: {error}")))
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
