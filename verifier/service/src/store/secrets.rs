//! The versions of each secret, stored sealed (encrypted).

use std::collections::BTreeMap;

use sealroom_audit::record::{Event, SecretChange};
use sealroom_identity::{SecretName, WorkloadName};
use sealroom_rules::SecretTerms;
use sealroom_util::Timestamp;

use super::{Tx, Workload};
use crate::access::Permit;
use crate::database::params;
use crate::error::Error;
use crate::vault::Sealed;

/// With the largest values, this many still fit one gRPC message.
const MAX_SECRETS_PER_WORKLOAD: usize = 60;
const MAX_VERSIONS_KEPT: usize = 10;

/// A change to a secret's terms: its brokering, variables and data-classification labels. Unset or empty parts keep their
/// current value, unless `replaces` is set. Brokering that names no place gets the default one.
#[derive(Default)]
pub(crate) struct TermsChange {
    pub(crate) given: SecretTerms,
    pub(crate) replaces: bool,
}

impl TermsChange {
    fn applied_to(&self, current: Option<&SecretTerms>) -> SecretTerms {
        let mut terms = current.filter(|_| !self.replaces).cloned().unwrap_or_default();
        let given = self.given.clone();
        let only_signed = terms.brokering.as_ref().is_some_and(|it| !it.is_sent());
        terms.brokering = given.brokering.or(terms.brokering);
        if !given.labels.is_empty() {
            terms.labels = given.labels;
        }
        if !given.variables.is_empty() {
            terms.variables = given.variables;
        }
        if let Some(brokering) =
            terms.brokering.as_mut().filter(|it| !it.is_sent() && !it.aws_sigv4)
        {
            // A key that has only signed starts to travel only on purpose.
            if only_signed || terms.variables.contains("AWS_SECRET_ACCESS_KEY") {
                brokering.aws_sigv4 = true;
            } else {
                brokering.headers = sealroom_rules::Brokering::new([], None).headers;
            }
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

pub(crate) struct Secrets<'t, 'c> {
    pub(super) tx: &'t Tx<'c>,
}

impl Secrets<'_, '_> {
    /// In order of name and version.
    pub(crate) fn list(&self, workload: &WorkloadName) -> Result<Vec<StoredSecret>, Error> {
        let query = "SELECT name, version, stored_at, in_force, terms FROM secrets WHERE workload = $1 AND sealed IS NOT NULL ORDER BY name, version";
        self.tx.rows(query, params![workload.as_str()], |row| {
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
    pub(crate) fn put(
        &self,
        permit: &Permit<'_>,
        owner: &Workload,
        name: &SecretName,
        terms: &TermsChange,
        seal: impl FnOnce(u32, &SecretTerms) -> Result<Sealed, Error>,
    ) -> Result<u32, Error> {
        let workload = &owner.name;
        let (own, others): (Vec<_>, Vec<_>) =
            self.list(workload)?.into_iter().partition(|it| it.name == *name);
        if others.iter().filter(|it| it.is_current).count() >= MAX_SECRETS_PER_WORKLOAD {
            return Err(Error::Invalid(format!(
                "a workload holds at most {MAX_SECRETS_PER_WORKLOAD} secrets"
            )));
        }
        let terms = terms.applied_to(own.iter().find(|it| it.is_current).map(|it| &it.terms));
        self.check(owner, name, &terms)?;
        let next =
            "SELECT coalesce(max(version) + 1, 1) FROM secrets WHERE workload = $1 AND name = $2";
        let version = self.tx.value(next, params![workload.as_str(), name.as_str()])?;
        let row = params![
            workload.as_str(),
            name.as_str(),
            version,
            self.tx.now.unix(),
            seal(version, &terms)?.0,
            serde_json::to_string(&terms)?
        ];
        self.tx.execute("INSERT INTO secrets VALUES ($1, $2, $3, $4, 0, 0, $5, $6)", row)?;
        // The previously current version is always kept, so that this change can be undone.
        let mut own: Vec<_> = own.iter().map(|it| (it.is_current, it.version)).collect();
        own.sort_unstable();
        let oldest =
            own.iter().rev().skip(MAX_VERSIONS_KEPT - 1).map(|(_, version)| *version).collect();
        self.apply(Event::SecretStored, change(permit, workload, name, Some(version), oldest))
            .map(|()| version)
    }

    pub(crate) fn select(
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
            self.check(&self.tx.workloads().get(workload)?, name, &kept.terms)?;
        }
        self.apply(Event::SecretSelected, change(permit, workload, name, Some(version), Vec::new()))
    }

    /// Fails unless the secret `name` may have `terms` now.
    fn check(
        &self,
        workload: &Workload,
        name: &SecretName,
        terms: &SecretTerms,
    ) -> Result<(), Error> {
        let invalid = |error: sealroom_rules::Error| Error::Invalid(error.to_string());
        terms.check(&workload.definition.rules.egress).map_err(invalid)?;
        let taken = self.variables(&workload.name)?;
        for variable in &terms.variables {
            if workload.definition.locked {
                sealroom_rules::check_locked_variable(variable).map_err(invalid)?;
            }
            if let Some(other) = taken.get(variable).filter(|other| *other != name) {
                return Err(Error::Invalid(format!(
                    "the variable {variable} already holds the secret {other}"
                )));
            }
        }
        Ok(())
    }

    /// The environment variables that hold a secret, each with that secret's name.
    pub(crate) fn variables(
        &self,
        workload: &WorkloadName,
    ) -> Result<BTreeMap<String, SecretName>, Error> {
        let current = self.list(workload)?.into_iter().filter(|it| it.is_current);
        Ok(current
            .flat_map(|it| it.terms.variables.into_iter().zip(std::iter::repeat(it.name)))
            .collect())
    }

    /// Destroys one version, or all of them. Returns the destroyed version numbers.
    pub(crate) fn delete(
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
        self.apply(Event::SecretDeleted, change(permit, workload, name, current, destroyed.clone()))
            .map(|()| destroyed)
    }

    /// Fails if the secret has no versions, or if `including` is not one of them.
    fn versions_of(
        &self,
        workload: &WorkloadName,
        name: &SecretName,
        including: Option<u32>,
    ) -> Result<Vec<StoredSecret>, Error> {
        let mut kept = self.list(workload)?;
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

    fn apply(
        &self,
        event: fn(SecretChange) -> Event,
        mut change: SecretChange,
    ) -> Result<(), Error> {
        let mut kept = self.list(&change.workload)?.into_iter();
        change.terms = kept
            .find(|it| it.name == change.secret && Some(it.version) == change.current)
            .map(|it| it.terms)
            .unwrap_or_default();
        let revision = self.tx.log().record(event(change.clone()))?;
        let workload = change.workload.as_str();
        let name = change.secret.as_str();
        let current = change.current.unwrap_or(0);
        for statement in [
            "UPDATE secrets SET in_force = 0, revision = $4 WHERE workload = $1 AND name = $2 AND version != $3 AND in_force = 1",
            "UPDATE secrets SET in_force = 1, revision = $4 WHERE workload = $1 AND name = $2 AND version = $3 AND in_force = 0",
        ] {
            self.tx.execute(statement, params![workload, name, current, revision])?;
        }
        let destroy =
            "UPDATE secrets SET sealed = NULL WHERE workload = $1 AND name = $2 AND version = $3";
        change.destroyed.iter().try_for_each(|version| {
            self.tx.execute(destroy, params![workload, name, *version]).map(drop)
        })
    }

    /// The audit record index of the latest change to the workload or its secrets.
    pub(crate) fn revision(&self, workload: &WorkloadName) -> Result<u64, Error> {
        let of_secrets: u64 = self.tx.value(
            "SELECT coalesce(max(revision), 0) FROM secrets WHERE workload = $1",
            params![workload.as_str()],
        )?;
        Ok(of_secrets.max(self.tx.workloads().revision(workload)?))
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

#[cfg(test)]
mod tests {
    use sealroom_rules::Brokering;

    use super::*;

    #[test]
    fn an_aws_key_that_is_put_again_still_only_signs() {
        let mut brokering = Brokering::new(["s3.test".parse().unwrap()], None);
        brokering.headers.clear();
        let mut change = TermsChange::default();
        change.given.brokering = Some(brokering.clone());
        let [mut in_variable, mut signing] = [(); 2].map(|()| SecretTerms::default());
        in_variable.variables.insert("AWS_SECRET_ACCESS_KEY".into());
        brokering.aws_sigv4 = true;
        signing.brokering = Some(brokering);
        for current in [in_variable, signing] {
            for replaces in [false, true] {
                change.replaces = replaces;
                let brokering = change.applied_to(Some(&current)).brokering.unwrap();
                assert_eq!((brokering.aws_sigv4, brokering.is_sent()), (!replaces, replaces));
            }
        }
    }
}
