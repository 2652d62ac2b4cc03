//! Schema migrations. A published migration never changes: add a new one, in both dialects.

use super::Tx;
use crate::database::{Dialect, params};
use crate::error::Error;

/// The same change of the schema in each dialect. The two databases name their column types differently.
#[derive(Clone, Copy)]
pub(super) struct Migration {
    sqlite: &'static str,
    postgres: &'static str,
}

pub(super) const MIGRATIONS: &[Migration] = &[
    Migration {
        sqlite: include_str!("migrations/sqlite/1.sql"),
        postgres: include_str!("migrations/postgres/1.sql"),
    },
    Migration {
        sqlite: include_str!("migrations/sqlite/2.sql"),
        postgres: include_str!("migrations/postgres/2.sql"),
    },
];

/// Creates the table that lists the applied migrations.
const BOOTSTRAP: Migration = Migration {
    sqlite: "CREATE TABLE IF NOT EXISTS migrations (version INTEGER PRIMARY KEY, applied_at INTEGER NOT NULL)",
    postgres: "CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY, applied_at BIGINT NOT NULL)",
};

/// The tables that `migrations` make, each after those that it refers to.
pub(super) fn tables(migrations: &[Migration]) -> impl Iterator<Item = &'static str> {
    migrations
        .iter()
        .flat_map(|migration| migration.sqlite.lines())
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

    pub(super) fn migrate(&self, migrations: &[Migration]) -> Result<(), Error> {
        let found = self.version()?;
        let latest = migrations.len();
        let pending = migrations.get(found..).ok_or_else(|| {
            Error::Internal(format!("expected a database of schema version {latest} or below, found {found}; a later version of Sealroom wrote it"))
        })?;
        for (version, migration) in (found + 1..).zip(pending) {
            self.apply(migration)?;
            self.tx.execute(
                "INSERT INTO migrations VALUES ($1, $2)",
                params![version, self.tx.now.unix()],
            )?;
        }
        Ok(())
    }

    fn apply(&self, migration: &Migration) -> Result<(), Error> {
        let mut sql = self.tx.sql.borrow_mut();
        let statements = match sql.dialect() {
            Dialect::Sqlite => migration.sqlite,
            Dialect::Postgres => migration.postgres,
        };
        sql.run_ddl(statements)
    }

    fn version(&self) -> Result<usize, Error> {
        self.apply(&BOOTSTRAP)?;
        self.tx.value("SELECT coalesce(max(version), 0) FROM migrations", &[])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::tests::scene::{Scene, refused};

    #[test]
    fn the_dialects_differ_only_in_their_column_types() {
        let words = |sql: &'static str| -> Vec<_> {
            let code = sql.lines().filter(|line| !line.trim_start().starts_with("--"));
            code.flat_map(|line| line.split([' ', ',', ';']))
                .filter(|word| !["", "STRICT", "COLLATE", "\"C\""].contains(word))
                .map(|word| match word {
                    "BIGINT" => "INTEGER",
                    "BYTEA" => "BLOB",
                    other => other,
                })
                .collect()
        };
        for Migration { sqlite, postgres } in MIGRATIONS.iter().chain([&BOOTSTRAP]) {
            assert_eq!(words(sqlite), words(postgres));
            assert_eq!(
                postgres.matches(" TEXT").count(),
                postgres.matches(" TEXT COLLATE \"C\"").count()
            );
        }
    }

    #[test]
    fn a_migration_runs_once_and_whole_or_not_at_all() {
        let scene = Scene::new();
        let migrate = |added: &[&'static str]| {
            let added = added.iter().map(|&sql| Migration { sqlite: sql, postgres: sql });
            let all: Vec<_> = MIGRATIONS.iter().copied().chain(added).collect();
            scene.verifier.store.write(scene.now, |tx| tx.schema().migrate(&all))
        };
        let valid = "ALTER TABLE workloads ADD COLUMN note TEXT NOT NULL DEFAULT 'kept'";
        refused(migrate(&[valid, "nonsense"]), Error::Internal, "syntax");
        for _ in 0..2 {
            migrate(&[valid]).unwrap();
        }
        assert_eq!(scene.column::<String>("SELECT note FROM workloads"), ["kept"]);
        refused(migrate(&[]), Error::Internal, "a later version of Sealroom wrote it");
    }
}
