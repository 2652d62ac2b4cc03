//! Sealed secrets, and the record that comes before their release.

use rusqlite::params;
use sealroom_identity::{SecretName, WorkloadName};

use super::audit::Event;
use super::{Tx, parsed};
use crate::access::{Guest, Permit};
use crate::error::Error;
use crate::vault::Sealed;

/// With the largest values, this many still fit one gRPC message.
const MAX_SECRETS_PER_WORKLOAD: usize = 60;

/// Secrets whose release to one guest has an audit record. Only [`Tx::release`] makes one.
pub(crate) struct Release {
    workload: WorkloadName,
    revision: u64,
    secrets: Vec<(SecretName, Sealed)>,
}

impl Release {
    pub(crate) fn workload(&self) -> &WorkloadName {
        &self.workload
    }

    /// The revision that the guest holds once it has these.
    pub(crate) fn revision(&self) -> u64 {
        self.revision
    }

    pub(crate) fn secrets(&self) -> &[(SecretName, Sealed)] {
        &self.secrets
    }
}

impl Tx<'_> {
    pub(crate) fn put_secret(
        &self,
        permit: &Permit<'_>,
        workload: &WorkloadName,
        name: &SecretName,
        sealed: &Sealed,
    ) -> Result<(), Error> {
        let names = [workload.as_str(), name.as_str()];
        let others =
            self.rows("SELECT 1 FROM secrets WHERE workload = ? AND name != ?", names, |_| Ok(()))?;
        if others.len() >= MAX_SECRETS_PER_WORKLOAD {
            return Err(Error::Invalid(format!(
                "a workload holds at most {MAX_SECRETS_PER_WORKLOAD} secrets"
            )));
        }
        let revision =
            self.record(Event::SecretStored { client: permit.client(), workload, secret: name })?;
        self.execute(
            "INSERT OR REPLACE INTO secrets VALUES (?, ?, ?, ?)",
            params![names[0], names[1], revision, sealed.0],
        )?;
        Ok(())
    }

    /// Records that `guest` admits a client, and gets the secrets stored after revision `held`.
    pub(crate) fn release(
        &self,
        guest: &Guest,
        permit: &Permit<'_>,
        held: u64,
    ) -> Result<Release, Error> {
        let workload = &guest.workload().name;
        let mut revision = held;
        let secrets = self.rows(
            "SELECT * FROM secrets WHERE workload = ? AND revision > ? ORDER BY name",
            params![workload.as_str(), held],
            |row| {
                revision = revision.max(row.get("revision")?);
                Ok((parsed(row, "name")?, Sealed(row.get("sealed")?)))
            },
        )?;
        self.record(Event::Admitted {
            client: permit.client(),
            released: secrets.iter().map(|(name, _)| name).collect(),
            appraisal: self.appraisal(guest.attested(), workload)?,
        })?;
        Ok(Release { workload: workload.clone(), revision, secrets })
    }
}
