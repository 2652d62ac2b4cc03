//! `hostd.toml`. Relative paths start at its folder.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use sealroom_formats::file;
use sealroom_identity::{Anchor, TrustBundle};
use serde::Deserialize;

const VERSION: u32 = 1;
const DEFAULT_MAX_VMS: u16 = 64;
const DEFAULT_IMAGE_GRACE_SECONDS: u32 = 600;

pub(crate) struct Config {
    pub(crate) folder: PathBuf,
    pub(crate) listen: SocketAddr,
    pub(crate) listen_peers: Option<SocketAddr>,
    pub(crate) max_vms: u16,
    pub(crate) image_grace: Duration,
    pub(crate) emulated: Emulated,
    pub(crate) tenants: Vec<Arc<Tenant>>,
}

/// A trust domain whose clients may use this host.
#[derive(Debug)]
pub(crate) struct Tenant {
    pub(crate) anchor: Anchor,
    /// The only address that its guests can reach.
    pub(crate) verifier: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Emulated {
    pub(crate) qemu: PathBuf,
    pub(crate) simulator: PathBuf,
    pub(crate) simulator_key: PathBuf,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    version: u32,
    listen: SocketAddr,
    listen_peers: Option<SocketAddr>,
    max_vms: Option<u16>,
    image_grace_seconds: Option<u32>,
    emulated: Emulated,
    tenant: Vec<WrittenTenant>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenTenant {
    trust: PathBuf,
    verifier: String,
}

impl Config {
    pub(crate) fn load(path: &Path) -> anyhow::Result<Self> {
        let Written {
            version,
            listen,
            listen_peers,
            max_vms,
            image_grace_seconds,
            emulated,
            tenant,
        } = file::read_toml(path)?;
        ensure!(
            version == VERSION,
            "{}: expected version {VERSION}, found {version}",
            path.display()
        );
        let folder = std::path::absolute(path)?
            .parent()
            .context("the configuration has no folder")?
            .to_owned();
        // A bare name is looked up in PATH, as a shell would.
        let program = |path: PathBuf| {
            if path.components().count() > 1 { folder.join(path) } else { path }
        };
        let load_tenant = |WrittenTenant { trust, verifier }| {
            let anchor = TrustBundle::load(&folder.join(trust))?.anchor().clone();
            Ok(Arc::new(Tenant { anchor, verifier }))
        };
        Ok(Self {
            listen,
            listen_peers,
            max_vms: max_vms.unwrap_or(DEFAULT_MAX_VMS),
            image_grace: Duration::from_secs(
                image_grace_seconds.unwrap_or(DEFAULT_IMAGE_GRACE_SECONDS).into(),
            ),
            emulated: Emulated {
                qemu: program(emulated.qemu),
                simulator: program(emulated.simulator),
                simulator_key: folder.join(emulated.simulator_key),
            },
            tenants: tenant.into_iter().map(load_tenant).collect::<anyhow::Result<_>>()?,
            folder,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use sealroom_formats::Timestamp;
    use sealroom_identity::Credentials;

    use super::*;

    const SOUND: &str = "version = 1
listen = '127.0.0.1:0'
[emulated]
qemu = 'qemu'
simulator = 'bin/simulator'
simulator_key = 'chip.key'
[[tenant]]
trust = 'trust.pem'
verifier = '127.0.0.1:1'
";

    fn load(text: &str) -> anyhow::Result<Config> {
        let folder = tempfile::tempdir()?;
        let anchor = Credentials::new_anchor(
            "example.org".parse()?,
            false,
            Timestamp::now(),
            Duration::ZERO,
        )?;
        let bundle = TrustBundle::from_certificates(anchor.chain().clone()).unwrap();
        std::fs::write(folder.path().join("trust.pem"), bundle.to_pem())?;
        std::fs::write(folder.path().join("hostd.toml"), text)?;
        Config::load(&folder.path().join("hostd.toml"))
    }

    #[test]
    fn paths_start_at_the_files_folder_but_bare_programs_do_not() {
        for text in [SOUND.to_owned(), format!("\u{feff}{}", SOUND.replace('\n', "\r\n"))] {
            let config = load(&text).unwrap();
            assert_eq!(config.emulated.qemu, Path::new("qemu"));
            assert_eq!(config.emulated.simulator, config.folder.join("bin/simulator"));
            assert_eq!(config.emulated.simulator_key, config.folder.join("chip.key"));
            assert_eq!(config.tenants[0].anchor.domain.as_str(), "example.org");
            assert_eq!(config.max_vms, DEFAULT_MAX_VMS);
        }
    }

    #[test]
    fn an_error_names_the_file_and_the_cause() {
        for (sound, faulty, file, cause) in [
            ("version = 1", "version = 2", "hostd.toml", "expected version 1, found 2"),
            ("version = 1", "", "hostd.toml", "missing field `version`"),
            ("listen", "extra = 0\nlisten", "hostd.toml", "unknown field `extra`"),
            ("qemu =", "extra = 0\nqemu =", "hostd.toml", "unknown field `extra`"),
            ("trust =", "extra = 0\ntrust =", "hostd.toml", "unknown field `extra`"),
            ("listen", "max_vms = 65536\nlisten", "hostd.toml", "65536"),
            ("127.0.0.1:0", "nowhere", "hostd.toml", "socket address"),
            ("trust.pem", "absent.pem", "absent.pem", "No such file"),
            ("trust.pem", "hostd.toml", "hostd.toml", "one anchor certificate"),
        ] {
            let error = format!("{:#}", load(&SOUND.replace(sound, faulty)).map(drop).unwrap_err());
            assert!(error.contains(file) && error.contains(cause), "{cause}: {error}");
        }
    }
}
