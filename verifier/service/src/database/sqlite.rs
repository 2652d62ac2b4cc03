//! The SQLite backend: one file, for a single verifier.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{OpenFlags, Statement, ToSql};

use super::{Connection, Dialect, Row, Value};
use crate::error::Error;

/// How long to wait for a command such as `backup` that runs beside the server.
const BUSY_DEADLINE: Duration = Duration::from_secs(10);

pub(super) fn open(path: &Path, may_create: bool) -> Result<rusqlite::Connection, Error> {
    let open = || {
        let mut flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        flags.set(OpenFlags::SQLITE_OPEN_CREATE, may_create);
        let connection = rusqlite::Connection::open_with_flags(path, flags)?;
        connection.busy_timeout(BUSY_DEADLINE)?;
        connection.set_prepared_statement_cache_capacity(64);
        // In WAL mode only FULL syncs at every commit. macOS also needs `fullfsync`.
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
             PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;",
        )?;
        Ok(connection)
    };
    open().map_err(|error: rusqlite::Error| {
        Error::Internal(format!("database {}: {error}", path.display()))
    })
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Internal(format!("database: {error}"))
    }
}

impl ToSql for Value {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(ToSqlOutput::Borrowed(match self {
            Self::Null => ValueRef::Null,
            Self::Integer(number) => ValueRef::Integer(*number),
            Self::Text(text) => ValueRef::Text(text.as_bytes()),
            Self::Blob { base64 } => ValueRef::Blob(&base64.0),
        }))
    }
}

/// Binds by name: SQLite reads `$2` as a named parameter, and numbers it by its first appearance.
fn bind(statement: &mut Statement<'_>, parameters: &[Value]) -> rusqlite::Result<()> {
    let expected = statement.parameter_count();
    if parameters.len() != expected {
        return Err(rusqlite::Error::InvalidParameterCount(parameters.len(), expected));
    }
    for (number, value) in (1..).zip(parameters) {
        statement.raw_bind_parameter(format!("${number}").as_str(), value)?;
    }
    Ok(())
}

impl Connection for rusqlite::Connection {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn begin(&mut self, writing: bool) -> Result<(), Error> {
        self.batch(if writing { "BEGIN IMMEDIATE" } else { "BEGIN" })
    }

    fn batch(&mut self, statements: &str) -> Result<(), Error> {
        Ok(self.execute_batch(statements)?)
    }

    fn run_ddl(&mut self, statements: &str) -> Result<(), Error> {
        self.batch(statements)
    }

    /// `secure_delete` zeroes a page, and the write-ahead log keeps that page as it was before.
    fn purge(&mut self) -> Result<(), Error> {
        let is_busy: bool =
            self.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
        if is_busy {
            return Err(Error::Unavailable(
                "the data is deleted, but a long read, such as a backup, keeps it in the write-ahead log until the next deletion".to_owned(),
            ));
        }
        Ok(())
    }

    fn execute(&mut self, statement: &str, parameters: &[Value]) -> Result<u64, Error> {
        let mut statement = self.prepare_cached(statement)?;
        bind(&mut statement, parameters)?;
        Ok(statement.raw_execute()? as u64)
    }

    fn each(
        &mut self,
        query: &str,
        parameters: &[Value],
        visit: &mut dyn FnMut(Row) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut statement = self.prepare_cached(query)?;
        let columns: Arc<[String]> =
            statement.column_names().into_iter().map(str::to_owned).collect();
        bind(&mut statement, parameters)?;
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            let value = |index| match row.get_ref(index)? {
                ValueRef::Null => Ok(Value::Null),
                ValueRef::Text(_) => row.get(index).map(Value::Text),
                ValueRef::Blob(bytes) => Ok(bytes.to_vec().into()),
                _ => row.get(index).map(Value::Integer),
            };
            let values = (0..columns.len()).map(value).collect::<Result<_, _>>()?;
            visit(Row { columns: Arc::clone(&columns), values })?;
        }
        Ok(())
    }
}
