//! Creating, updating and reading workloads.
//!
//! A workload either pins fixed launch digests or follows a *series*: the signed versions of one
//! image. A sandbox is *cut off* when a workload update stops trusting its image or its client.

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow::{self, Break, Continue};

use sealroom_appraisal::{Check, Policy};
use sealroom_identity::{ClientName, TrustDomain, WorkloadName};
use sealroom_util::{Measurement, Sha256Digest, Timestamp};

use super::Verifier;
use crate::access::{Action, Caller};
use crate::error::Error;
use crate::store::{Definition, IdentityChange, Sandbox, SeriesChange, Tx, Version, Workload};

const MAX_CUT_OFF_LISTED: usize = 200;
const MAX_MEASUREMENTS: usize = 256;
const MAX_CLIENTS: usize = 256;

/// A field that is `None` or empty is left unchanged.
#[derive(Default)]
pub(crate) struct Update {
    pub(crate) pinned: Option<(Sha256Digest, Vec<Measurement>)>,
    pub(crate) series: SeriesChange,
    pub(crate) policy: Option<String>,
    pub(crate) identity: IdentityChange,
    pub(crate) rules: Option<sealroom_rules::Rules>,
    pub(crate) add_clients: Vec<ClientName>,
    pub(crate) remove_clients: Vec<ClientName>,
    /// Ends the sandboxes of earlier images.
    pub(crate) cut_off: bool,
    pub(crate) expected_version: Option<u32>,
}

/// What becomes of a workload that exists with another definition.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Replace {
    No,
    KeepingRestrictions,
    DroppingRestrictions,
}

/// What an update would do to a workload's live sandboxes.
#[derive(Default)]
pub(crate) struct DryRun {
    pub(crate) live: u32,
    pub(crate) cut_off: u32,
    /// The first sandboxes that would be cut off, each with the checks that it would fail.
    pub(crate) listed: Vec<(Sandbox, Vec<Check>)>,
}

impl Verifier {
    /// Repeating a definition changes nothing and is no error, so that scripts can run twice.
    pub(crate) fn define_workload(
        &self,
        caller: &Caller,
        workload: &Workload,
        change: &SeriesChange,
        replace: Replace,
        now: Timestamp,
    ) -> Result<Workload, Error> {
        self.change_workload(caller, change, now, |tx| {
            let mut workload = workload.clone();
            let existing = tx.workloads().find(&workload.name)?;
            let identity = &workload.definition.identity;
            require_federated(tx, &identity.federates_with)?;
            self.require_reachable(tx, &identity.peers)?;
            if let Some(Workload { definition, .. }) = &existing {
                if definition.locked != workload.definition.locked {
                    let state = if definition.locked { "locked" } else { "not locked" };
                    return Err(Error::Conflict(format!(
                        "workload {} is {state}, and that never changes; take another name",
                        workload.name
                    )));
                }
                // Changing the owner would cut off the first owner's sandboxes.
                workload.definition.owner = definition.owner.clone();
                workload.definition.retired = definition.retired.clone();
            }
            if !change.is_empty() {
                // A series keeps its minimum version and its revocations even when all else is
                // replaced.
                let series =
                    existing.as_ref().and_then(|existing| existing.definition.series.clone());
                workload.definition.follow(series, change, &self.anchor)?;
            }
            let Some(existing) = existing else { return Ok(Continue(workload)) };
            if existing.definition == workload.definition {
                return Ok(Break(existing));
            }
            let name = &workload.name;
            let lost = existing.definition.restrictions_missing_from(&workload.definition);
            match replace {
                Replace::No => Err(Error::Conflict(format!(
                    "workload {name} exists with another definition; update or replace it"
                ))),
                Replace::KeepingRestrictions if !lost.is_empty() => Err(Error::Conflict(format!(
                    "workload {name} would lose {:.2000}; `workload update` keeps what you do not name, and --drop-restrictions replaces it anyway",
                    lost.join(", ")
                ))),
                _ => {
                    let in_use = tx.sandboxes().measurements_in_use(name)?;
                    workload.definition.retire(&existing.definition, &in_use, change, false);
                    Ok(Continue(workload))
                }
            }
        })
    }

    pub(crate) fn update_workload(
        &self,
        caller: &Caller,
        name: &WorkloadName,
        update: &Update,
        now: Timestamp,
    ) -> Result<Workload, Error> {
        self.change_workload(caller, &update.series, now, |tx| {
            self.updated(tx, name, update).map(Continue)
        })
    }

    /// A dry run: appraises each live sandbox's latest evidence under the updated workload.
    pub(crate) fn try_update(
        &self,
        caller: &Caller,
        name: &WorkloadName,
        update: &Update,
        now: Timestamp,
    ) -> Result<DryRun, Error> {
        self.inspect(caller, now, |tx| {
            let workload = self.updated(tx, name, update)?;
            let policy = self.checked_policy(&workload)?;
            let mut trial = DryRun::default();
            for (id, record) in tx.sandboxes().live(name)? {
                let verdict = tx.appraisals().evidence(record)?.under(&policy, &self.appraiser);
                let sandbox = tx.sandboxes().get(id)?;
                let is_cut_off =
                    !verdict.is_accepted() || sandbox.clone().under(&workload).is_cut_off();
                trial.live += 1;
                trial.cut_off += u32::from(is_cut_off);
                if is_cut_off && trial.listed.len() < MAX_CUT_OFF_LISTED {
                    trial.listed.push((sandbox, verdict.refusals().cloned().collect()));
                }
            }
            Ok(trial)
        })
    }

    fn updated(
        &self,
        tx: &Tx<'_>,
        name: &WorkloadName,
        update: &Update,
    ) -> Result<Workload, Error> {
        let mut workload = tx.workloads().get(name)?;
        if let Some(expected) = update.expected_version.filter(|it| *it != workload.version) {
            return Err(Error::Conflict(format!(
                "expected version {expected} of workload {name}, found {}; try again",
                workload.version
            )));
        }
        let before = workload.definition.clone();
        let definition = &mut workload.definition;
        match (&update.pinned, update.series.is_empty()) {
            (None, true)
                if update.policy.is_none()
                    && update.rules.is_none()
                    && update.add_clients.is_empty()
                    && update.remove_clients.is_empty()
                    && !update.cut_off
                    && update.identity == IdentityChange::default() =>
            {
                return Err(Error::Invalid("the update changes nothing".to_owned()));
            }
            (None, true) => {}
            (None, false) => {
                definition.follow(definition.series.clone(), &update.series, &self.anchor)?
            }
            (Some(pinned), true) if definition.series.is_none() => {
                (definition.image_id, definition.measurements) = pinned.clone()
            }
            (Some(_), _) => {
                return Err(Error::Invalid(
                    "a workload takes either signed images or unsigned ones, with no versions"
                        .to_owned(),
                ));
            }
        }
        if let Some(policy) = &update.policy {
            definition.policy = Some(policy.clone()).filter(|text| !text.is_empty());
        }
        if let Some(rules) = &update.rules {
            definition.rules = rules.clone();
        }
        for client in &update.remove_clients {
            let index = definition.clients.iter().position(|it| it == client);
            definition.clients.remove(index.ok_or_else(|| {
                Error::NotFound(format!("workload {name} does not list the client {client}"))
            })?);
        }
        for client in &update.add_clients {
            if !definition.clients.contains(client) {
                definition.clients.push(client.clone());
            }
        }
        update.identity.federates_with.iter().try_for_each(|it| require_federated(tx, it))?;
        update.identity.peers.iter().try_for_each(|it| self.require_reachable(tx, it))?;
        definition.identity.apply(update.identity.clone());
        definition.retire(
            &before,
            &tx.sandboxes().measurements_in_use(name)?,
            &update.series,
            update.cut_off,
        );
        Ok(workload)
    }

    /// `plan` continues with the new definition, or breaks with the unchanged one. It runs twice,
    /// so that the evidence behind thousands of Verifiable Credentials is appraised before the write lock is taken.
    fn change_workload(
        &self,
        caller: &Caller,
        change: &SeriesChange,
        now: Timestamp,
        plan: impl Fn(&Tx<'_>) -> Result<ControlFlow<Workload, Workload>, Error>,
    ) -> Result<Workload, Error> {
        let mut accepted = HashMap::new();
        let appraised_under = self.inspect(caller, now, |tx| {
            let Continue(workload) = plan(tx)? else { return Ok(None) };
            let policy = self.checked_policy(&workload)?;
            self.credentials_to_withdraw(tx, &workload, &policy, &mut accepted)
                .map(|_| Some(policy))
        })?;
        self.administer(caller, now, |tx, permit| {
            let mut workload = match plan(tx)? {
                Continue(workload) => workload,
                Break(unchanged) => return Ok(unchanged),
            };
            let policy = self.checked_policy(&workload)?;
            for secret in tx.secrets().list(&workload.name)?.iter().filter(|it| it.is_current) {
                secret
                    .terms
                    .check(&workload.definition.rules.egress)
                    .map_err(|error| Error::Invalid(format!("{}: {error}", secret.name)))?;
            }
            if appraised_under.as_ref() != Some(&policy) {
                accepted.clear();
            }
            workload.version =
                tx.workloads().define(permit, &workload, &self.anchor, &change.document)?;
            tx.identities()
                .withdraw(
                    permit,
                    &workload.name,
                    self.credentials_to_withdraw(tx, &workload, &policy, &mut accepted)?,
                )
                .map(|()| workload)
        })
    }

    /// Fails if the definition exceeds a limit or contradicts itself.
    fn checked_policy(&self, workload: &Workload) -> Result<Policy, Error> {
        let Definition { measurements, clients, series, identity, rules, locked, .. } =
            &workload.definition;
        identity.check_limits()?;
        if *locked && !identity.peers.is_empty() {
            return Err(Error::Invalid(
                "a locked workload has no peers, since a peer reaches its ports".to_owned(),
            ));
        }
        if let Some(audience) =
            rules.reserved_audiences().find(|it| identity.audiences.contains(*it))
        {
            return Err(Error::Invalid(format!(
                "the audience {audience:?} is a token exchange's, so the workload itself must not be allowed it"
            )));
        }
        // A series whose versions are all revoked validly has no measurements.
        let fewest = usize::from(series.is_none());
        if !(fewest..=MAX_MEASUREMENTS).contains(&measurements.len()) || clients.len() > MAX_CLIENTS
        {
            return Err(Error::Invalid(format!(
                "a workload has 1 to {MAX_MEASUREMENTS} measurements and at most {MAX_CLIENTS} clients"
            )));
        }
        let invalid = |error| Error::Invalid(format!("policy: {error}"));
        let policy = workload.policy(&self.anchor).map_err(invalid)?;
        // Clients and auditors must be able to read it back.
        Policy::from_toml(policy.clone().with_explicit_floors().to_toml().as_bytes())
            .map_err(invalid)
            .map(|_| policy)
    }

    /// The latest version, unless one is named.
    pub(crate) fn workload(
        &self,
        caller: &Caller,
        name: &WorkloadName,
        version: Option<u32>,
        now: Timestamp,
    ) -> Result<Workload, Error> {
        self.store.read(now, |tx| {
            let latest = tx.workloads().get(name)?;
            caller.authorise(tx, Action::Read(&latest))?;
            version.map_or(Ok(latest), |version| tx.workloads().get_version(name, version))
        })
    }

    pub(crate) fn workload_versions(
        &self,
        caller: &Caller,
        name: &WorkloadName,
        now: Timestamp,
    ) -> Result<Vec<Version>, Error> {
        self.store.read(now, |tx| {
            caller.authorise(tx, Action::Read(&tx.workloads().get(name)?))?;
            tx.workloads().versions(name)
        })
    }
}

fn require_federated(tx: &Tx<'_>, domains: &BTreeSet<TrustDomain>) -> Result<(), Error> {
    for domain in domains {
        if tx.partners().bundle(domain)?.is_none() {
            return Err(Error::Invalid(format!(
                "this verifier does not federate with {domain}; run `sealroom-verifier federate` first"
            )));
        }
    }
    Ok(())
}
