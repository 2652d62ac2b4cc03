//! Workloads and their secrets.

use std::collections::BTreeSet;

use sealroom_formats::{Measurement, Sha256Digest, Timestamp};
use sealroom_identity::{SecretName, TrustDomain, WorkloadName};
use sealroom_proto::SecretValue;

use super::Verifier;
use crate::access::{Action, Caller, Permit};
use crate::error::Error;
use crate::store::{Change, Definition, Durable, IdentityChange, Tx, Workload};

const MAX_MEASUREMENTS: usize = 256;
const MAX_CLIENTS: usize = 256;

/// What is `None` or empty stays as it is.
#[derive(Default)]
pub(crate) struct Update {
    pub(crate) pinned: Option<(Sha256Digest, Vec<Measurement>)>,
    pub(crate) series: Change,
    pub(crate) policy: Option<String>,
    pub(crate) identity: IdentityChange,
}

impl Verifier {
    /// Repeating a definition changes nothing and is no error, so that scripts can run twice.
    pub(crate) fn define_workload(
        &self,
        caller: &Caller,
        workload: &Workload,
        change: &Change,
        replace: bool,
        now: Timestamp,
    ) -> Result<Workload, Error> {
        let mut workload = workload.clone();
        let define = |tx: &Tx<'_>| {
            let existing = tx.find_workload(&workload.name)?;
            let permit = caller
                .authorise(existing.as_ref().map_or(Action::CreateWorkload, Action::Manage), now)?;
            let existing = existing.map(|existing| existing.definition);
            self.require_federated(&workload.definition.identity.federates_with)?;
            self.require_reachable(&workload.definition.identity.peers)?;
            if !change.is_empty() {
                // A series keeps its minimum and its revocations even when all else is replaced.
                let series = existing.as_ref().and_then(|existing| existing.series.clone());
                workload.definition.follow(series, change, &self.anchor)?;
            }
            match existing {
                Some(existing) if existing == workload.definition => {}
                Some(_) if !replace => {
                    return Err(Error::Conflict(format!(
                        "workload {} exists with another definition; update or replace it",
                        workload.name
                    )));
                }
                _ => self.store_workload(tx, &permit, &workload, change)?,
            }
            Ok(workload)
        };
        self.store.write(now, define).map(Durable::into_inner)
    }

    pub(crate) fn update_workload(
        &self,
        caller: &Caller,
        name: &WorkloadName,
        update: Update,
        now: Timestamp,
    ) -> Result<Workload, Error> {
        let update = |tx: &Tx<'_>| {
            let mut workload = tx.workload(name)?;
            let permit = caller.authorise(Action::Manage(&workload), now)?;
            let definition = &mut workload.definition;
            match (update.pinned, update.series.is_empty()) {
                (None, true)
                    if update.policy.is_none() && update.identity == IdentityChange::default() =>
                {
                    return Err(Error::Invalid("the update changes nothing".to_owned()));
                }
                (None, true) => {}
                (None, false) => {
                    definition.follow(definition.series.clone(), &update.series, &self.anchor)?
                }
                (Some(pinned), true) if definition.series.is_none() => {
                    (definition.image_id, definition.measurements) = pinned
                }
                (Some(_), _) => {
                    return Err(Error::Invalid(
                        "a workload takes either signed images or unsigned ones, with no versions"
                            .to_owned(),
                    ));
                }
            }
            if let Some(policy) = update.policy {
                definition.policy = Some(policy).filter(|text| !text.is_empty());
            }
            self.require_federated(&update.identity.federates_with)?;
            self.require_reachable(&update.identity.peers)?;
            definition.identity.apply(update.identity);
            self.store_workload(tx, &permit, &workload, &update.series).map(|()| workload)
        };
        self.store.write(now, update).map(Durable::into_inner)
    }

    fn store_workload(
        &self,
        tx: &Tx<'_>,
        permit: &Permit<'_>,
        workload: &Workload,
        change: &Change,
    ) -> Result<(), Error> {
        let Definition { measurements, clients, series, identity, .. } = &workload.definition;
        identity.check_limits()?;
        // Revoking every release of a series rightly leaves nothing.
        let fewest = usize::from(series.is_none());
        if !(fewest..=MAX_MEASUREMENTS).contains(&measurements.len()) || clients.len() > MAX_CLIENTS
        {
            return Err(Error::Invalid(format!(
                "a workload has 1 to {MAX_MEASUREMENTS} measurements and at most {MAX_CLIENTS} clients"
            )));
        }
        workload
            .policy(&self.anchor)
            .map_err(|error| Error::Invalid(format!("policy: {error}")))?;
        tx.define_workload(permit, workload, &self.anchor, &change.document)?;
        self.withdraw_undeserved(tx, permit, workload)
    }

    fn require_federated(&self, domains: &BTreeSet<TrustDomain>) -> Result<(), Error> {
        for domain in domains {
            if self.federation.bundle(domain)?.is_none() {
                return Err(Error::Invalid(format!(
                    "this verifier does not federate with {domain}; run `sealroom-verifier federate` first"
                )));
            }
        }
        Ok(())
    }

    pub(crate) fn workload(
        &self,
        caller: &Caller,
        name: &WorkloadName,
        now: Timestamp,
    ) -> Result<Workload, Error> {
        let workload = self.store.read(now, |tx| tx.workload(name))?;
        caller.authorise(Action::Use(&workload), now)?;
        Ok(workload)
    }

    pub(crate) fn put_secret(
        &self,
        caller: &Caller,
        workload: &WorkloadName,
        name: &SecretName,
        value: &SecretValue,
        now: Timestamp,
    ) -> Result<(), Error> {
        let (size, limit) = (value.expose().len(), SecretValue::MAX_BYTES);
        if !(1..=limit).contains(&size) {
            return Err(Error::Invalid(format!(
                "expected a secret of 1 to {limit} bytes, found {size}"
            )));
        }
        let sealed = self.vault.seal(workload, name, value)?;
        self.store
            .write(now, |tx| {
                let permit = caller.authorise(Action::Manage(&tx.workload(workload)?), now)?;
                tx.put_secret(&permit, workload, name, &sealed)
            })
            .map(drop)
    }
}
