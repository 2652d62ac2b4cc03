//! The PostgreSQL backend, which several replicas can share.

use std::collections::HashMap;
use std::error::Error as StdError;
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::Context;
use bytes::BytesMut;
use futures_util::TryStreamExt;
use rustls::{ClientConfig, RootCertStore};
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Config, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Connection, Dialect, Row, Value};
use crate::config::{PostgresSettings, read_password};
use crate::error::Error;

/// The timeout for each reply. A connection that exceeds it is dropped.
const DEADLINE: Duration = Duration::from_secs(20);
/// A commit must wait for the disk. A replica that freezes must not keep the lock for long.
const SESSION: &str = "
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    SET lock_timeout = '15s'; SET client_min_messages = 'error'";
/// Each statement after the lock sees what the previous holder committed.
const BEGIN_WRITING: &str = "
    BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '10s';
    SELECT pg_advisory_xact_lock(hashtext('sealroom ' || current_schema()))";

/// Drives the sockets, so that any thread can wait for an answer.
static DRIVER: LazyLock<std::io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build());

pub(super) struct Postgres {
    client: Client,
    prepared: HashMap<String, Statement>,
}

fn wait<T>(answer: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T, Error> {
    let _driver = DRIVER.as_ref().map_err(Error::internal)?.enter();
    match futures_executor::block_on(tokio::time::timeout(DEADLINE, answer)) {
        Ok(answer) => Ok(answer.context("database")?),
        Err(_) => {
            Err(Error::Internal(format!("database: no answer within {} s", DEADLINE.as_secs())))
        }
    }
}

fn configuration(settings: &PostgresSettings) -> anyhow::Result<Config> {
    // The parser's own message could quote a password.
    let config = settings.connection.parse().ok();
    let mut config: Config = config.context(
        "database: expected a connection like \"host=db user=sealroom dbname=sealroom\"",
    )?;
    if let Some(path) = &settings.password_file {
        config.password(read_password(path)?.as_bytes());
    }
    let is_local = |host: &Host| match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        }
        Host::Unix(_) => true,
    };
    // "prefer", the default, would let the network choose plain text.
    if config.get_ssl_mode() == SslMode::Prefer {
        let stays_here = config.get_hosts().iter().all(is_local)
            && config.get_hostaddrs().iter().all(IpAddr::is_loopback);
        config.ssl_mode(if stays_here && settings.ca.is_none() {
            SslMode::Disable
        } else {
            SslMode::Require
        });
    }
    config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    Ok(config)
}

pub(super) fn connect(settings: &PostgresSettings) -> Result<Postgres, Error> {
    let config = configuration(settings)?;
    let mut roots = RootCertStore::empty();
    let trusted = match &settings.ca {
        Some(path) => sealroom_https::read_roots(path).map_err(Error::internal)?,
        None if config.get_ssl_mode() == SslMode::Disable => Vec::new(),
        None => sealroom_https::system_roots(),
    };
    roots.add_parsable_certificates(trusted.into_iter().map(Into::into));
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let tls = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let tls = tls.map_err(Error::internal)?.with_root_certificates(roots).with_no_client_auth();
    let client = wait(async {
        let (client, connection) = config.connect(MakeRustlsConnect::new(tls)).await?;
        // If the connection task fails, the client's next call reports it.
        tokio::spawn(connection);
        client.batch_execute(SESSION).await.map(|()| client)
    })?;
    Ok(Postgres { client, prepared: HashMap::new() })
}

impl ToSql for Value {
    fn to_sql(
        &self,
        kind: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn StdError + Sync + Send>> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(number) => number.to_sql_checked(kind, out),
            Self::Text(text) => text.to_sql_checked(kind, out),
            Self::Blob { base64 } => base64.0.to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl Postgres {
    fn prepare(&mut self, text: &str) -> Result<Statement, Error> {
        if let Some(statement) = self.prepared.get(text) {
            return Ok(statement.clone());
        }
        let statement = wait(self.client.prepare(text))?;
        self.prepared.insert(text.to_owned(), statement.clone());
        Ok(statement)
    }
}

impl Connection for Postgres {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    fn begin(&mut self, writing: bool) -> Result<(), Error> {
        self.batch(if writing {
            BEGIN_WRITING
        } else {
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        })
    }

    fn batch(&mut self, statements: &str) -> Result<(), Error> {
        wait(self.client.batch_execute(statements))
    }

    fn run_ddl(&mut self, statements: &str) -> Result<(), Error> {
        self.prepared.clear();
        self.batch(statements)
    }

    /// This does not reach the server's write-ahead log, whose retention its operator configures.
    fn purge(&mut self) -> Result<(), Error> {
        self.batch("VACUUM secrets, workspaces")
    }

    fn execute(&mut self, statement: &str, parameters: &[Value]) -> Result<u64, Error> {
        let statement = self.prepare(statement)?;
        wait(self.client.execute_raw(&statement, parameters))
    }

    fn each(
        &mut self,
        query: &str,
        parameters: &[Value],
        visit: &mut dyn FnMut(Row) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let statement = self.prepare(query)?;
        let columns: Arc<[String]> =
            statement.columns().iter().map(|column| column.name().to_owned()).collect();
        let mut rows = std::pin::pin!(wait(self.client.query_raw(&statement, parameters))?);
        while let Some(row) = wait(rows.try_next())? {
            let value = |index: usize| match *row.columns()[index].type_() {
                Type::TEXT => row.try_get::<_, Option<String>>(index).map(Value::from),
                Type::BYTEA => row.try_get::<_, Option<Vec<u8>>>(index).map(Value::from),
                _ => row.try_get::<_, Option<i64>>(index).map(Value::from),
            };
            let values =
                (0..columns.len()).map(value).collect::<Result<_, _>>().context("database")?;
            visit(Row { columns: Arc::clone(&columns), values })?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_server_on_this_machine_is_spoken_to_in_plain_text_unasked() {
        for (connection, mode) in [
            ("host=127.0.0.1", SslMode::Disable),
            ("host=/run/postgresql", SslMode::Disable),
            ("host=db.example", SslMode::Require),
            ("host=localhost,db.example sslmode=prefer", SslMode::Require),
            ("host=localhost hostaddr=192.0.2.1", SslMode::Require),
            ("postgresql://db.example/x?sslmode=disable", SslMode::Disable),
        ] {
            let settings = PostgresSettings {
                connection: connection.to_owned(),
                password_file: None,
                ca: None,
            };
            assert_eq!(configuration(&settings).unwrap().get_ssl_mode(), mode, "{connection}");
        }
    }
}
