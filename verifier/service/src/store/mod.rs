//! The verifier's persistent state. Every change commits together with its audit record.

mod appraisals;
mod approvals;
mod backup;
mod clients;
mod commitments;
mod confirmations;
mod epochs;
mod identities;
mod identity_rules;
mod keys;
mod labels;
mod log;
mod migrations;
mod partners;
mod refusals;
mod restrictions;
mod retired;
mod sandboxes;
mod secrets;
mod series;
mod workloads;
mod workspaces;

use std::cell::RefCell;
use std::ops::Deref;

use sealroom_util::Timestamp;

pub(crate) use self::approvals::Approval;
pub(crate) use self::clients::ClientCertificate;
pub(crate) use self::commitments::Commitment;
pub(crate) use self::identities::Identity;
pub(crate) use self::identity_rules::{IdentityChange, IdentityRules, MAX_IDENTITY_LIFETIME};
pub(crate) use self::retired::Retired;
pub(crate) use self::sandboxes::{ClaimTerms, LIVENESS_TIMEOUT, RENEWAL_INTERVAL, Sandbox, Setup};
pub(crate) use self::secrets::{GuestUpdate, SecretRelease, StoredSecret, TermsChange};
pub(crate) use self::series::{Series, SeriesChange};
pub(crate) use self::workloads::{Definition, Version, Workload};
pub(crate) use self::workspaces::{KeyRelease, Workspace};
use crate::config::DatabaseSettings;
use crate::database::{Connection, Database, FromValue, Row, Value};
use crate::error::Error;

pub(crate) struct Store {
    database: Database,
    simulated: bool,
}

/// The result of a transaction that has been committed to disk. Only [`Store::write`] makes one.
pub(crate) struct Durable<T>(T);

impl<T> Durable<T> {
    pub(crate) fn into_inner(self) -> T {
        self.0
    }
}

impl<T> Durable<Option<T>> {
    pub(crate) fn transpose(self) -> Option<Durable<T>> {
        self.0.map(Durable)
    }
}

impl<T> Deref for Durable<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// A database transaction, and the time at which it runs. Queries go through a view such as
/// [`Tx::sandboxes`].
pub(crate) struct Tx<'a> {
    sql: RefCell<&'a mut dyn Connection>,
    simulated: bool,
    pub(crate) now: Timestamp,
}

impl Store {
    /// Call [`Self::with_simulated`] before anything is recorded.
    pub(crate) fn connect(settings: &DatabaseSettings, may_create: bool) -> Result<Self, Error> {
        Ok(Self { database: Database::open(settings, may_create)?, simulated: true })
    }

    /// Sets whether audit records are marked as simulated.
    pub(crate) fn with_simulated(self, simulated: bool) -> Self {
        Self { simulated, ..self }
    }

    pub(crate) fn read<T>(
        &self,
        now: Timestamp,
        work: impl FnOnce(&Tx<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.database
            .read(|sql| work(&Tx { sql: RefCell::new(sql), simulated: self.simulated, now }))
    }

    /// Erases deleted data from the database's files, as far as the database allows.
    pub(crate) fn purge(&self) -> Result<(), Error> {
        self.database.purge()
    }

    pub(crate) fn write<T>(
        &self,
        now: Timestamp,
        work: impl FnOnce(&Tx<'_>) -> Result<T, Error>,
    ) -> Result<Durable<T>, Error> {
        self.database
            .write(|sql| work(&Tx { sql: RefCell::new(sql), simulated: self.simulated, now }))
            .map(Durable)
    }
}

impl Tx<'_> {
    /// All rows are fetched first, so `convert` may run further queries.
    fn rows<T>(
        &self,
        query: &str,
        parameters: &[Value],
        convert: impl FnMut(&Row) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let mut rows = Vec::new();
        self.sql.borrow_mut().each(query, parameters, &mut |row| {
            rows.push(row);
            Ok(())
        })?;
        rows.iter().map(convert).collect()
    }

    /// The one value of a query that always has a row.
    fn value<T: FromValue>(&self, query: &str, parameters: &[Value]) -> Result<T, Error> {
        let found =
            self.rows(query, parameters, |row| Ok(row.values.first().and_then(T::from_value)))?;
        found
            .into_iter()
            .flatten()
            .next()
            .ok_or_else(|| Error::Internal(format!("database: no answer to {query}")))
    }

    fn execute(&self, statement: &str, parameters: &[Value]) -> Result<u64, Error> {
        self.sql.borrow_mut().execute(statement, parameters)
    }
}
