//! Schema migrations. A published migration never changes: add a new one, in both dialects.

use super::Tx;
use crate::database::params;
use crate::error::Error;

pub(super) const MIGRATIONS: &[&str] =
    &[include_str!("migrations/1.sql"), include_str!("migrations/2.sql")];

/// The tables that `migrations` make, each after those that it refers to.
pub(super) fn tables<'a>(migrations: &[&'a str]) -> impl Iterator<Item = &'a str> {
    migrations
        .iter()
        .flat_map(|text| text.lines())
        .filter_map(|line| line.strip_prefix("CREATE TABLE ")?.split(' ').next())
}

pub(crate) struct Schema<'t, 'c> {
    pub(super) tx: &'t Tx<'c>,
}

impl Schema<'_, '_> {
    /// Makes the schema, for `init`.
    pub(crate) fn create(&self) -> Result<(), Error> {
        self.require_empty().and_then(|()| self.migrate(MIGRATIONS))
    }

    /// An empty database is an error: starting afresh would forget every claim and revocation.
    pub(crate) fn upgrade(&self) -> Result<(), Error> {
        if self.version()? == 0 {
            return Err(Error::internal(
                "the database holds no trust domain; run `init` or `restore`",
            ));
        }
        self.migrate(MIGRATIONS)
    }

    pub(super) fn require_empty(&self) -> Result<(), Error> {
        if self.version()? > 0 {
            return Err(Error::internal(
                "the database already holds a trust domain; move it aside, or name an empty one",
            ));
        }
        Ok(())
    }

    pub(super) fn migrate(&self, migrations: &[&str]) -> Result<(), Error> {
        let found = self.version()?;
        let latest = migrations.len();
        let pending = migrations.get(found..).ok_or_else(|| {
            Error::Internal(format!("expected a database of schema version {latest} or below, found {found}; a later version of Sealroom wrote it"))
        })?;
        for (version, statements) in (found + 1..).zip(pending) {
            self.tx.sql.borrow_mut().define(statements)?;
            self.tx.execute(
                "INSERT INTO migrations VALUES ($1, $2)",
                params![version, self.tx.now.unix()],
            )?;
        }
        Ok(())
    }

    fn version(&self) -> Result<usize, Error> {
        let table = "CREATE TABLE IF NOT EXISTS migrations (version INTEGER PRIMARY KEY, applied_at INTEGER NOT NULL)";
        self.tx.sql.borrow_mut().define(table)?;
        self.tx.value("SELECT coalesce(max(version), 0) FROM migrations", &[])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::tests::scene::{Scene, refused};

    #[test]
    fn a_migration_runs_once_and_whole_or_not_at_all() {
        let scene = Scene::new();
        let migrate = |added: &[&str]| {
            scene
                .verifier
                .store
                .write(scene.now, |tx| tx.schema().migrate(&[MIGRATIONS, added].concat()))
        };
        let sound = "ALTER TABLE workloads ADD COLUMN note TEXT NOT NULL DEFAULT 'kept'";
        refused(migrate(&[sound, "nonsense"]), Error::Internal, "syntax");
        for _ in 0..2 {
            migrate(&[sound]).unwrap();
        }
        assert_eq!(scene.column::<String>("SELECT note FROM workloads"), ["kept"]);
        refused(migrate(&[]), Error::Internal, "a later version of Sealroom wrote it");
    }
}
