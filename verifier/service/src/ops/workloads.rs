//! Workloads and their secrets.

use sealroom_formats::Timestamp;
use sealroom_identity::{SecretName, WorkloadName};
use sealroom_proto::SecretValue;

use super::Verifier;
use crate::access::{Action, Caller};
use crate::error::Error;
use crate::store::Workload;

const MAX_MEASUREMENTS: usize = 256;
const MAX_CLIENTS: usize = 256;

impl Verifier {
    /// Repeating a definition changes nothing and is no error, so that scripts can run twice.
    pub(crate) fn define_workload(
        &self,
        caller: &Caller,
        workload: &Workload,
        replace: bool,
        now: Timestamp,
    ) -> Result<(), Error> {
        let Workload { name, definition } = workload;
        if !(1..=MAX_MEASUREMENTS).contains(&definition.measurements.len())
            || definition.clients.len() > MAX_CLIENTS
        {
            return Err(Error::Invalid(format!(
                "a workload has 1 to {MAX_MEASUREMENTS} measurements and at most {MAX_CLIENTS} clients"
            )));
        }
        workload
            .policy(&self.anchor)
            .map_err(|error| Error::Invalid(format!("policy: {error}")))?;
        self.store
            .write(now, |tx| {
                let existing = tx.find_workload(name)?;
                let permit = caller.authorise(
                    existing.as_ref().map_or(Action::CreateWorkload, Action::Manage),
                    now,
                )?;
                match existing {
                    Some(existing) if existing.definition == *definition => Ok(()),
                    Some(_) if !replace => Err(Error::Conflict(format!(
                        "workload {name} exists with another definition; ask to replace it"
                    ))),
                    _ => tx.define_workload(&permit, workload, &self.anchor),
                }
            })
            .map(drop)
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
