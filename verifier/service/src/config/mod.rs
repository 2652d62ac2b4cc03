//! `verifier.toml`. `default.toml` explains each key.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use sealroom_util::{file, text};
use serde::Deserialize;
use zeroize::Zeroizing;

pub(crate) const DEFAULT: &str = include_str!("default.toml");
const VERSION: u32 = 1;

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Config {
    version: u32,
    #[serde(default)]
    pub(crate) listen: Listen,
    #[serde(default)]
    pub(crate) web: Web,
    #[serde(default)]
    pub(crate) database: DatabaseSettings,
    #[serde(default)]
    pub(crate) master_key: MasterKeySettings,
    #[serde(default)]
    pub(crate) key_service: KeyService,
    #[serde(default)]
    pub(crate) limits: Limits,
    #[serde(default)]
    pub(crate) traces: Traces,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Listen {
    pub(crate) clients: SocketAddr,
    pub(crate) guests: SocketAddr,
    pub(crate) web: SocketAddr,
    pub(crate) metrics: Option<SocketAddr>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Web {
    pub(crate) host: Option<String>,
    pub(crate) tls: Option<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub(crate) enum DatabaseSettings {
    Sqlite { path: PathBuf },
    Postgres(PostgresSettings),
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PostgresSettings {
    pub(crate) connection: String,
    pub(crate) password_file: Option<PathBuf>,
    pub(crate) ca: Option<PathBuf>,
}

/// The connection may hold a password.
impl std::fmt::Debug for PostgresSettings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PostgresSettings").finish_non_exhaustive()
    }
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub(crate) enum MasterKeySettings {
    File { path: PathBuf },
    Pkcs11(Pkcs11Settings),
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Pkcs11Settings {
    pub(crate) module: PathBuf,
    pub(crate) token: String,
    pub(crate) key: String,
    pub(crate) pin_file: PathBuf,
}

/// AMD's Key Distribution Service, which serves chip certificates and CRLs.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct KeyService {
    pub(crate) offline: bool,
    pub(crate) url: Option<String>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Limits {
    pub(crate) connections_per_second: NonZeroU32,
    pub(crate) calls_per_second: NonZeroU32,
    pub(crate) recorded_refusals_per_minute: NonZeroU32,
    pub(crate) guest_connections: NonZeroU32,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Traces {
    pub(crate) otlp: Option<String>,
}

impl Default for Listen {
    fn default() -> Self {
        let [clients, guests, web] =
            [7443, 7445, 7447].map(|port| (Ipv4Addr::LOCALHOST, port).into());
        Self { clients, guests, web, metrics: None }
    }
}

impl Default for DatabaseSettings {
    fn default() -> Self {
        Self::Sqlite { path: "verifier.db".into() }
    }
}

impl Default for MasterKeySettings {
    fn default() -> Self {
        Self::File { path: "master.key".into() }
    }
}

impl Default for Limits {
    fn default() -> Self {
        let [
            connections_per_second,
            calls_per_second,
            recorded_refusals_per_minute,
            guest_connections,
        ] = [1000, 100, 60, 8192].map(|limit| NonZeroU32::new(limit).unwrap_or(NonZeroU32::MIN));
        Self {
            connections_per_second,
            calls_per_second,
            recorded_refusals_per_minute,
            guest_connections,
        }
    }
}

impl Config {
    /// Relative paths in it start at `folder`.
    pub(crate) fn load(path: &Path, folder: &Path) -> anyhow::Result<Self> {
        let mut config: Self = file::read_toml(path)?;
        ensure!(
            config.version == VERSION,
            "{}: expected version {VERSION}, found {}",
            path.display(),
            config.version
        );
        let mut paths: Vec<&mut PathBuf> = config.web.tls.iter_mut().collect();
        match &mut config.database {
            DatabaseSettings::Sqlite { path } => paths.push(path),
            DatabaseSettings::Postgres(settings) => {
                paths.extend(settings.password_file.iter_mut().chain(&mut settings.ca))
            }
        }
        match &mut config.master_key {
            MasterKeySettings::File { path } => paths.push(path),
            MasterKeySettings::Pkcs11(settings) => {
                paths.extend([&mut settings.module, &mut settings.pin_file])
            }
        }
        paths.into_iter().for_each(|path| *path = folder.join(&path));
        Ok(config)
    }
}

/// The first line of a file.
pub(crate) fn read_password(path: &Path) -> anyhow::Result<Zeroizing<String>> {
    let text = text::decode(&Zeroizing::new(file::read(path, 4096)?));
    let text = Zeroizing::new(text.map_err(|error| file::FileError::new(path, error))?);
    Ok(Zeroizing::new(text.lines().next().unwrap_or_default().to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: &str) -> anyhow::Result<Config> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, text)?;
        Config::load(file.path(), Path::new("/state"))
    }

    #[test]
    fn the_written_file_shows_the_defaults_however_it_is_saved() {
        let defaults = load("version = 1").unwrap();
        assert_eq!(
            defaults.database,
            DatabaseSettings::Sqlite { path: "/state/verifier.db".into() }
        );
        assert_eq!(load(DEFAULT).unwrap(), defaults);
        assert_eq!(load(&format!("\u{feff}{}", DEFAULT.replace('\n', "\r\n"))).unwrap(), defaults);
    }

    #[test]
    fn an_error_names_its_cause() {
        for (text, cause) in [
            ("version = 2", "expected version 1, found 2"),
            ("version = 1\n[limits]\ncalls_per_second = 0", "nonzero"),
            ("version = 1\n[listen]\nclient = ''", "unknown field `client`"),
            ("version = 1\n[database.mysql]", "unknown variant `mysql`"),
            ("version = 1\n[master_key.pkcs11]\nmodule = 'm'", "missing field `token`"),
        ] {
            let error = load(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
