//! Sealed keys, by name.

use super::Tx;
use crate::database::params;
use crate::error::Error;
use crate::vault::Sealed;

impl Tx<'_> {
    pub(crate) fn put_key(&self, name: &str, sealed: Sealed) -> Result<(), Error> {
        self.execute(
            "INSERT INTO keys VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET sealed = $2",
            params![name, sealed.0],
        )
        .map(drop)
    }

    pub(crate) fn key(&self, name: &str) -> Result<Sealed, Error> {
        let found = self.rows("SELECT sealed FROM keys WHERE name = $1", params![name], |row| {
            row.get("sealed")
        });
        found?
            .pop()
            .map(Sealed)
            .ok_or_else(|| Error::Internal(format!("the key {name} is missing")))
    }

    pub(crate) fn keys_under(&self, prefix: &str) -> Result<Vec<(String, Sealed)>, Error> {
        self.rows("SELECT * FROM keys WHERE name LIKE $1", params![format!("{prefix}%")], |row| {
            Ok((row.get("name")?, Sealed(row.get("sealed")?)))
        })
    }

    pub(crate) fn delete_key(&self, name: &str) -> Result<(), Error> {
        self.execute("DELETE FROM keys WHERE name = $1", params![name]).map(drop)
    }
}
