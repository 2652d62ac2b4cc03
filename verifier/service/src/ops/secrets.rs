//! What administrators do with secrets.
//!
//! A secret's *terms* are its brokering settings and its data-classification labels. To *seal* a value is to
//! encrypt it for storage.

use sealroom_audit::record::SecretVersion;
use sealroom_identity::{SecretName, WorkloadName};
use sealroom_proto::SecretValue;
use sealroom_rules::SecretTerms;
use sealroom_util::Timestamp;

use super::Verifier;
use crate::access::Caller;
use crate::error::Error;
use crate::store::{StoredSecret, TermsChange};

impl Verifier {
    /// Returns the new version.
    pub(crate) fn put_secret(
        &self,
        caller: &Caller,
        workload: &WorkloadName,
        name: &SecretName,
        value: &SecretValue,
        terms: &TermsChange,
        now: Timestamp,
    ) -> Result<u32, Error> {
        let size = value.expose().len();
        let limit = SecretValue::MAX_BYTES;
        if !(1..=limit).contains(&size) {
            return Err(Error::Invalid(format!(
                "expected a secret of 1 to {limit} bytes, found {size}"
            )));
        }
        let seal = |version, terms: &SecretTerms| {
            let text = value.expose().trim_ascii();
            if terms.brokering.is_some()
                && (text.is_empty() || text.iter().any(u8::is_ascii_control))
            {
                return Err(Error::Invalid(
                    "a brokered secret goes in a header, so it must be one line of text".to_owned(),
                ));
            }
            if terms.brokering.is_none() && !terms.variables.is_empty() {
                sealroom_rules::variable_value(value.expose())
                    .map_err(|error| Error::Invalid(error.to_string()))?;
            }
            self.vault.seal(workload, &SecretVersion { secret: name.clone(), version }, value)
        };
        self.administer(caller, now, |tx, permit| {
            tx.secrets().put(permit, &tx.workloads().get(workload)?, name, terms, seal)
        })
    }

    pub(crate) fn secrets(
        &self,
        caller: &Caller,
        workload: &WorkloadName,
        now: Timestamp,
    ) -> Result<Vec<StoredSecret>, Error> {
        self.inspect(caller, now, |tx| tx.secrets().list(&tx.workloads().get(workload)?.name))
    }

    pub(crate) fn select_secret(
        &self,
        caller: &Caller,
        workload: &WorkloadName,
        name: &SecretName,
        version: u32,
        now: Timestamp,
    ) -> Result<(), Error> {
        self.administer(caller, now, |tx, permit| {
            tx.secrets().select(permit, workload, name, version)
        })
    }

    /// Returns the versions that it destroyed.
    pub(crate) fn delete_secret(
        &self,
        caller: &Caller,
        workload: &WorkloadName,
        name: &SecretName,
        version: Option<u32>,
        now: Timestamp,
    ) -> Result<Vec<u32>, Error> {
        let destroyed = self.administer(caller, now, |tx, permit| {
            tx.secrets().delete(permit, workload, name, version)
        })?;
        self.store.purge().map(|()| destroyed)
    }
}
