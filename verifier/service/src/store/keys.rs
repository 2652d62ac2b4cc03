//! Sealed (encrypted) keys, by name.

use super::Tx;
use crate::database::params;
use crate::error::Error;
use crate::vault::Sealed;

pub(crate) struct Keys<'t, 'c> {
    pub(super) tx: &'t Tx<'c>,
}

impl Keys<'_, '_> {
    pub(crate) fn put(&self, name: &str, sealed: Sealed) -> Result<(), Error> {
        self.tx
            .execute(
                "INSERT INTO keys VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET sealed = $2",
                params![name, sealed.0],
            )
            .map(drop)
    }

    pub(crate) fn get(&self, name: &str) -> Result<Sealed, Error> {
        let found = self.tx.rows("SELECT sealed FROM keys WHERE name = $1", params![name], |row| {
            row.get("sealed")
        });
        found?
            .pop()
            .map(Sealed)
            .ok_or_else(|| Error::Internal(format!("the key {name} is missing")))
    }

    pub(crate) fn with_prefix(&self, prefix: &str) -> Result<Vec<(String, Sealed)>, Error> {
        self.tx.rows(
            "SELECT * FROM keys WHERE name LIKE $1",
            params![format!("{prefix}%")],
            |row| Ok((row.get("name")?, Sealed(row.get("sealed")?))),
        )
    }

    pub(crate) fn delete(&self, name: &str) -> Result<(), Error> {
        self.tx.execute("DELETE FROM keys WHERE name = $1", params![name]).map(drop)
    }
}
