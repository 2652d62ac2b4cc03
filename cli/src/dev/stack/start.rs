//! Configuring and starting a development stack's daemons.
//!
//! A stack is the local verifier and hostd that `sealroom dev up` starts.

use std::path::Path;

use sealroom_image::Backend;
use sealroom_sdk::TrustDomain;
use sealroom_util::file;
use serde::Serialize;

use super::{
    HOST_CONFIG, HOST_CONTACT, HOST_READY, HostReady, Stack, VERIFIER_READY, VerifierReady,
    WEB_ADDRESS, text,
};
use crate::dev::HostArgs;
use crate::programs::{installed_file, programs};

const ANY_LOOPBACK_PORT: &str = "127.0.0.1:0";

impl Stack {
    /// A running hostd keeps the size of its pools.
    pub(crate) fn require_warm(&self, expected: u8) -> anyhow::Result<()> {
        if self.hostd.running()?.is_some() {
            let config: toml::Value = std::fs::read_to_string(self.folder.join(HOST_CONFIG))?
                .parse::<toml::Table>()?
                .into();
            let actual = config.get("tenant").and_then(|it| it.get(0)?.get("warm")?.as_integer());
            let actual = actual.unwrap_or_default();
            anyhow::ensure!(
                actual == i64::from(expected),
                "the stack runs with --warm {actual}, not {expected}; run `sealroom dev down` first"
            );
        }
        Ok(())
    }

    /// Starts each daemon that is not running, at the addresses that sandboxes and clients still
    /// know. `warm` is how many pre-booted guests hostd keeps for each workload in use.
    pub(crate) async fn start(
        &self,
        domain: Option<&TrustDomain>,
        host: &HostArgs,
        warm: u8,
    ) -> anyhow::Result<()> {
        let programs = programs()?;
        let backend = host.choose()?;
        let image = installed_file("images/default")?;
        self.require_domain(None, Some(backend))?;
        self.install(domain, backend, &programs).await?;
        let VerifierReady { clients, guests, web } =
            match self.load_ready::<VerifierReady>(VERIFIER_READY)? {
                Some(ready) if self.verifier.running()?.is_some() => ready,
                before => {
                    self.verifier.stop().await?;
                    let addresses = before.as_ref().map_or([ANY_LOOPBACK_PORT; 3], |it| {
                        [&it.clients, &it.guests, &it.web].map(String::as_str)
                    });
                    let mut serve = self.verifier_command(&programs);
                    serve.arg("serve");
                    for (flag, address) in
                        ["--listen", "--listen-guests", "--listen-web"].into_iter().zip(addresses)
                    {
                        serve.args([flag, &address.replace("https://localhost", "127.0.0.1")]);
                    }
                    self.save_ready(VERIFIER_READY, self.verifier.start(&mut serve).await?)?
                }
            };
        file::write_private(&self.folder.join(WEB_ADDRESS), web.as_bytes())?;

        let clients = clients.as_str();
        let settings = host.settings(backend)?;
        let image = text(&image)?;
        let before = self.load_ready::<HostReady>(HOST_READY)?;
        let [address, peers, metrics] = before.as_ref().map_or([ANY_LOOPBACK_PORT; 3], |it| {
            [&it.address, &it.peers, &it.metrics].map(String::as_str)
        });
        write_toml(
            &self.folder.join(HOST_CONFIG),
            &toml::toml! {
                version = 1
                listen = address
                listen_peers = peers
                listen_metrics = metrics
                allow_networks = ["127.0.0.0/8", "::1/128"]
                backend = settings
                [[tenant]]
                trust = "trust.pem"
                verifier = guests
                warm = warm
            },
        )?;
        let HostReady { address, peers, key, .. } = match before {
            Some(ready) if self.hostd.running()?.is_some() => ready,
            _ => {
                self.hostd.stop().await?;
                self.save_ready(
                    HOST_READY,
                    self.hostd.start(&mut self.host_command("serve")?).await?,
                )?
            }
        };
        let key = key.as_str();
        write_toml(
            &self.folder.join(HOST_CONTACT),
            &toml::toml! {
                version = 1
                address = peers
                key = key
            },
        )?;

        let mut client = toml::toml! {
            version = 1
            trust = "trust.pem"
            credentials = "owner.pem"
            default_image = image
            [verifier]
            address = clients
            [host]
            address = address
            key = key
        };
        if backend == Backend::SnpOvmf {
            client.insert("ovmf".to_owned(), text(&std::path::absolute(&host.ovmf)?)?.into());
        }
        write_toml(&self.client_config(), &client)
    }

    fn save_ready<T: Serialize>(&self, name: &str, ready: T) -> anyhow::Result<T> {
        file::write_private(&self.folder.join(name), &serde_json::to_vec(&ready)?)?;
        Ok(ready)
    }
}

fn write_toml(path: &Path, table: &toml::Table) -> anyhow::Result<()> {
    let text =
        format!("# A development stack. Each `sealroom dev up` writes this file anew.\n{table}");
    Ok(file::write_private(path, text.as_bytes())?)
}
