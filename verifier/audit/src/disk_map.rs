//! A map in a temporary file, so that checking a log takes the same memory whatever its length.

use std::io;

use rusqlite::{Connection, OptionalExtension};
use sealroom_util::Sha256Digest;

/// The page cache, of 128 KiB, is all that stays in memory. The data need not survive a crash.
const SETUP: &str = "
    PRAGMA cache_size = -128; PRAGMA journal_mode = OFF;
    CREATE TABLE map (key BLOB PRIMARY KEY, value BLOB NOT NULL)";

pub(crate) struct DiskMap(Connection);

impl DiskMap {
    pub(crate) fn new() -> io::Result<Self> {
        // For an empty path SQLite makes a private temporary file, which it deletes on closing.
        let connection = Connection::open("").map_err(io_error)?;
        connection.execute_batch(SETUP).map_err(io_error)?;
        Ok(Self(connection))
    }

    pub(crate) fn get(&self, key: &Sha256Digest) -> io::Result<Option<Vec<u8>>> {
        self.0
            .prepare_cached("SELECT value FROM map WHERE key = ?1")
            .and_then(|mut select| select.query_row([key.as_bytes()], |row| row.get(0)))
            .optional()
            .map_err(io_error)
    }

    /// Replaces any earlier value. Returns whether the key is new.
    pub(crate) fn put(&mut self, key: &Sha256Digest, value: &[u8]) -> io::Result<bool> {
        let execute = |sql| {
            self.0
                .prepare_cached(sql)
                .and_then(|mut statement| statement.execute((key.as_bytes(), value)))
                .map_err(io_error)
        };
        let is_new = execute("UPDATE map SET value = ?2 WHERE key = ?1")? == 0;
        if is_new {
            execute("INSERT INTO map VALUES (?1, ?2)")?;
        }
        Ok(is_new)
    }
}

fn io_error(error: rusqlite::Error) -> io::Error {
    io::Error::other(format!("temporary file: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_survive_replacement_and_eviction_from_the_cache() {
        const COUNT: u64 = 4096;
        let mut map = DiskMap::new().unwrap();
        let key = |number: u64| Sha256Digest::of(&number.to_le_bytes());
        let value = |number: u64| format!("{number:512}").into_bytes();
        for number in 0..COUNT {
            assert!(map.put(&key(number), &value(number)).unwrap());
        }
        assert!(!map.put(&key(0), b"").unwrap());
        assert_eq!(map.get(&key(0)).unwrap(), Some(Vec::new()));
        for number in 1..COUNT {
            assert_eq!(map.get(&key(number)).unwrap(), Some(value(number)));
        }
        assert_eq!(map.get(&key(COUNT)).unwrap(), None);
    }

    #[test]
    fn sqlite_was_not_built_to_keep_temporary_databases_in_memory() {
        let query = "SELECT sqlite_compileoption_used('TEMP_STORE=1')";
        assert!(
            DiskMap::new().unwrap().0.query_row(query, [], |row| row.get::<_, bool>(0)).unwrap()
        );
    }
}
