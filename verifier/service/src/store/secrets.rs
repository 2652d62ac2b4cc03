//! The versions of each secret, stored sealed (encrypted).

use std::time::Duration;

use sealroom_audit::record::{Appraisal, Event, SecretChange, SecretVersion};
use sealroom_identity::{SecretName, WorkloadName};
use sealroom_util::Timestamp;

use sealroom_rules::{Brokering, Labels, Rules, SecretTerms};

use super::{Commitment, Setup, Tx, Workload};
use crate::access::{Claimed, Consented, Guest, Permit};
use crate::database::params;
use crate::error::Error;
use crate::vault::Sealed;

/// With the largest values, this many still fit one gRPC message.
const MAX_SECRETS_PER_WORKLOAD: usize = 60;
const MAX_VERSIONS_KEPT: usize = 10;

/// Secrets whose release to one guest has an audit record. Only this module makes one.
pub(crate) struct SecretRelease {
    workload: WorkloadName,
    secrets: Vec<(SecretVersion, Sealed)>,
    pub(crate) update: GuestUpdate,
}

/// The other state that a guest receives along with its secrets.
#[derive(Clone, Default)]
pub(crate) struct GuestUpdate {
    /// The guest's revision once it has applied this update.
    pub(crate) revision: u64,
    pub(crate) renew_after: Duration,
    /// The names of all the secrets that the guest should then have.
    pub(crate) names: Vec<SecretName>,
    /// The changed brokered secrets. The guest gets their terms, but no value.
    pub(crate) brokered: Vec<(SecretName, Brokering)>,
    /// `None` if the rules are unchanged.
    pub(crate) rules: Option<Rules>,
    pub(crate) labels: Labels,
    pub(crate) setup: Setup,
    pub(crate) ends_at: Option<Timestamp>,
}

impl SecretRelease {
    pub(crate) fn workload(&self) -> &WorkloadName {
        &self.workload
    }

    pub(crate) fn secrets(&self) -> &[(SecretVersion, Sealed)] {
        &self.secrets
    }
}

/// A change to a secret's brokering and labels. Unset or empty parts keep their current value,
/// unless `replaces` is set.
#[derive(Default)]
pub(crate) struct TermsChange {
    pub(crate) given: SecretTerms,
    pub(crate) replaces: bool,
}

impl TermsChange {
    fn applied_to(&self, current: Option<&SecretTerms>) -> SecretTerms {
        let mut terms = current.filter(|_| !self.replaces).cloned().unwrap_or_default();
        let given = self.given.clone();
        terms.brokering = given.brokering.or(terms.brokering);
        if !given.labels.is_empty() {
            terms.labels = given.labels;
        }
        terms
    }
}

pub(crate) struct StoredSecret {
    pub(crate) name: SecretName,
    pub(crate) version: u32,
    pub(crate) stored_at: Timestamp,
    pub(crate) is_current: bool,
    pub(crate) terms: SecretTerms,
}

impl Tx<'_> {
    /// In order of name and version.
    pub(crate) fn kept_secrets(&self, workload: &WorkloadName) -> Result<Vec<StoredSecret>, Error> {
        let query = "SELECT name, version, stored_at, in_force, terms FROM secrets WHERE workload = $1 AND sealed IS NOT NULL ORDER BY name, version";
        self.rows(query, params![workload.as_str()], |row| {
            Ok(StoredSecret {
                name: row.parsed("name")?,
                version: row.get("version")?,
                stored_at: row.time("stored_at")?,
                is_current: row.get("in_force")?,
                terms: row.json("terms")?,
            })
        })
    }

    /// Returns the new version number, which is also passed to `seal`.
    pub(crate) fn put_secret(
        &self,
        permit: &Permit<'_>,
        Workload { name: workload, definition, .. }: &Workload,
        name: &SecretName,
        terms: &TermsChange,
        seal: impl FnOnce(u32, &SecretTerms) -> Result<Sealed, Error>,
    ) -> Result<u32, Error> {
        let (own, others): (Vec<_>, Vec<_>) =
            self.kept_secrets(workload)?.into_iter().partition(|it| it.name == *name);
        if others.iter().filter(|it| it.is_current).count() >= MAX_SECRETS_PER_WORKLOAD {
            return Err(Error::Invalid(format!(
                "a workload holds at most {MAX_SECRETS_PER_WORKLOAD} secrets"
            )));
        }
        let terms = terms.applied_to(own.iter().find(|it| it.is_current).map(|it| &it.terms));
        terms.check(&definition.rules.egress).map_err(|error| Error::Invalid(error.to_string()))?;
        let next =
            "SELECT coalesce(max(version) + 1, 1) FROM secrets WHERE workload = $1 AND name = $2";
        let version = self.value(next, params![workload.as_str(), name.as_str()])?;
        let row = params![
            workload.as_str(),
            name.as_str(),
            version,
            self.now.unix(),
            seal(version, &terms)?.0,
            serde_json::to_string(&terms)?
        ];
        self.execute("INSERT INTO secrets VALUES ($1, $2, $3, $4, 0, 0, $5, $6)", row)?;
        // The previously current version is always kept, so that this change can be undone.
        let mut own: Vec<_> = own.iter().map(|it| (it.is_current, it.version)).collect();
        own.sort_unstable();
        let oldest =
            own.iter().rev().skip(MAX_VERSIONS_KEPT - 1).map(|(_, version)| *version).collect();
        self.change_secret(
            Event::SecretStored,
            change(permit, workload, name, Some(version), oldest),
        )
        .map(|()| version)
    }

    pub(crate) fn select_secret(
        &self,
        permit: &Permit<'_>,
        workload: &WorkloadName,
        name: &SecretName,
        version: u32,
    ) -> Result<(), Error> {
        for kept in self
            .versions_of(workload, name, Some(version))?
            .iter()
            .filter(|it| it.version == version)
        {
            kept.terms
                .check(&self.workload(workload)?.definition.rules.egress)
                .map_err(|error| Error::Invalid(error.to_string()))?;
        }
        self.change_secret(
            Event::SecretSelected,
            change(permit, workload, name, Some(version), Vec::new()),
        )
    }

    /// Destroys one version, or all of them. Returns the destroyed version numbers.
    pub(crate) fn delete_secret(
        &self,
        permit: &Permit<'_>,
        workload: &WorkloadName,
        name: &SecretName,
        version: Option<u32>,
    ) -> Result<Vec<u32>, Error> {
        let kept = self.versions_of(workload, name, version)?;
        let current = version.and(kept.iter().find(|it| it.is_current)).map(|it| it.version);
        if version.is_some() && current == version {
            return Err(Error::Invalid(format!(
                "that version of {name} is current; select another first, or delete them all"
            )));
        }
        let destroyed = version
            .map_or_else(|| kept.iter().map(|it| it.version).collect(), |version| vec![version]);
        self.change_secret(
            Event::SecretDeleted,
            change(permit, workload, name, current, destroyed.clone()),
        )
        .map(|()| destroyed)
    }

    /// Fails if the secret has no versions, or if `including` is not one of them.
    fn versions_of(
        &self,
        workload: &WorkloadName,
        name: &SecretName,
        including: Option<u32>,
    ) -> Result<Vec<StoredSecret>, Error> {
        let mut kept = self.kept_secrets(workload)?;
        kept.retain(|it| it.name == *name);
        if !kept.iter().any(|it| including.is_none_or(|version| version == it.version)) {
            let version =
                including.map(|version| format!("version {version} of a ")).unwrap_or_default();
            return Err(Error::NotFound(format!(
                "workload {workload} keeps no {version}secret {name}"
            )));
        }
        Ok(kept)
    }

    fn change_secret(
        &self,
        event: fn(SecretChange) -> Event,
        mut change: SecretChange,
    ) -> Result<(), Error> {
        let mut kept = self.kept_secrets(&change.workload)?.into_iter();
        change.terms = kept
            .find(|it| it.name == change.secret && Some(it.version) == change.current)
            .map(|it| it.terms)
            .unwrap_or_default();
        let revision = self.record(event(change.clone()))?;
        let workload = change.workload.as_str();
        let name = change.secret.as_str();
        let current = change.current.unwrap_or(0);
        for statement in [
            "UPDATE secrets SET in_force = 0, revision = $4 WHERE workload = $1 AND name = $2 AND version != $3 AND in_force = 1",
            "UPDATE secrets SET in_force = 1, revision = $4 WHERE workload = $1 AND name = $2 AND version = $3 AND in_force = 0",
        ] {
            self.execute(statement, params![workload, name, current, revision])?;
        }
        let destroy =
            "UPDATE secrets SET sealed = NULL WHERE workload = $1 AND name = $2 AND version = $3";
        change.destroyed.iter().try_for_each(|version| {
            self.execute(destroy, params![workload, name, *version]).map(drop)
        })
    }

    /// The audit record index of the latest change to the workload or its secrets.
    pub(crate) fn secrets_revision(&self, workload: &WorkloadName) -> Result<u64, Error> {
        let of_secrets: u64 = self.value(
            "SELECT coalesce(max(revision), 0) FROM secrets WHERE workload = $1",
            params![workload.as_str()],
        )?;
        Ok(of_secrets.max(self.workload_revision(workload)?))
    }

    /// Records that `guest` admits a client, and releases the secrets that changed after revision
    /// `held`.
    pub(crate) fn admit(
        &self,
        guest: &Guest,
        permit: &Permit<'_>,
        held: u64,
    ) -> Result<SecretRelease, Error> {
        self.note_entry(permit, guest.attested().sandbox_id())?;
        self.release(guest, held, |released, appraisal| Event::Admitted {
            by: permit.actor(),
            released,
            appraisal,
        })
    }

    /// Like [`Self::admit`] but with no client, so that a rotated secret reaches a sandbox that
    /// nobody connects to.
    pub(crate) fn refresh(&self, guest: &Claimed, held: u64) -> Result<SecretRelease, Error> {
        self.release(guest, held, |released, appraisal| Event::Refreshed { released, appraisal })
    }

    fn release(
        &self,
        guest: &Guest,
        held: u64,
        event: impl FnOnce(Vec<SecretVersion>, Appraisal) -> Event,
    ) -> Result<SecretRelease, Error> {
        let workload = &guest.workload().name;
        let names = "SELECT name FROM secrets WHERE workload = $1 AND in_force = 1";
        let names = self.rows(names, params![workload.as_str()], |row| row.parsed("name"))?;
        let mut secrets = Vec::new();
        let mut brokered = Vec::new();
        let mut labels = Labels::new();
        for (version, sealed, terms) in self.secrets_in_force(workload, held)? {
            labels.extend(terms.labels);
            match terms.brokering {
                Some(brokering) => brokered.push((version.secret, brokering)),
                None => secrets.push((version, sealed)),
            }
        }
        let labels = self.add_labels(guest, labels)?;
        self.record(event(
            secrets.iter().map(|(version, _)| version.clone()).collect(),
            self.appraisal(guest)?,
        ))?;
        let rules = (self.workload_revision(workload)? > held)
            .then(|| guest.workload().definition.rules.clone());
        let update = GuestUpdate {
            revision: self.secrets_revision(workload)?,
            renew_after: guest.renew_after(self.now),
            names,
            brokered,
            rules,
            labels,
            setup: guest.sandbox().map(|sandbox| sandbox.setup.clone()).unwrap_or_default(),
            ends_at: guest.sandbox().and_then(|sandbox| sandbox.ends_at),
        };
        Ok(SecretRelease { workload: workload.clone(), secrets, update })
    }

    /// The current secrets that changed after revision `held`.
    fn secrets_in_force(
        &self,
        workload: &WorkloadName,
        held: u64,
    ) -> Result<Vec<(SecretVersion, Sealed, SecretTerms)>, Error> {
        let changed = "SELECT * FROM secrets WHERE workload = $1 AND in_force = 1 AND revision > $2 ORDER BY name";
        self.rows(changed, params![workload.as_str(), held], |row| {
            Ok((
                SecretVersion { secret: row.parsed("name")?, version: row.get("version")? },
                Sealed(row.get("sealed")?),
                row.json("terms")?,
            ))
        })
    }

    /// Records a request or a command, and releases the brokered secrets that it needs.
    pub(crate) fn permit(
        &self,
        consented: &Consented<'_>,
        names: &[SecretName],
        commitment: &Commitment,
    ) -> Result<SecretRelease, Error> {
        let guest = consented.guest();
        let mut secrets = Vec::new();
        let workload = &guest.workload().name;
        for (version, sealed, terms) in self
            .secrets_in_force(workload, 0)?
            .into_iter()
            .filter(|(it, ..)| names.contains(&it.secret))
        {
            consented.authorise_secret(&version.secret, &terms)?;
            secrets.push((version, sealed));
        }
        // The log names only destinations that the owner wrote. The owner also wrote a secret's
        // destinations, so with a secret the exact one is recorded.
        let written = |it: &sealroom_rules::Destination| {
            if secrets.is_empty() {
                guest.workload().definition.rules.egress.as_the_owner_wrote(it)
            } else {
                it.clone()
            }
        };
        let destination = consented.subject().destination().map(written);
        let basis = consented.basis().clone();
        let released = secrets.iter().map(|(version, _)| version.clone()).collect();
        let event = Event::Permitted {
            destination,
            commitment: commitment.digest,
            basis,
            released,
            appraisal: self.appraisal(guest)?,
        };
        self.record_salted(event, commitment)?;
        Ok(SecretRelease { workload: workload.clone(), secrets, update: GuestUpdate::default() })
    }
}

fn change(
    permit: &Permit<'_>,
    workload: &WorkloadName,
    name: &SecretName,
    current: Option<u32>,
    destroyed: Vec<u32>,
) -> SecretChange {
    SecretChange {
        by: permit.actor(),
        workload: workload.clone(),
        secret: name.clone(),
        current,
        destroyed,
        terms: SecretTerms::default(),
    }
}
