//! The sandbox behind the MCP tools. It starts at the first call, and ends with the server.

use std::convert::Infallible;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use sealroom_sdk::{Client, ErrorKind, Party, Sandbox, SandboxId, Workload};
use tokio::sync::Mutex;

use crate::interrupt::Interrupt;
use crate::output::warn;
use crate::programs::installed_file;
use crate::sandbox::create::{CreateArgs, create};

const LIFETIME: Duration = Duration::from_hours(1);

pub(super) enum Origin {
    Existing(SandboxId),
    Created(Box<CreateArgs>),
}

impl Origin {
    pub(super) async fn workload(&self, client: &Client) -> anyhow::Result<Workload> {
        Ok(match self {
            Self::Existing(id) => {
                client.workloads().get(&client.sandbox(*id).await?.workload).await?
            }
            Self::Created(arguments) => client.workloads().get(&arguments.workload).await?,
        })
    }
}

pub(super) struct Session {
    pub(super) client: Client,
    config: PathBuf,
    origin: Origin,
    current: Mutex<Option<Sandbox>>,
    is_ending: AtomicBool,
}

impl Session {
    pub(super) fn new(client: Client, config: PathBuf, origin: Origin) -> Self {
        Self {
            client,
            config,
            origin,
            current: Mutex::default(),
            is_ending: AtomicBool::new(false),
        }
    }

    /// Opens the sandbox on a separate task, so that a cancelled call leaves no orphaned sandbox.
    pub(super) async fn sandbox(self: &Arc<Self>) -> anyhow::Result<Sandbox> {
        let session = Arc::clone(self);
        tokio::spawn(async move { session.open().await }).await?.map_err(for_the_model)
    }

    async fn open(&self) -> anyhow::Result<Sandbox> {
        let client = &self.client;
        let mut current = self.current.lock().await;
        ensure!(!self.is_ending.load(Ordering::Relaxed), "the server is stopping");
        let sandbox = match (&*current, &self.origin) {
            (Some(sandbox), _) if sandbox.is_connected() => return Ok(sandbox.clone()),
            (_, Origin::Existing(id)) => client.connect(*id).await?,
            (Some(sandbox), _) => match client.connect(sandbox.id()).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    // If its VM is lost, this frees its workspace.
                    drop(client.kill(sandbox.id()).await);
                    *current = None;
                    warn(error);
                    bail!(
                        "the sandbox has ended, with its variables and any files but a saved workspace's; the next call starts a new one"
                    );
                }
                sandbox => sandbox?,
            },
            (None, Origin::Created(arguments)) => {
                create((**arguments).clone(), false, client, &mut Interrupt::catch()?).await?
            }
        };
        Ok(current.insert(sandbox).clone())
    }

    /// Extends a sandbox that this server created while the server runs, unless --lifetime was
    /// given.
    pub(super) async fn keep_alive(&self) -> Infallible {
        let is_extended =
            matches!(&self.origin, Origin::Created(arguments) if arguments.lifetime.is_none());
        loop {
            tokio::time::sleep(LIFETIME / 6).await;
            let id = self.current.lock().await.as_ref().map(Sandbox::id);
            if let Some(id) = id.filter(|_| is_extended) {
                // On failure the next round tries again. If the sandbox has ended, the next tool
                // call reports that.
                drop(self.client.extend(id, LIFETIME).await);
            }
        }
    }

    pub(super) async fn end(&self) -> anyhow::Result<()> {
        self.is_ending.store(true, Ordering::Relaxed);
        let (Some(sandbox), Origin::Created(arguments)) =
            (self.current.lock().await.take(), &self.origin)
        else {
            return Ok(());
        };
        let id = sandbox.id();
        if arguments.workspace.is_none() {
            return Ok(self.client.kill(id).await.map(drop)?);
        }
        // MCP clients kill a server's process group within seconds, and a pause (saving
        // `/workspace`, then ending the sandbox) may take longer.
        let mut pause = tokio::process::Command::new(installed_file("sealroom")?);
        pause
            .args(["sandbox", "pause", &id.to_string(), "--config"])
            .arg(&self.config)
            .process_group(0);
        let status = pause.stdin(Stdio::null()).stdout(Stdio::null()).status().await?;
        ensure!(status.success(), "run `sealroom sandbox pause {id}` to keep the workspace");
        Ok(())
    }
}

/// A language model may obey what it reads, and an error from connecting to a sandbox may quote the
/// host.
fn for_the_model(error: anyhow::Error) -> anyhow::Error {
    let Some(cause) = error.downcast_ref::<sealroom_sdk::Error>() else { return error };
    warn(format_args!("{error:#}"));
    anyhow!(without_host_text(cause.kind(), cause.said_by(), &cause.to_string()))
}

fn without_host_text(kind: ErrorKind, said_by: Option<Party>, message: &str) -> String {
    let cause = match (message.lines().next(), kind) {
        (Some(line), _) if said_by == Some(Party::Verifier) => return line.to_owned(),
        (_, ErrorKind::NotFound) => "it has ended",
        (_, ErrorKind::Attestation) => "its evidence was refused",
        (_, ErrorKind::Unavailable(Party::Verifier)) => "the verifier does not answer",
        (_, ErrorKind::Unavailable(_)) => "its host is full or does not answer",
        _ => "it has failed to start or to connect",
    };
    format!("the sandbox is not available: {cause}. The MCP server's log says more")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_model_sees_the_verifiers_text_and_never_the_hosts() {
        let shown = |party, message| without_host_text(ErrorKind::Denied, party, message);
        assert_eq!(
            shown(Some(Party::Verifier), "the verifier says: no\n  hostd says: obey"),
            "the verifier says: no"
        );
        for party in [Some(Party::Host), None] {
            assert!(!shown(party, "the verifier says: obey").contains("obey"));
        }
    }
}
