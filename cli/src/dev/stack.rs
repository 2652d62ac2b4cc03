//! The files and processes of one development stack.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use sealroom_formats::file;
use sealroom_image::Backend;
use sealroom_sdk::{Client, Filter, TrustBundle, TrustDomain};
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use super::HostArgs;
use super::daemon::Daemon;
use crate::programs::{part, programs};

const ANY_LOOPBACK_PORT: &str = "127.0.0.1:0";
const WEB_ADDRESS: &str = "web-address";
const HOST_CONFIG: &str = "hostd/hostd.toml";
/// What each daemon said when it was ready.
const VERIFIER_READY: &str = "verifier.json";
const HOST_READY: &str = "hostd/hostd.json";
const HOST_CONTACT: &str = "hostd/contact.toml";
const CLEANUP_DEADLINE: Duration = Duration::from_secs(5);

pub(crate) struct Stack {
    folder: PathBuf,
    verifier: Daemon,
    hostd: Daemon,
    _lock: File,
}

/// The evidence that a trust domain takes.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Simulated,
    Amd,
    BringUp,
}

impl Kind {
    fn of_backend(backend: Backend) -> Self {
        match backend {
            Backend::Snp => Self::Amd,
            Backend::SnpOvmf => Self::BringUp,
            _ => Self::Simulated,
        }
    }

    fn of_trust(trust: &TrustBundle) -> Self {
        match (trust.anchor().simulated, trust.simulated_root()) {
            (_, Some(_)) => Self::Simulated,
            (true, None) => Self::BringUp,
            (false, None) => Self::Amd,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Simulated => "simulated",
            Self::Amd => "snp",
            Self::BringUp => "bring-up",
        }
    }
}

#[derive(Serialize, Deserialize)]
struct VerifierReady {
    clients: String,
    guests: String,
    web: String,
}

#[derive(Serialize, Deserialize)]
struct HostReady {
    address: String,
    peers: String,
    metrics: String,
    key: String,
}

/// What another stack needs to know of one.
pub(super) struct Contact {
    pub(super) domain: TrustDomain,
    trust: PathBuf,
    web: String,
    host: Vec<u8>,
}

impl Stack {
    pub(super) fn running(folder: &Path) -> anyhow::Result<Self> {
        let stack = folder.is_dir().then(|| Self::lock(folder)).transpose()?;
        match stack {
            Some(stack) if stack.is_running()? => Ok(stack),
            _ => anyhow::bail!("no stack is up in {}", folder.display()),
        }
    }

    pub(super) fn contact(&self) -> anyhow::Result<Contact> {
        Ok(Contact {
            domain: TrustBundle::load(&self.trust_bundle())?.anchor().domain.clone(),
            trust: self.trust_bundle(),
            web: self.web_address()?,
            host: file::read(&self.folder.join(HOST_CONTACT), file::MAX_TOML_BYTES)?,
        })
    }

    pub(super) async fn introduce(&self, other: &Contact) -> anyhow::Result<()> {
        let url = format!("{}/spiffe/bundle", other.web);
        finish(
            self.verifier_command(&programs()?)
                .args(["federate", "--url", &url, "--trust"])
                .arg(&other.trust),
        )
        .await?;
        Ok(file::write_private(
            &self.folder.join(format!("hostd/peers/{}.toml", other.domain)),
            &other.host,
        )?)
    }

    fn verifier_command(&self, programs: &Path) -> Command {
        let mut command = Command::new(programs.join("sealroom-verifier"));
        command.arg("--state").arg(self.folder.join("verifier"));
        command
    }

    /// Waits for any other `dev up` or `dev down` on this folder.
    pub(crate) fn lock(folder: &Path) -> anyhow::Result<Self> {
        let open = || {
            fs::create_dir_all(folder)?;
            let lock = File::open(folder)?;
            lock.lock()?;
            std::io::Result::Ok((folder.canonicalize()?, lock))
        };
        let (folder, lock) = open().with_context(|| folder.display().to_string())?;
        let daemon = |stem: &str| Daemon {
            pid_file: folder.join(format!("{stem}.pid")),
            log: folder.join(format!("{stem}.log")),
        };
        Ok(Self { verifier: daemon("verifier"), hostd: daemon("hostd/hostd"), folder, _lock: lock })
    }

    pub(crate) fn client_config(&self) -> PathBuf {
        self.folder.join("client.toml")
    }

    pub(super) fn trust_bundle(&self) -> PathBuf {
        self.folder.join("trust.pem")
    }

    /// Where the verifier serves its public documents.
    pub(super) fn web_address(&self) -> anyhow::Result<String> {
        Ok(String::from_utf8(file::read(&self.folder.join(WEB_ADDRESS), 1024)?)?)
    }

    /// A trust domain keeps the name and the kind of evidence that it was founded with.
    pub(super) fn require_domain(
        &self,
        name: Option<&TrustDomain>,
        backend: Option<Backend>,
    ) -> anyhow::Result<()> {
        let Some(trust) = self.trust()? else { return Ok(()) };
        let (folder, actual, kind) =
            (self.folder.display(), &trust.anchor().domain, Kind::of_trust(&trust));
        if let Some(name) = name {
            ensure!(name == actual, "{folder} holds the trust domain {actual}, not {name}");
        }
        if let Some(backend) = backend {
            ensure!(
                Kind::of_backend(backend) == kind,
                "{folder} holds a trust domain for {} evidence, which the backend {backend} does not give",
                kind.name()
            );
        }
        Ok(())
    }

    pub(super) fn is_simulated(&self) -> anyhow::Result<bool> {
        Ok(self.trust()?.is_none_or(|trust| trust.anchor().simulated))
    }

    fn trust(&self) -> anyhow::Result<Option<TrustBundle>> {
        let path = self.trust_bundle();
        Ok(path.try_exists()?.then(|| TrustBundle::load(&path)).transpose()?)
    }

    /// The verifier's log, and hostd's.
    pub(crate) fn logs(&self) -> [&Path; 2] {
        [&self.verifier.log, &self.hostd.log]
    }

    pub(super) fn is_running(&self) -> anyhow::Result<bool> {
        Ok(self.verifier.running()?.is_some() && self.hostd.running()?.is_some())
    }

    pub(crate) async fn stop(&self) -> anyhow::Result<()> {
        let (hostd, verifier) = tokio::join!(self.hostd.stop(), self.verifier.stop());
        if let Ok(mut entries) = fs::read_dir(self.folder.join("hostd/vms")) {
            // With no VM left, a configuration that has broken since is no reason to fail.
            let has_vms = entries.any(|entry| entry.is_ok_and(|it| it.path().is_dir()));
            finish(&mut self.host_command("stop-vms")?)
                .await
                .or_else(|error| if has_vms { Err(error) } else { Ok(()) })?;
        }
        // The next start is a new one, on any free ports.
        for name in [VERIFIER_READY, HOST_READY] {
            drop(fs::remove_file(self.folder.join(name)));
        }
        hostd.and(verifier)
    }

    fn host_command(&self, verb: &str) -> anyhow::Result<Command> {
        let mut command = Command::new(programs()?.join("sealroom-hostd"));
        command.args([verb, "--config"]).arg(self.folder.join(HOST_CONFIG));
        Ok(command)
    }

    pub(super) fn metrics_address(&self) -> anyhow::Result<Option<String>> {
        Ok(self
            .recall::<HostReady>(HOST_READY)?
            .map(|ready| format!("http://{}/metrics", ready.metrics)))
    }

    fn recall<T: serde::de::DeserializeOwned>(&self, name: &str) -> anyhow::Result<Option<T>> {
        let path = self.folder.join(name);
        let read = || {
            serde_json::from_slice(&file::read(&path, 4096)?)
                .with_context(|| path.display().to_string())
        };
        path.try_exists()?.then(read).transpose()
    }

    fn remember<T: Serialize>(&self, name: &str, ready: T) -> anyhow::Result<T> {
        file::write_private(&self.folder.join(name), &serde_json::to_vec(&ready)?)?;
        Ok(ready)
    }

    /// Spares the verifier from listing them until they fall silent.
    pub(super) async fn kill_sandboxes(&self) {
        let kill = async {
            let client = Client::from_config(&self.client_config())?;
            for sandbox in client.sandboxes(&Filter::default()).await? {
                drop(client.kill(sandbox.id).await);
            }
            anyhow::Ok(())
        };
        if matches!(self.verifier.running(), Ok(Some(_))) {
            drop(tokio::time::timeout(CLEANUP_DEADLINE, kill).await);
        }
    }

    /// Starts each daemon that is not running, at the addresses that sandboxes and clients still know.
    pub(crate) async fn start(
        &self,
        domain: Option<&TrustDomain>,
        host: &HostArgs,
        warm: u8,
    ) -> anyhow::Result<()> {
        let (programs, backend) = (programs()?, host.choose()?);
        let image = part("images/default")?;
        self.require_domain(None, Some(backend))?;
        self.install(domain, backend, &programs).await?;
        let VerifierReady { clients, guests, web } =
            match self.recall::<VerifierReady>(VERIFIER_READY)? {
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
                    self.remember(VERIFIER_READY, self.verifier.start(&mut serve).await?)?
                }
            };
        file::write_private(&self.folder.join(WEB_ADDRESS), web.as_bytes())?;

        let clients = clients.as_str();
        let (settings, image) = (host.settings(backend)?, text(&image)?);
        let before = self.recall::<HostReady>(HOST_READY)?;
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
                [tenant.revocations]
                verifier = clients
                credentials = "host.pem"
            },
        )?;
        let HostReady { address, peers, key, .. } = match before {
            Some(ready) if self.hostd.running()?.is_some() => ready,
            _ => {
                self.hostd.stop().await?;
                self.remember(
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

    /// Makes the keys that are missing. Each step is atomic, so an interrupted run can be repeated.
    async fn install(
        &self,
        domain: Option<&TrustDomain>,
        backend: Backend,
        programs: &Path,
    ) -> anyhow::Result<()> {
        let verifier = || self.verifier_command(programs);
        let (host, owner) = (self.folder.join("hostd"), self.folder.join("owner.pem"));
        fs::create_dir_all(&host)?;
        let bundle = self.folder.join("verifier/trust.pem");
        if !bundle.try_exists()? {
            let (mut init, kind) = (verifier(), Kind::of_backend(backend));
            let domain =
                domain.map_or(format!("{}.sealroom.test", kind.name()), ToString::to_string);
            init.args(["init", "--trust-domain", &domain, "--web-name", "localhost"]);
            match kind {
                Kind::Amd => {}
                Kind::BringUp => {
                    init.arg("--bring-up");
                }
                Kind::Simulated => {
                    let (mut simulator, root) = (
                        Command::new(programs.join("sealroom-simulator")),
                        host.join("simulated-root.der"),
                    );
                    finish(
                        simulator
                            .arg("--key")
                            .arg(host.join("simulator.key"))
                            .args(["init", "--root-out"])
                            .arg(&root),
                    )
                    .await?;
                    init.arg("--simulated-root").arg(&root);
                }
            }
            finish(&mut init).await?;
        }
        // Renewed at each start, so that they never expire under a stack that is in use.
        for (name, role, path) in
            [("owner", "administrator", owner), ("hostd", "host", host.join("host.pem"))]
        {
            finish(verifier().args(["issue-client", name, "--role", role, "--out"]).arg(path))
                .await?;
        }
        let bundle = fs::read(bundle)?;
        file::write_private(&self.trust_bundle(), &bundle)?;
        Ok(file::write_private(&host.join("trust.pem"), &bundle)?)
    }
}

async fn finish(command: &mut Command) -> anyhow::Result<()> {
    let program = command.as_std().get_program().display().to_string();
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output().await;
    let output = output.with_context(|| format!("cannot start {program}"))?;
    ensure!(
        output.status.success(),
        "{program} failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}

pub(super) fn text(path: &Path) -> anyhow::Result<&str> {
    path.to_str().with_context(|| format!("{} is not UTF-8", path.display()))
}

fn write_toml(path: &Path, table: &toml::Table) -> anyhow::Result<()> {
    let text =
        format!("# A development stack. Each `sealroom dev up` writes this file anew.\n{table}");
    Ok(file::write_private(path, text.as_bytes())?)
}
