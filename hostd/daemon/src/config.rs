//! `hostd.toml`. Relative paths are resolved against the file's folder.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use sealroom_identity::{Anchor, TrustBundle, TrustDomain};
use sealroom_util::file;
use serde::Deserialize;

use crate::backend::Settings;
use crate::capacity::Amounts;

const VERSION: u32 = 1;
const DEFAULT_MAX_VMS: u16 = 64;
const DEFAULT_MAX_STORED_MIB: u64 = 100 << 10;
const DEFAULT_IMAGE_GRACE_SECONDS: u32 = 600;

pub(crate) struct Config {
    pub(crate) folder: PathBuf,
    pub(crate) listen: SocketAddr,
    pub(crate) listen_peers: Option<SocketAddr>,
    pub(crate) listen_metrics: Option<SocketAddr>,
    pub(crate) allow_networks: Vec<ipnet::IpNet>,
    pub(crate) max_vms: u16,
    pub(crate) max_memory_mib: Option<u32>,
    pub(crate) max_disk_mib: Option<u64>,
    pub(crate) bucket: Option<Bucket>,
    pub(crate) image_grace: Duration,
    pub(crate) backend: Settings,
    pub(crate) tenants: Vec<TenantConfig>,
}

/// A trust domain whose clients may use this host.
#[derive(Debug, Clone)]
pub(crate) struct TenantConfig {
    /// Its label in metrics and in `usage.json`.
    pub(crate) name: String,
    /// The trust domain's root public key and name.
    pub(crate) anchor: Anchor,
    pub(crate) quota: Amounts,
    /// For its encrypted workspaces and its jobs' results.
    pub(crate) max_stored_mib: u64,
    /// For the images that its clients have uploaded.
    pub(crate) max_image_mib: u64,
    /// How many VMs wait, already booted, in each of its warm pools.
    pub(crate) warm: u8,
    /// Where its guests find their verifier.
    pub(crate) verifier: String,
}

/// The table `[s3]` of `hostd.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Bucket {
    pub(crate) bucket: String,
    pub(crate) region: String,
    pub(crate) endpoint: Option<String>,
    #[serde(default)]
    pub(crate) prefix: String,
    /// Named in full, so that hostd never asks a metadata service.
    pub(crate) credentials: PathBuf,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConfigFile {
    version: u32,
    listen: SocketAddr,
    listen_peers: Option<SocketAddr>,
    listen_metrics: Option<SocketAddr>,
    #[serde(default)]
    allow_networks: Vec<ipnet::IpNet>,
    max_vms: Option<u16>,
    max_memory_mib: Option<u32>,
    max_disk_mib: Option<u64>,
    s3: Option<Bucket>,
    image_grace_seconds: Option<u32>,
    backend: Settings,
    tenant: Vec<TenantTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TenantTable {
    name: Option<TrustDomain>,
    max_vms: Option<u64>,
    max_vcpus: Option<u64>,
    max_memory_mib: Option<u64>,
    max_disk_mib: Option<u64>,
    max_stored_mib: Option<u64>,
    max_image_mib: Option<u64>,
    #[serde(default)]
    warm: u8,
    trust: PathBuf,
    verifier: String,
    /// Accepted for compatibility and ignored: revocations come from the address in `verifier`.
    #[serde(rename = "revocations")]
    _revocations: Option<serde::de::IgnoredAny>,
}

impl Config {
    pub(crate) fn load(path: &Path) -> anyhow::Result<Self> {
        let ConfigFile {
            version,
            listen,
            listen_peers,
            listen_metrics,
            allow_networks,
            max_vms,
            max_memory_mib,
            max_disk_mib,
            s3,
            image_grace_seconds,
            mut backend,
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
        backend.locate(&folder);
        let load_tenant = |TenantTable {
                               name,
                               max_vms,
                               max_vcpus,
                               max_memory_mib,
                               max_disk_mib,
                               max_stored_mib,
                               warm,
                               trust,
                               verifier,
                               max_image_mib,
                               _revocations,
                           }| {
            let bundle = TrustBundle::load(&folder.join(&trust))?;
            ensure!(
                backend.serves(&bundle),
                "{}: this trust domain does not accept the evidence of the backend {}",
                trust.display(),
                backend.backend()
            );
            let anchor = bundle.anchor().clone();
            let [vms, vcpus, memory_mib, disk_mib] =
                [max_vms, max_vcpus, max_memory_mib, max_disk_mib]
                    .map(|limit| limit.unwrap_or(u64::MAX));
            Ok(TenantConfig {
                name: name.as_ref().unwrap_or(&anchor.domain).to_string(),
                quota: Amounts { vms, vcpus, memory_mib, disk_mib },
                max_stored_mib: max_stored_mib.unwrap_or(DEFAULT_MAX_STORED_MIB),
                warm,
                max_image_mib: max_image_mib.unwrap_or(DEFAULT_MAX_STORED_MIB),
                anchor,
                verifier,
            })
        };
        let tenants: Vec<_> = tenant.into_iter().map(load_tenant).collect::<anyhow::Result<_>>()?;
        for (index, tenant) in tenants.iter().enumerate() {
            let is_distinct = tenants[..index]
                .iter()
                .all(|other| other.name != tenant.name && other.anchor != tenant.anchor);
            ensure!(
                is_distinct,
                "{}: two tenants share the name or the anchor of {}; each needs its own `name` and `trust`",
                path.display(),
                tenant.name
            );
        }
        Ok(Self {
            listen,
            listen_peers,
            listen_metrics,
            allow_networks,
            max_vms: max_vms.unwrap_or(DEFAULT_MAX_VMS),
            max_memory_mib,
            max_disk_mib,
            bucket: s3,
            image_grace: Duration::from_secs(
                image_grace_seconds.unwrap_or(DEFAULT_IMAGE_GRACE_SECONDS).into(),
            ),
            tenants,
            backend,
            folder,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use sealroom_util::Timestamp;

    use super::*;

    const VALID: &str = "version = 1
listen = '127.0.0.1:0'
[backend.snp]
vmm = 'vmm'
id_blocks = 'blocks'
[[tenant]]
trust = 'trust.pem'
verifier = '127.0.0.1:1'
";

    fn load(text: &str) -> anyhow::Result<Config> {
        let folder = tempfile::tempdir()?;
        let anchor = sealroom_identity::Credentials::new_anchor(
            "example.org".parse()?,
            sealroom_util::EvidenceKind::Amd,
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
        for text in [VALID.to_owned(), format!("\u{feff}{}", VALID.replace('\n', "\r\n"))] {
            let config = load(&text).unwrap();
            let expected = (Path::new("vmm"), Some(config.folder.join("blocks")));
            assert!(
                matches!(config.backend, Settings::Snp { vmm, id_blocks, .. } if (&*vmm, id_blocks.clone()) == expected)
            );
            assert_eq!(config.tenants[0].anchor.domain.as_str(), "example.org");
            assert_eq!(config.max_vms, DEFAULT_MAX_VMS);
        }
    }

    #[test]
    fn an_error_names_the_file_and_the_cause() {
        for (valid, faulty, file, cause) in [
            ("version = 1", "version = 2", "hostd.toml", "expected version 1, found 2"),
            ("version = 1", "", "hostd.toml", "missing field `version`"),
            ("listen", "extra = 0\nlisten", "hostd.toml", "extra"),
            ("snp]", "tdx]", "hostd.toml", "unknown variant `tdx`"),
            (
                "snp]\nvmm = 'vmm'\nid_blocks",
                "snp-ovmf]\nqemu = 'q'\novmf",
                "trust.pem",
                "does not accept the evidence of the backend snp-ovmf",
            ),
            (
                "snp]\nvmm = 'vmm'\nid_blocks",
                "kvm]\nvmm = 'v'\nsimulator = 's'\nsimulator_key",
                "trust.pem",
                "of the backend kvm",
            ),
            ("vmm =", "extra = 0\nvmm =", "hostd.toml", "keys in table: extra"),
            ("trust =", "extra = 0\ntrust =", "hostd.toml", "unknown field `extra`"),
            ("listen", "max_vms = 65536\nlisten", "hostd.toml", "65536"),
            ("127.0.0.1:0", "nowhere", "hostd.toml", "socket address"),
            (
                "[[tenant]]",
                "[[tenant]]\ntrust = 'trust.pem'\nverifier = ''\n[[tenant]]",
                "hostd.toml",
                "two tenants share",
            ),
            ("trust.pem", "absent.pem", "absent.pem", "No such file"),
            ("trust.pem", "hostd.toml", "hostd.toml", "one anchor certificate"),
        ] {
            let error = format!("{:#}", load(&VALID.replace(valid, faulty)).map(drop).unwrap_err());
            assert!(error.contains(file) && error.contains(cause), "{cause}: {error}");
        }
    }
}
