//! Converts stored values to the messages that clients receive.
//!
//! A *series* is the signed versions of one image, which a workload accepts by trusting their signers.

use sealroom_appraisal::Check;
use sealroom_identity::Anchor;
use sealroom_proto::v1;
use sealroom_util::Timestamp;

use crate::error::Error;
use crate::store::{
    Approval, ClientCertificate, Identity, LIVENESS_TIMEOUT, Sandbox, Series, Setup, StoredSecret,
    Version, Workload, Workspace,
};

pub(super) fn workload(workload: &Workload, anchor: &Anchor) -> Result<v1::Workload, Error> {
    let definition = &workload.definition;
    Ok(v1::Workload {
        name: workload.name.to_string(),
        version: workload.version,
        owner: definition.owner.to_string(),
        clients: definition.clients.iter().map(ToString::to_string).collect(),
        image_id: definition.image_id.to_string(),
        measurements: definition.measurements.iter().map(ToString::to_string).collect(),
        policy: Some(sealroom_policy::to_message(
            &workload.policy(anchor).map_err(Error::internal)?,
        )),
        launch_document: workload.launch_document(anchor).to_bytes(),
        rules: Some((&definition.rules).into()),
        locked: definition.locked,
        simulated: anchor.non_confidential,
        series: definition.series.as_ref().map(series),
        identity: Some(v1::IdentityRules {
            lifetime_seconds: Some(definition.identity.lifetime_seconds),
            peers: definition.identity.peers.iter().map(ToString::to_string).collect(),
            audiences: definition.identity.audiences.iter().cloned().collect(),
            federates_with: definition
                .identity
                .federates_with
                .iter()
                .map(ToString::to_string)
                .collect(),
        }),
    })
}

pub(super) fn identity(
    Identity { issued, did_document, .. }: Identity,
    anchor: &Anchor,
) -> v1::Identity {
    v1::Identity {
        spiffe_id: issued.spiffe_id.to_string(),
        did_key: issued.did_key,
        did_wba: issued.did_wba,
        did_document,
        svid: issued.svid,
        credential_jwt: issued.jwt,
        credential_cose: issued.cose,
        credential_json: issued.json,
        expires_at: issued.until.unix(),
        simulated: anchor.non_confidential,
    }
}

/// The signed image versions that a workload accepts.
fn series(series: &Series) -> v1::Series {
    let releases = series.accepted().map(|release| v1::Release {
        version: release.version,
        image_id: release.image_id.to_string(),
    });
    v1::Series {
        name: series.name.to_string(),
        signers: series.signers.iter().map(|signer| signer.id().to_string()).collect(),
        min_version: series.min_version,
        revoked_versions: series.revoked.iter().copied().collect(),
        releases: releases.collect(),
    }
}

pub(super) fn sandbox(sandbox: &Sandbox, anchor: &Anchor, now: Timestamp) -> v1::SandboxRecord {
    let state = if sandbox.revoked {
        v1::SandboxState::Killed
    } else if sandbox.has_expired(now) {
        v1::SandboxState::Expired
    } else if sandbox.is_cut_off() {
        v1::SandboxState::CutOff
    } else if now.since(sandbox.attested_at) > LIVENESS_TIMEOUT {
        v1::SandboxState::Silent
    } else if sandbox.claimant.is_some() {
        v1::SandboxState::Running
    } else {
        v1::SandboxState::Waiting
    };
    v1::SandboxRecord {
        sandbox_id: sandbox.id.to_string(),
        workload: sandbox.workload.name.to_string(),
        state: state.into(),
        claimant: sandbox.claimant.as_ref().map(ToString::to_string).unwrap_or_default(),
        attester_key: sandbox.attester_key.clone(),
        measurement: sandbox.measurement.to_string(),
        simulated: anchor.non_confidential,
        enrolled_at: sandbox.enrolled_at.unix(),
        attested_at: sandbox.attested_at.unix(),
        ends_at: sandbox.ends_at.map_or(0, Timestamp::unix),
        labels: sandbox.labels.clone(),
        data_labels: sandbox.data_labels.iter().map(ToString::to_string).collect(),
        setup: Some(setup(&sandbox.setup)),
        locked: sandbox.workload.definition.locked,
        ..Default::default()
    }
}

pub(super) fn setup(
    Setup { disk_mib, workspace, is_job, memory_mib, checkpoint_seconds }: &Setup,
) -> v1::Setup {
    v1::Setup {
        disk_mib: *disk_mib,
        workspace: workspace.as_ref().map(ToString::to_string).unwrap_or_default(),
        is_job: *is_job,
        memory_mib: *memory_mib,
        checkpoint_seconds: *checkpoint_seconds,
    }
}

pub(super) fn workspace(workspace: &Workspace) -> v1::Workspace {
    v1::Workspace {
        name: workspace.name.to_string(),
        workload: workspace.workload.to_string(),
        version: workspace.current.map_or(0, |it| it.number),
        hash: workspace.current.map(|it| it.hash.to_string()).unwrap_or_default(),
        holder: workspace.holder.map(|id| id.to_string()).unwrap_or_default(),
        storage_prefix: workspace.storage_token.prefix().to_string(),
        storage_token: String::new(),
        saved_at: workspace.saved_at,
        closing: workspace.is_closing,
        memory_mib: workspace.setup.memory_mib,
        disk_mib: workspace.setup.disk_mib,
        data_labels: workspace.labels.iter().map(ToString::to_string).collect(),
    }
}

pub(super) fn checks(checks: &[Check]) -> Vec<v1::Check> {
    let view = |check: &Check| v1::Check {
        name: check.name.to_string(),
        outcome: check.outcome.to_string(),
        expected: check.expected.clone(),
        actual: check.actual.clone(),
    };
    checks.iter().map(view).collect()
}

pub(super) fn version(version: Version) -> v1::WorkloadVersion {
    v1::WorkloadVersion {
        version: version.number,
        changed_at: version.changed_at.unix(),
        changed_by: version.changed_by,
        record: version.record,
    }
}

pub(super) fn secret(kept: &StoredSecret) -> v1::SecretVersion {
    v1::SecretVersion {
        name: kept.name.to_string(),
        version: kept.version,
        stored_at: kept.stored_at.unix(),
        current: kept.is_current,
        terms: Some((&kept.terms).into()),
    }
}

pub(super) fn certificate(certificate: ClientCertificate) -> v1::ClientCertificate {
    v1::ClientCertificate {
        name: certificate.holder.client.to_string(),
        role: certificate.role,
        key: certificate.holder.key.to_string(),
        expires_at: certificate.expires.unix(),
        revoked: certificate.is_revoked,
    }
}

pub(super) fn approval(approval: &Approval) -> v1::Approval {
    v1::Approval {
        id: approval.id.clone(),
        sandbox_id: approval.sandbox.to_string(),
        workload: approval.workload.to_string(),
        subject: Some((&approval.subject).into()),
        state: approval.answer.map_or("pending".to_owned(), |grant| grant.to_string()),
        asked_at: approval.asked_at.unix(),
        expires_at: approval.expires.unix(),
    }
}

/// Includes the token that authorises writes to the workspace's storage on a host.
pub(super) fn workspace_with_token(it: &Workspace) -> v1::Workspace {
    v1::Workspace { storage_token: it.storage_token.to_string(), ..workspace(it) }
}
