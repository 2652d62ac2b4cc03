//! The files and processes of one development stack.
//!
//! A stack is the local verifier and hostd that `sealroom dev up` starts.

mod domain;
mod ending;
mod link;
mod start;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, ensure};
use sealroom_util::file;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use super::daemon::Daemon;
use crate::programs::programs;

const WEB_ADDRESS: &str = "web-address";
const HOST_CONFIG: &str = "hostd/hostd.toml";
/// The files that keep the JSON line which each daemon printed when it was ready.
const VERIFIER_READY: &str = "verifier.json";
const HOST_READY: &str = "hostd/hostd.json";
/// The address and key with which another stack's hostd reaches this one.
const HOST_CONTACT: &str = "hostd/contact.toml";

pub(crate) struct Stack {
    folder: PathBuf,
    verifier: Daemon,
    hostd: Daemon,
    _lock: File,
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

impl Stack {
    pub(super) fn running(folder: &Path) -> anyhow::Result<Self> {
        let stack = folder.is_dir().then(|| Self::lock(folder)).transpose()?;
        match stack {
            Some(stack) if stack.is_running()? => Ok(stack),
            _ => anyhow::bail!("no stack is up in {}", folder.display()),
        }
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

    /// The verifier's log, and hostd's.
    pub(crate) fn logs(&self) -> [&Path; 2] {
        [&self.verifier.log, &self.hostd.log]
    }

    pub(super) fn is_running(&self) -> anyhow::Result<bool> {
        Ok(self.verifier.running()?.is_some() && self.hostd.running()?.is_some())
    }

    pub(crate) async fn stop(&self) -> anyhow::Result<()> {
        let (hostd, verifier) = tokio::join!(self.hostd.stop(), self.verifier.stop());
        if self.folder.join("hostd/vms").is_dir() {
            // With no VM left, a configuration that has broken since is no reason to fail.
            let has_vms = self.has_vms();
            run_to_completion(&mut self.host_command("stop-vms")?)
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
            .load_ready::<HostReady>(HOST_READY)?
            .map(|ready| format!("http://{}/metrics", ready.metrics)))
    }

    fn load_ready<T: serde::de::DeserializeOwned>(&self, name: &str) -> anyhow::Result<Option<T>> {
        let path = self.folder.join(name);
        let read = || {
            serde_json::from_slice(&file::read(&path, 4096)?)
                .with_context(|| path.display().to_string())
        };
        path.try_exists()?.then(read).transpose()
    }
}

async fn run_to_completion(command: &mut Command) -> anyhow::Result<()> {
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
