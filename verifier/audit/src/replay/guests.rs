//! The rules for sandboxes: who is enrolled, who claimed it, and what it may have.
//!
//! A guest *enrols* by attesting for the first time. A client then *claims* it with a signed
//! request, and *enters* it by connecting.

use std::io;
use std::time::Duration;

use sealroom_credentials::vc::Signed;
use sealroom_identity::{Claim, ClientName, PublicKey, Role, SandboxId, SpiffeId, WorkloadName};
use sealroom_util::{Measurement, Sha256Digest, Timestamp};
use serde::{Deserialize, Serialize};

use super::consent::Consents;
use super::domain::Workload;
use super::evidence::Appraised;
use super::{Fault, Replay, broken, require};
use crate::Row;
use crate::record::{Appraisal, Basis, Event};

const MAX_EVIDENCE_AGE: Duration = Duration::from_secs(600);
const MAX_WAIT_FOR_CLAIM: Duration = Duration::from_secs(600);
pub(super) const USERS: &[Role] = &[Role::Administrator, Role::Client];

#[derive(Serialize, Deserialize)]
struct Sandbox {
    workload: WorkloadName,
    attester_key: Sha256Digest,
    measurement: Measurement,
    enrolled_at: i64,
    ends_at: i64,
    /// How many epochs the log had at enrolment. Each restore from a backup adds one.
    epoch: usize,
    claimant: Option<ClientName>,
    /// The certificates that claimed or entered it.
    entered_by: Vec<Sha256Digest>,
    is_revoked: bool,
    consents: Consents,
}

impl Replay {
    fn sandbox(&self, id: SandboxId) -> io::Result<Option<Sandbox>> {
        let Some(stored) = self.sandboxes.get(&Sha256Digest::of(id.as_bytes()))? else {
            return Ok(None);
        };
        let mut sandbox: Sandbox = serde_json::from_slice(&stored)?;
        // A restore ends every sandbox. Revoking a certificate ends those that it claimed or
        // entered.
        sandbox.is_revoked |= sandbox.entered_by.iter().any(|key| self.domain.is_revoked(key));
        sandbox.is_revoked |= sandbox.epoch != self.domain.epochs.len();
        Ok(Some(sandbox))
    }

    pub(super) fn is_live(&self, id: SandboxId, at: Timestamp) -> io::Result<bool> {
        Ok(self
            .sandbox(id)?
            .is_some_and(|sandbox| !sandbox.is_revoked && at.unix() < sandbox.ends_at))
    }

    fn keep(&mut self, id: SandboxId, sandbox: &Sandbox) -> Result<(), Fault> {
        let stored = serde_json::to_vec(sandbox).map_err(io::Error::from)?;
        Ok(self.sandboxes.put(&Sha256Digest::of(id.as_bytes()), &stored).map(drop)?)
    }

    pub(super) fn change_sandbox(&mut self, event: &Event, at: Timestamp) -> Result<(), Fault> {
        let (Event::Claimed { by, sandbox: id, workload, .. }
        | Event::Answered { by, sandbox: id, workload, .. }
        | Event::Extended { by, sandbox: id, workload, .. }
        | Event::Revoked { by, sandbox: id, workload }) = event
        else {
            return Ok(());
        };
        let mut sandbox = self.sandbox(*id)?.ok_or_else(|| broken("its sandbox never enrolled"))?;
        require(sandbox.workload == *workload, "its sandbox is of another workload")?;
        let client = self.domain.authorise(by, USERS, at)?;
        if let Event::Claimed { attester_key, signature, until, workspace, .. } = event {
            require(!self.domain.awaits_confirmation, "a restore is not confirmed yet")?;
            require(
                sandbox.claimant.is_none() && !sandbox.is_revoked,
                "its sandbox was already claimed or killed",
            )?;
            require(
                self.domain.workload(workload)?.allows(&by.client),
                "its client may not use the workload",
            )?;
            require(
                sandbox.attester_key == attester_key.id(),
                "its sandbox enrolled with another key",
            )?;
            require(
                self.domain.workload(workload)?.retirement(sandbox.measurement).is_none(),
                "its sandbox is of an earlier image",
            )?;
            let claim = Claim {
                sandbox: *id,
                attester_key: attester_key.clone(),
                workload: workload.clone(),
            };
            claim.verify(&self.domain.anchor, &client, &signature.0).map_err(broken)?;
            if let Some(name) = workspace {
                self.lease_workspace(name, workload, *id, at)?;
            }
            sandbox.claimant = Some(by.client.clone());
            sandbox.entered_by.push(by.key);
            sandbox.ends_at = until.unix();
        } else {
            let may = client.label().role == Role::Administrator
                || sandbox.claimant.as_ref() == Some(&by.client);
            require(may, "its client may not change that sandbox")?;
            match event {
                Event::Extended { until, .. } => {
                    require(at.unix() < sandbox.ends_at, "its sandbox had expired")?;
                    sandbox.ends_at = until.unix();
                }
                Event::Answered { .. } => {
                    require(
                        client.label().role == Role::Administrator,
                        "only an administrator may approve",
                    )?;
                    sandbox.consents.follow(event, self.domain.workload(workload)?, at)?;
                }
                _ => sandbox.is_revoked = true,
            }
        }
        self.keep(*id, &sandbox)
    }

    pub(super) fn check_guest_event(
        &mut self,
        event: &Event,
        recorded: &Appraisal,
        at: Timestamp,
        row: &mut Row,
    ) -> Result<(), Fault> {
        let is_grant = !matches!(event, Event::GuestRefused { .. });
        let appraised = self.appraise(recorded, at, is_grant, row)?;
        let sandbox = self.sandbox(recorded.sandbox)?;
        let workload = self.domain.workload(&recorded.workload)?;
        let objection = objection(event, sandbox.as_ref(), recorded, &appraised, workload, at);
        let claimant = sandbox.as_ref().and_then(|sandbox| sandbox.claimant.as_ref());
        row.client = row.client.take().or_else(|| claimant.cloned());

        if let Event::GuestRefused { failed, .. } = event {
            require(*failed == appraised.failed, "other checks fail than it says")?;
            return require(
                !failed.is_empty() || objection.is_some(),
                "there was no cause to refuse the guest",
            );
        }
        if !appraised.failed.is_empty() {
            return Err(broken(format_args!(
                "its evidence fails the checks {}",
                appraised.failed.join(", ")
            )));
        }
        objection.map_or(Ok(()), |objection| Err(broken(objection)))?;
        require(at.since(recorded.attested_at) <= MAX_EVIDENCE_AGE, "its evidence was too old")?;
        match event {
            Event::Enrolled { .. } => {
                require(sandbox.is_none(), "its sandbox had enrolled before")?;
                let sandbox = Sandbox {
                    workload: recorded.workload.clone(),
                    attester_key: appraised.attester_key,
                    measurement: appraised.measurement,
                    enrolled_at: at.unix(),
                    ends_at: i64::MAX,
                    epoch: self.domain.epochs.len(),
                    claimant: None,
                    entered_by: Vec::new(),
                    is_revoked: false,
                    consents: Consents::default(),
                };
                self.keep(recorded.sandbox, &sandbox)
            }
            Event::Renewed { .. } => require(sandbox.is_some(), "its sandbox never enrolled"),
            _ => {
                let claimant = claimant.cloned();
                let (claimant, mut sandbox) = claimant
                    .zip(sandbox)
                    .ok_or_else(|| broken("nobody had claimed its sandbox"))?;
                self.grant(event, recorded, workload, &claimant, at)?;
                sandbox.consents.follow(event, workload, at)?;
                match event {
                    Event::Admitted { by, .. } if !sandbox.entered_by.contains(&by.key) => {
                        sandbox.entered_by.push(by.key)
                    }
                    Event::Labelled { .. } | Event::Permitted { basis: Basis::Approval(_), .. } => {
                    }
                    Event::Finished { .. } => sandbox.is_revoked = true,
                    Event::WorkspaceOpened { .. } | Event::WorkspaceSealed { .. } => {
                        return self.use_workspace(
                            event,
                            recorded.sandbox,
                            &sandbox.consents.labels,
                        );
                    }
                    Event::PeerAdmitted { peer, .. } => {
                        let own = &self.domain.anchor.domain;
                        workload
                            .definition
                            .rules
                            .check_peer_clearance(peer, own, &sandbox.consents.labels)
                            .map_err(broken)?;
                        let is_live = peer.domain != *own
                            || self.sandbox(peer.sandbox)?.is_some_and(|peer| !peer.is_revoked);
                        return require(is_live, "its peer was killed");
                    }
                    _ => return Ok(()),
                }
                self.keep(recorded.sandbox, &sandbox)
            }
        }
    }

    /// Checks that the workload allows what `event` gave to a claimed sandbox.
    fn grant(
        &self,
        event: &Event,
        recorded: &Appraisal,
        workload: &Workload,
        claimant: &ClientName,
        at: Timestamp,
    ) -> Result<(), Fault> {
        let rules = &workload.definition.identity;
        let in_time = |until: &Timestamp| {
            let latest = recorded.attested_at.plus(Duration::from_secs(rules.lifetime_seconds));
            require(*until <= latest, "it grants an identity for longer than the workload allows")
        };
        match event {
            Event::Admitted { by, .. } => {
                self.domain.authorise(by, USERS, at)?;
                require(by.client == *claimant, "its client is not the sandbox's claimant")
            }
            Event::Refreshed { .. }
            | Event::Labelled { .. }
            | Event::Permitted { .. }
            | Event::Finished { .. }
            | Event::WorkspaceOpened { .. }
            | Event::WorkspaceSealed { .. } => Ok(()),
            Event::IdentityIssued { until, .. } => in_time(until),
            Event::TokenIssued { audiences, until, .. } => {
                require(
                    audiences.iter().all(|it| {
                        rules.audiences.contains(it)
                            || workload.definition.rules.reserved_audiences().any(|own| own == it)
                    }),
                    "the workload does not list its audience",
                )?;
                in_time(until)
            }
            Event::PeerAdmitted { peer, peer_key, credential, .. } => {
                self.admit_peer(peer, peer_key, &credential.0, workload, at)
            }
            _ => Err(broken("no rule allows it")),
        }
    }

    fn admit_peer(
        &self,
        peer: &SpiffeId,
        key: &PublicKey,
        credential: &[u8],
        workload: &Workload,
        at: Timestamp,
    ) -> Result<(), Fault> {
        let own = &self.domain.anchor;
        let anchor = if peer.domain == own.domain {
            Some(own)
        } else {
            self.domain.partners.get(&peer.domain)
        };
        let anchor = anchor.ok_or_else(|| broken("its peer's domain was not federated"))?;
        let listed = Signed::read(credential)
            .and_then(|signed| signed.verify(anchor, at))
            .and_then(|genuine| {
                genuine.of_peer(key, &workload.definition.identity.peers, &own.domain)
            })
            .map_err(broken)?;
        require(
            listed.skip_status().credential().credential_subject.spiffe_id == *peer,
            "its credential is another peer's",
        )
    }
}

/// Why a guest must be refused, whatever its evidence.
fn objection(
    event: &Event,
    sandbox: Option<&Sandbox>,
    recorded: &Appraisal,
    appraised: &Appraised,
    workload: &Workload,
    at: Timestamp,
) -> Option<&'static str> {
    let key = appraised.attester_key;
    let retired = workload.retirement(appraised.measurement);
    if retired.is_some() && sandbox.is_none_or(|it| it.claimant.is_none()) {
        return Some("its workload had another image by then");
    }
    // These events grant the guest nothing.
    let is_ending = matches!(event, Event::WorkspaceSealed { .. } | Event::Finished { .. });
    let Some(sandbox) = sandbox else {
        return recorded.returning.then_some("its sandbox enrolled in records that are lost");
    };
    let waited = at.unix().saturating_sub(sandbox.enrolled_at);
    match &sandbox.claimant {
        _ if sandbox.attester_key != key || sandbox.workload != recorded.workload => {
            Some("its sandbox belongs to another attester")
        }
        _ if sandbox.is_revoked => Some("its sandbox was killed"),
        Some(_) if is_ending => None,
        _ if retired.is_some_and(|it| it.is_cut_off) => Some("its sandbox was cut off"),
        _ if at.unix() >= sandbox.ends_at => Some("its sandbox had expired"),
        Some(claimant) if !workload.allows(claimant) => {
            Some("its claimant could no longer use the workload")
        }
        None if waited > MAX_WAIT_FOR_CLAIM.as_secs().cast_signed() => {
            Some("nobody claimed its sandbox in time")
        }
        _ => None,
    }
}
