//! The trust domain's keys, clients, workloads and secrets, as rebuilt from the audit log.

use std::collections::HashMap;

use sealroom_appraisal::{HostData, Policy};
use sealroom_credentials::PeerRule;
use sealroom_identity::{
    Anchor, Certified, ClientName, LaunchDocument, PublicKey, Role, SecretName, TrustBundle,
    TrustDomain, Undated, WorkloadName,
};
use sealroom_rules::{Rules, SecretTerms};
use sealroom_util::{Measurement, Sha256Digest, Timestamp};
use serde::Deserialize;

use super::{Fault, broken, require};
use crate::record::{Actor, Event};
use crate::{Epoch, Row};

pub(super) struct Domain {
    pub(super) anchor: Anchor,
    /// One from initialisation, and one more for each restore from a backup.
    pub(super) epochs: Vec<Epoch>,
    /// True from a restore until an administrator confirms it.
    pub(super) awaits_confirmation: bool,
    pub(super) verifier_keys: Vec<PublicKey>,
    /// The root certificates of federated trust domains.
    pub(super) partners: HashMap<TrustDomain, Anchor>,
    clients: HashMap<Sha256Digest, Client>,
    workloads: HashMap<WorkloadName, Workload>,
}

struct Client {
    certificate: Undated,
    epoch: usize,
    is_revoked: bool,
}

pub(super) struct Workload {
    version: u32,
    pub(super) definition: Definition,
    pub(super) policy: Policy,
    /// The current version of each secret, with its terms.
    pub(super) secrets: HashMap<SecretName, (u32, SecretTerms)>,
}

/// The parts of a workload's definition on which decisions depend.
#[derive(Deserialize)]
pub(super) struct Definition {
    owner: ClientName,
    clients: Vec<ClientName>,
    measurements: Vec<Measurement>,
    policy: Option<String>,
    pub(super) identity: IdentityRules,
    pub(super) rules: Rules,
    #[serde(default)]
    pub(super) locked: bool,
    #[serde(default)]
    retired: Vec<Retired>,
}

/// An earlier image, which only the sandboxes that were claimed by then may have.
#[derive(Deserialize)]
pub(super) struct Retired {
    measurement: Measurement,
    /// If set, its sandboxes may only save their workspaces and stop.
    pub(super) is_cut_off: bool,
}

#[derive(Deserialize)]
pub(super) struct IdentityRules {
    pub(super) lifetime_seconds: u64,
    pub(super) audiences: Vec<String>,
    pub(super) peers: Vec<PeerRule>,
}

impl Workload {
    pub(super) fn retirement(&self, measurement: Measurement) -> Option<&Retired> {
        self.definition.retired.iter().find(|it| it.measurement == measurement)
    }

    pub(super) fn allows(&self, client: &ClientName) -> bool {
        self.definition.owner == *client || self.definition.clients.contains(client)
    }
}

impl Domain {
    pub(super) fn new(anchor: Anchor) -> Self {
        Self {
            anchor,
            epochs: Vec::new(),
            awaits_confirmation: false,
            verifier_keys: Vec::new(),
            partners: HashMap::new(),
            clients: HashMap::new(),
            workloads: HashMap::new(),
        }
    }

    pub(super) fn workload(&self, name: &WorkloadName) -> Result<&Workload, Fault> {
        self.workloads.get(name).ok_or_else(|| broken(format_args!("there is no workload {name}")))
    }

    /// The certificate with which `actor` could act at that time in one of `roles`.
    pub(super) fn authorise(
        &self,
        actor: &Actor,
        roles: &[Role],
        at: Timestamp,
    ) -> Result<Certified, Fault> {
        let client = self
            .clients
            .get(&actor.key)
            .filter(|it| it.certificate.label().name == actor.client.as_str());
        let client =
            client.ok_or_else(|| broken("its client was never issued that certificate"))?;
        require(!client.is_revoked, "its client's certificate was revoked")?;
        require(roles.contains(&client.certificate.label().role), "its client has another role")?;
        require(
            !self.awaits_confirmation || client.epoch == self.epochs.len(),
            "its client is from before an unconfirmed restore",
        )?;
        client.certificate.at(at).map_err(broken)
    }

    pub(super) fn is_revoked(&self, key: &Sha256Digest) -> bool {
        self.clients.get(key).is_some_and(|client| client.is_revoked)
    }

    fn administrator(&self, actor: &Actor, at: Timestamp) -> Result<(), Fault> {
        self.authorise(actor, &[Role::Administrator], at).map(drop)
    }

    pub(super) fn change(
        &mut self,
        event: &Event,
        at: Timestamp,
        row: &mut Row,
    ) -> Result<(), Fault> {
        match event {
            Event::Initialised { epoch, verifier_key } => {
                self.epochs.push(*epoch);
                self.verifier_keys.push(verifier_key.clone());
            }
            Event::KeysRenewed { verifier_key } => self.verifier_keys.push(verifier_key.clone()),
            Event::Restored { epoch, .. } => {
                self.epochs.push(*epoch);
                self.awaits_confirmation = true;
            }
            Event::RestoreConfirmed { by } => {
                self.administrator(by, at)?;
                self.awaits_confirmation = false;
            }
            Event::Federated { domain, trust, .. } => {
                self.partners.remove(domain);
                let trust =
                    TrustBundle::from_certificates(trust.iter().map(|der| der.0.clone()).collect());
                self.partners.extend(trust.map(|trust| (domain.clone(), trust.anchor().clone())));
            }
            Event::Unfederated { domain } => drop(self.partners.remove(domain)),
            Event::ClientIssued { certificates } => {
                let certificate = self.anchor.check_client(certificates).map_err(broken)?;
                let key = certificate.key().id();
                let label = certificate.label();
                row.client = label.name.parse().ok();
                row.detail = format!("{}, key {:.16}", label.role, key.to_string());
                let client = Client { certificate, epoch: self.epochs.len(), is_revoked: false };
                require(
                    self.clients.insert(key, client).is_none(),
                    "that key already has a certificate",
                )?;
            }
            Event::ClientRevoked { by, holder } => {
                self.administrator(by, at)?;
                self.clients
                    .get_mut(&holder.key)
                    .ok_or_else(|| broken("that certificate was never issued"))?
                    .is_revoked = true;
            }
            Event::WorkloadDefined { by, workload, workload_version, definition, .. } => {
                self.administrator(by, at)?;
                self.define(
                    workload,
                    *workload_version,
                    Definition::deserialize(definition).map_err(broken)?,
                )?;
            }
            Event::SecretStored(change)
            | Event::SecretSelected(change)
            | Event::SecretDeleted(change) => {
                self.administrator(&change.by, at)?;
                let workload = self
                    .workloads
                    .get_mut(&change.workload)
                    .ok_or_else(|| broken("its workload does not exist"))?;
                workload.secrets.remove(&change.secret);
                workload.secrets.extend(
                    change
                        .current
                        .map(|version| (change.secret.clone(), (version, change.terms.clone()))),
                );
            }
            // The rest grant nothing.
            _ => {}
        }
        Ok(())
    }

    fn define(
        &mut self,
        name: &WorkloadName,
        version: u32,
        definition: Definition,
    ) -> Result<(), Fault> {
        require(
            self.workloads.get(name).is_none_or(|old| old.definition.locked == definition.locked),
            "it changes the workload's lock",
        )?;
        let (previous, secrets) =
            self.workloads.remove(name).map(|old| (old.version, old.secrets)).unwrap_or_default();
        require(
            version.checked_sub(1) == Some(previous),
            "its version does not follow the one before",
        )?;
        let written = definition.policy.as_ref().map(|text| Policy::from_toml(text.as_bytes()));
        let host_data = LaunchDocument::new(self.anchor.clone(), name.clone())
            .locked(definition.locked)
            .host_data();
        let retired = definition.retired.iter().map(|it| it.measurement);
        let policy = (written.transpose().map_err(broken)?.unwrap_or_default())
            .expecting_measurements(definition.measurements.iter().copied().chain(retired))
            .expecting_host_data(HostData::from_bytes(host_data))
            .with_explicit_floors();
        self.workloads.insert(name.clone(), Workload { version, definition, policy, secrets });
        Ok(())
    }
}
