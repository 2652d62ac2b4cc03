//! `hostd.toml`. Relative paths start at its folder.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use sealroom_formats::file;
use sealroom_identity::{Anchor, TrustBundle};
use serde::Deserialize;

const VERSION: u32 = 1;
const DEFAULT_MAX_VMS: u16 = 64;

pub(crate) struct Config {
    pub(crate) folder: PathBuf,
    pub(crate) listen: SocketAddr,
    pub(crate) max_vms: u16,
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
    max_vms: Option<u16>,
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
            max_vms,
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
            if path.components().count() > 1 {
                folder.join(path)
            } else {
                path
            }
        };
        let load_tenant = |WrittenTenant { trust, verifier }| {
            let anchor = TrustBundle::load(&folder.join(trust))?.anchor().clone();
            Ok(Arc::new(Tenant { anchor, verifier }))
        };
        Ok(Self {
            listen,
            max_vms: max_vms.unwrap_or(DEFAULT_MAX_VMS),
            emulated: Emulated {
                qemu: program(emulated.qemu),
                simulator: program(emulated.simulator),
                simulator_key: folder.join(emulated.simulator_key),
            },
            tenants: tenant
                .into_iter()
                .map(load_tenant)
                .collect::<anyhow::Result<_>>()?,
            folder,
        })
    }
}
