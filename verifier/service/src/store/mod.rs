//! The SQLite database. Every change and its audit record commit together.

mod audit;
mod identities;
mod identity_rules;
mod refusals;
mod sandboxes;
mod secrets;
mod series;
mod workloads;

use std::ops::Deref;
use std::path::Path;
use std::str::FromStr;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, ensure};
use rusqlite::{Connection, OpenFlags, Row, Transaction, TransactionBehavior};
use sealroom_formats::Timestamp;

pub(crate) use self::identities::{Identity, InForce};
pub(crate) use self::identity_rules::{IdentityChange, IdentityRules, MAX_IDENTITY_LIFETIME};
pub(crate) use self::sandboxes::Sandbox;
pub(crate) use self::secrets::Release;
pub(crate) use self::series::{Change, Series};
pub(crate) use self::workloads::{Definition, Workload};
use crate::error::Error;

const SCHEMA_VERSION: u32 = 1;

pub(crate) struct Store {
    connection: Mutex<Connection>,
    simulated: bool,
}

/// The result of a transaction that is on disk. Only [`Store::write`] makes one.
pub(crate) struct Durable<T>(T);

impl<T> Durable<T> {
    pub(crate) fn into_inner(self) -> T {
        self.0
    }
}

impl<T> Deref for Durable<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// One transaction, at one time.
pub(crate) struct Tx<'a> {
    sql: Transaction<'a>,
    simulated: bool,
    pub(crate) now: Timestamp,
}

impl Store {
    pub(crate) fn create(path: &Path) -> anyhow::Result<()> {
        Ok(Connection::open(path)?.execute_batch(include_str!("schema.sql"))?)
    }

    /// A missing database is an error: starting afresh would forget every claim and revocation.
    pub(crate) fn open(path: &Path, simulated: bool) -> anyhow::Result<Self> {
        let open = || {
            let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
            let version: u32 =
                connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
            ensure!(
                version == SCHEMA_VERSION,
                "expected schema version {SCHEMA_VERSION}, found {version}"
            );
            // In WAL mode only FULL syncs at every commit. macOS also needs `fullfsync`.
            connection.execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
                 PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;",
            )?;
            Ok(Self { connection: Mutex::new(connection), simulated })
        };
        open().with_context(|| path.display().to_string())
    }

    pub(crate) fn read<T>(
        &self,
        now: Timestamp,
        work: impl FnOnce(&Tx<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.transact(TransactionBehavior::Deferred, now, work)
    }

    pub(crate) fn write<T>(
        &self,
        now: Timestamp,
        work: impl FnOnce(&Tx<'_>) -> Result<T, Error>,
    ) -> Result<Durable<T>, Error> {
        self.transact(TransactionBehavior::Immediate, now, work).map(Durable)
    }

    fn transact<T>(
        &self,
        behavior: TransactionBehavior,
        now: Timestamp,
        work: impl FnOnce(&Tx<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        // A panic rolls its transaction back, so the connection stays sound.
        let mut connection = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        let tx = Tx {
            sql: connection.transaction_with_behavior(behavior)?,
            simulated: self.simulated,
            now,
        };
        let result = work(&tx)?;
        tx.sql.commit()?;
        Ok(result)
    }
}

impl Tx<'_> {
    fn rows<T>(
        &self,
        query: &str,
        parameters: impl rusqlite::Params,
        convert: impl FnMut(&Row<'_>) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        self.sql.prepare_cached(query)?.query_and_then(parameters, convert)?.collect()
    }

    fn execute(&self, statement: &str, parameters: impl rusqlite::Params) -> Result<usize, Error> {
        Ok(self.sql.prepare_cached(statement)?.execute(parameters)?)
    }
}

fn parsed<T: FromStr<Err: std::fmt::Display>>(row: &Row<'_>, column: &str) -> Result<T, Error> {
    optional(row, column)?.ok_or_else(|| Error::Internal(format!("column {column} is null")))
}

fn optional<T: FromStr<Err: std::fmt::Display>>(
    row: &Row<'_>,
    column: &str,
) -> Result<Option<T>, Error> {
    row.get::<_, Option<String>>(column)?
        .map(|text| text.parse().map_err(Error::internal))
        .transpose()
}

fn json<T: serde::de::DeserializeOwned>(row: &Row<'_>, column: &str) -> Result<T, Error> {
    Ok(serde_json::from_str(&row.get::<_, String>(column)?)?)
}
