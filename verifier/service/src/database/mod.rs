//! SQLite and PostgreSQL behind one small interface. Queries are written once, in SQL that both
//! accept, with `$1` for a parameter. Columns hold only integers, text and bytes. Only the schema
//! definitions differ: see [`Dialect`].

mod pool;
mod postgres;
mod sqlite;
mod value;

pub(crate) use self::pool::Database;
pub(crate) use self::value::{FromValue, Row, Value, params};
use crate::config::DatabaseSettings;
use crate::error::Error;

/// The SQL dialect of a connection.
#[derive(Clone, Copy)]
pub(crate) enum Dialect {
    Sqlite,
    Postgres,
}

pub(crate) trait Connection: Send {
    fn dialect(&self) -> Dialect;

    /// A write transaction excludes all other writers, on other replicas too. A read transaction
    /// sees one snapshot.
    fn begin(&mut self, writing: bool) -> Result<(), Error>;

    /// Runs statements that have no parameters.
    fn batch(&mut self, statements: &str) -> Result<(), Error>;

    /// Runs statements that change the schema. They must be in this connection's dialect.
    fn run_ddl(&mut self, statements: &str) -> Result<(), Error>;

    /// Removes deleted and overwritten rows from the database's files.
    fn purge(&mut self) -> Result<(), Error>;

    /// Returns how many rows it changed.
    fn execute(&mut self, statement: &str, parameters: &[Value]) -> Result<u64, Error>;

    /// Calls `visit` for each row, with only one row in memory at a time.
    fn each(
        &mut self,
        query: &str,
        parameters: &[Value],
        visit: &mut dyn FnMut(Row) -> Result<(), Error>,
    ) -> Result<(), Error>;
}

/// With `may_create`, a missing SQLite file is made.
pub(crate) fn connect(
    settings: &DatabaseSettings,
    may_create: bool,
) -> Result<Box<dyn Connection>, Error> {
    Ok(match settings {
        DatabaseSettings::Sqlite { path } => Box::new(sqlite::open(path, may_create)?),
        DatabaseSettings::Postgres(settings) => Box::new(postgres::connect(settings)?),
    })
}
