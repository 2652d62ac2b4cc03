//! What becomes of a stack's sandboxes when it goes down.
//!
//! A stack is the local verifier and hostd that `sealroom dev up` starts. A workspace is an
//! encrypted ("sealed") copy of `/workspace` that outlives its sandbox.

use std::fs;
use std::time::Duration;

use anyhow::{Context, bail};
use sealroom_sdk::{Client, ErrorKind, Filter};

use super::Stack;
use crate::output::{note, warn};
use crate::progress::waiting;

const CLEANUP_DEADLINE: Duration = Duration::from_secs(5);
const LIST_DEADLINE: Duration = Duration::from_secs(15);
const ADVICE: &str = "`dev up` starts a daemon that has died, and --discard gives up the changes";

impl Stack {
    /// Pauses each sandbox that has a workspace: saves the workspace, then ends the sandbox. If a
    /// pause fails, the stack stays up.
    pub(crate) async fn save_workspaces(&self) -> anyhow::Result<()> {
        if !self.has_vms() {
            return Ok(());
        }
        let list = async {
            let client = Client::from_config(&self.client_config())?;
            anyhow::Ok((client.workspaces().list().await?, client))
        };
        let Ok(Ok((workspaces, client))) = tokio::time::timeout(LIST_DEADLINE, list).await else {
            bail!(
                "the stack stays up, since no workspace can be saved while the verifier does not answer. {ADVICE}"
            );
        };
        for (workspace, id) in workspaces.iter().filter_map(|it| Some((it, it.holder?))) {
            match waiting("Sealing a workspace", client.pause(id)).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    warn(format_args!("workspace {} was not saved now: {error}", workspace.name));
                }
                paused => note(crate::workspace::describe(&paused.with_context(|| {
                    format!(
                        "the stack stays up, since workspace {} is not saved. {ADVICE}",
                        workspace.name
                    )
                })?)),
            }
        }
        Ok(())
    }

    pub(super) fn has_vms(&self) -> bool {
        fs::read_dir(self.folder.join("hostd/vms"))
            .into_iter()
            .flatten()
            .flatten()
            .any(|it| it.path().is_dir())
    }

    /// Revokes the sandboxes, which the verifier would otherwise list until they miss their
    /// periodic re-attestations.
    pub(crate) async fn kill_sandboxes(&self) {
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
}
