//! Releasing secrets to a guest. Each release is recorded before any value can be decrypted.
//!
//! A *revision* is the audit record index of the latest change to a workload or its secrets. `held`
//! is the revision that the guest already has.

use std::collections::BTreeMap;
use std::time::Duration;

use sealroom_audit::record::{Appraisal, Event, SecretVersion};
use sealroom_identity::{SecretName, WorkloadName};
use sealroom_rules::{Brokering, Labels, Rules, SecretTerms};
use sealroom_util::Timestamp;

use super::{Commitment, Setup, Tx};
use crate::access::{Claimed, Consented, Guest, Permit};
use crate::database::params;
use crate::error::Error;
use crate::vault::Sealed;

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
    /// The changed brokered secrets. The guest learns where each may be sent, but not its value.
    pub(crate) brokered: Vec<(SecretName, Brokering)>,
    /// All the environment variables that hold a secret.
    pub(crate) variables: BTreeMap<String, SecretName>,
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

pub(crate) struct Releases<'t, 'c> {
    pub(super) tx: &'t Tx<'c>,
}

impl Releases<'_, '_> {
    /// Records that `guest` admits a client, and releases the secrets that changed after revision
    /// `held`.
    pub(crate) fn admit(
        &self,
        guest: &Guest,
        permit: &Permit<'_>,
        held: u64,
    ) -> Result<SecretRelease, Error> {
        self.tx.clients().note_entry(permit, guest.attested().sandbox_id())?;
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
        let names = self.tx.rows(names, params![workload.as_str()], |row| row.parsed("name"))?;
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
        let labels = self.tx.data_labels().add(guest, labels)?;
        self.tx.log().record(event(
            secrets.iter().map(|(version, _)| version.clone()).collect(),
            self.tx.appraisals().of_guest(guest)?,
        ))?;
        let rules = (self.tx.workloads().revision(workload)? > held)
            .then(|| guest.workload().definition.rules.clone());
        let update = GuestUpdate {
            revision: self.tx.secrets().revision(workload)?,
            renew_after: guest.renew_after(self.tx.now),
            names,
            brokered,
            variables: self.tx.secrets().variables(workload)?,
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
        self.tx.rows(changed, params![workload.as_str(), held], |row| {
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
                guest.workload().definition.rules.egress.with_wildcard_masked(it)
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
            appraisal: self.tx.appraisals().of_guest(guest)?,
        };
        self.tx.commitments().record(event, commitment)?;
        Ok(SecretRelease { workload: workload.clone(), secrets, update: GuestUpdate::default() })
    }
}
