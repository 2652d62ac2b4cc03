//! `sealroom workspace`.
//!
//! A workspace is an encrypted ("sealed") copy of `/workspace` that outlives its sandbox. `sandbox
//! pause` saves it as a new version, and ends the sandbox.

use clap::Subcommand;
use sealroom_sdk::{Client, Paused, Workspace, WorkspaceName};
use sealroom_util::Sha256Digest;

use crate::output::{Output, evidence};
use crate::table::table;
use crate::transfer::size;

#[derive(Subcommand)]
pub(crate) enum WorkspaceCommand {
    /// List the workspaces of the workloads that you may use
    List,
    /// Destroy a workspace's key, and have the hosts delete it
    Delete {
        /// The workspace
        name: WorkspaceName,
    },
    /// After a restore of the verifier, advance a workspace to a version that was saved since the
    /// backup
    Recover {
        /// The workspace
        name: WorkspaceName,
        /// The version, as its pause or a later audit export gave it
        #[arg(long, value_name = "N")]
        to_version: u64,
        /// That version's hash
        #[arg(long, value_name = "HEX")]
        hash: Sha256Digest,
        /// A data-classification label (which limits egress) that the workspace has gained since the backup
        #[arg(long, value_name = "LABEL")]
        data_label: Vec<sealroom_sdk::rules::Label>,
    },
}

pub(crate) async fn run(
    command: WorkspaceCommand,
    client: &Client,
    output: Output,
) -> anyhow::Result<()> {
    match command {
        WorkspaceCommand::List => {
            let workspaces = client.workspaces().list().await?;
            let row = |it: &Workspace| {
                [
                    it.name.to_string(),
                    it.workload.to_string(),
                    it.version.to_string(),
                    it.holder.map(|id| id.to_string()).unwrap_or_default(),
                ]
            };
            output.report(
                &workspaces,
                table(["NAME", "WORKLOAD", "VERSION", "HELD BY"], workspaces.iter().map(row)),
            )
        }
        WorkspaceCommand::Delete { name } => output.done(
            &client.workspaces().delete(&name).await?,
            format!("Workspace {name} is deleted, and its key destroyed."),
        ),
        WorkspaceCommand::Recover { name, to_version, hash, data_label } => output.done(
            &client.workspaces().recover(&name, to_version, hash, &data_label).await?,
            format!("Workspace {name} is at version {to_version}."),
        ),
    }
}

pub(crate) fn describe(
    Paused { workspace, version, hash, content_bytes, uploaded_bytes, simulated, .. }: &Paused,
) -> String {
    format!(
        "Workspace {workspace} is sealed as version {version}, on {}.\nUploaded {} for {} of files. Its hash is {hash}.",
        evidence(*simulated),
        size(*uploaded_bytes),
        size(*content_bytes)
    )
}
