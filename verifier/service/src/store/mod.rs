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
mod releases;
mod restrictions;
mod retired;
mod sandboxes;
mod secrets;
mod series;
mod workloads;
mod workspaces;

use std::cell::RefCell;
use std::ops::Deref;

use sealroom_util::{EvidenceKind, Timestamp};

pub(crate) use self::approvals::Approval;
pub(crate) use self::clients::ClientCertificate;
pub(crate) use self::commitments::Commitment;
pub(crate) use self::identities::Identity;
pub(crate) use self::identity_rules::{IdentityChange, IdentityRules, MAX_IDENTITY_LIFETIME};
pub(crate) use self::releases::{GuestUpdate, SecretRelease};
pub(crate) use self::retired::Retired;
pub(crate) use self::sandboxes::{ClaimTerms, LIVENESS_TIMEOUT, RENEWAL_INTERVAL, Sandbox, Setup};
pub(crate) use self::secrets::{StoredSecret, TermsChange};
pub(crate) use self::series::{Series, SeriesChange};
pub(crate) use self::workloads::{Definition, Version, Workload};
pub(crate) use self::workspaces::{KeyRelease, Workspace};
use crate::config::DatabaseSettings;
use crate::database::{Connection, Database, FromValue, Row, Value};
use crate::error::Error;

pub(crate) struct Store {
    database: Database,
    evidence_kind: EvidenceKind,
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
    evidence_kind: EvidenceKind,
    pub(crate) now: Timestamp,
}

impl Store {
    /// Call [`Self::with_evidence_kind`] before anything is recorded.
    pub(crate) fn connect(settings: &DatabaseSettings, may_create: bool) -> Result<Self, Error> {
        Ok(Self {
            database: Database::open(settings, may_create)?,
            evidence_kind: EvidenceKind::Simulated,
        })
    }

    /// Sets the kind of evidence that audit records name.
    pub(crate) fn with_evidence_kind(self, evidence_kind: EvidenceKind) -> Self {
        Self { evidence_kind, ..self }
    }

    pub(crate) fn read<T>(
        &self,
        now: Timestamp,
        work: impl FnOnce(&Tx<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.database.read(|sql| {
            work(&Tx { sql: RefCell::new(sql), evidence_kind: self.evidence_kind, now })
        })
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
            .write(|sql| {
                work(&Tx { sql: RefCell::new(sql), evidence_kind: self.evidence_kind, now })
            })
            .map(Durable)
    }
}

/// The views. Each groups the queries for one kind of data.
impl<'c> Tx<'c> {
    pub(crate) fn appraisals(&self) -> appraisals::Appraisals<'_, 'c> {
        appraisals::Appraisals { tx: self }
    }

    pub(crate) fn approvals(&self) -> approvals::Approvals<'_, 'c> {
        approvals::Approvals { tx: self }
    }

    pub(crate) fn backups(&self) -> backup::Backups<'_, 'c> {
        backup::Backups { tx: self }
    }

    pub(crate) fn clients(&self) -> clients::Clients<'_, 'c> {
        clients::Clients { tx: self }
    }

    pub(crate) fn commitments(&self) -> commitments::Commitments<'_, 'c> {
        commitments::Commitments { tx: self }
    }

    pub(crate) fn confirmations(&self) -> confirmations::Confirmations<'_, 'c> {
        confirmations::Confirmations { tx: self }
    }

    pub(crate) fn epochs(&self) -> epochs::Epochs<'_, 'c> {
        epochs::Epochs { tx: self }
    }

    pub(crate) fn identities(&self) -> identities::Identities<'_, 'c> {
        identities::Identities { tx: self }
    }

    pub(crate) fn keys(&self) -> keys::Keys<'_, 'c> {
        keys::Keys { tx: self }
    }

    pub(crate) fn data_labels(&self) -> labels::DataLabels<'_, 'c> {
        labels::DataLabels { tx: self }
    }

    pub(crate) fn log(&self) -> log::Log<'_, 'c> {
        log::Log { tx: self }
    }

    pub(crate) fn schema(&self) -> migrations::Schema<'_, 'c> {
        migrations::Schema { tx: self }
    }

    pub(crate) fn partners(&self) -> partners::Partners<'_, 'c> {
        partners::Partners { tx: self }
    }

    pub(crate) fn refusals(&self) -> refusals::Refusals<'_, 'c> {
        refusals::Refusals { tx: self }
    }

    pub(crate) fn releases(&self) -> releases::Releases<'_, 'c> {
        releases::Releases { tx: self }
    }

    pub(crate) fn sandboxes(&self) -> sandboxes::Sandboxes<'_, 'c> {
        sandboxes::Sandboxes { tx: self }
    }

    pub(crate) fn secrets(&self) -> secrets::Secrets<'_, 'c> {
        secrets::Secrets { tx: self }
    }

    pub(crate) fn workloads(&self) -> workloads::Workloads<'_, 'c> {
        workloads::Workloads { tx: self }
    }

    pub(crate) fn workspaces(&self) -> workspaces::Workspaces<'_, 'c> {
        workspaces::Workspaces { tx: self }
    }
}

/// Raw SQL, for the views only.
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
