//! SQLite and PostgreSQL behind one small interface. Statements are written once, with `$1` for a
//! parameter, and columns hold only integers, text and bytes.

mod pool;
mod postgres;
mod sqlite;
mod value;

pub(crate) use self::pool::Database;
pub(crate) use self::value::{FromValue, Row, Value, params};
use crate::config::DatabaseSettings;
use crate::error::Error;

pub(crate) trait Connection: Send {
    /// A writing transaction excludes every other, on other replicas too. A reading one sees one moment.
    fn begin(&mut self, writing: bool) -> Result<(), Error>;

    /// Runs statements that have no parameters.
    fn batch(&mut self, statements: &str) -> Result<(), Error>;

    /// Runs the statements of a migration, which are in SQLite's dialect.
    fn define(&mut self, statements: &str) -> Result<(), Error>;

    /// Drops the earlier content of rows from the files.
    fn purge(&mut self) -> Result<(), Error>;

    /// Returns how many rows it changed.
    fn execute(&mut self, statement: &str, parameters: &[Value]) -> Result<u64, Error>;

    /// Holds one row at a time.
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
