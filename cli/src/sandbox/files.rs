//! `sealroom sandbox ls`, `stat`, `mkdir`, `mv`, `rm` and `watch`.

use clap::{Args, Subcommand};
use sealroom_sdk::{Client, Entry, EntryKind, SandboxId};
use sealroom_util::{Printable, Timestamp};
use serde_json::json;

use super::connect;
use crate::output::{Output, note};
use crate::table::table;

#[derive(Subcommand)]
pub(crate) enum FileCommand {
    /// List a folder
    Ls(Folder),
    /// Describe a file, a folder or a link
    Stat(SandboxPath),
    /// Make a folder and its parents
    Mkdir(SandboxPath),
    /// Rename a file or a folder
    Mv {
        #[command(flatten)]
        from: SandboxPath,
        /// Its new path
        to: String,
    },
    /// Remove a file or a folder
    Rm {
        #[command(flatten)]
        target: SandboxPath,
        /// Remove a folder with all its contents
        #[arg(short, long)]
        recursive: bool,
    },
    /// Print each change in a folder
    Watch {
        #[command(flatten)]
        folder: Folder,
        /// Also watch the folders below it
        #[arg(short, long)]
        recursive: bool,
    },
}

#[derive(Args)]
pub(crate) struct SandboxPath {
    /// The sandbox
    id: SandboxId,
    /// A relative path starts at /workspace
    path: String,
}

#[derive(Args)]
pub(crate) struct Folder {
    /// The sandbox
    id: SandboxId,
    /// A relative path starts at /workspace
    #[arg(default_value = ".")]
    path: String,
}

pub(super) async fn run(
    command: FileCommand,
    client: &Client,
    output: Output,
) -> anyhow::Result<()> {
    let changed = match command {
        FileCommand::Ls(Folder { id, path }) => {
            let entries = connect(client, id).await?.list_folder(&path).await?;
            return output.report(&entries, describe(&entries));
        }
        FileCommand::Stat(SandboxPath { id, path }) => {
            let entry = connect(client, id).await?.stat(&path).await?;
            return output.report(&entry, describe(std::slice::from_ref(&entry)));
        }
        FileCommand::Mkdir(SandboxPath { id, path }) => {
            connect(client, id).await?.make_folder(&path).await.map(|()| path)
        }
        FileCommand::Mv { from: SandboxPath { id, path }, to } => {
            connect(client, id).await?.move_file(&path, &to).await.map(|()| to)
        }
        FileCommand::Rm { target: SandboxPath { id, path }, recursive } => {
            connect(client, id).await?.remove(&path, recursive).await.map(|()| path)
        }
        FileCommand::Watch { folder: Folder { id, path }, recursive } => {
            let mut watch = connect(client, id).await?.watch(&path, recursive).await?;
            note("Watching.");
            loop {
                let (change, path) = watch.next().await?;
                output.line(
                    &json!({ "change": change, "path": path }),
                    format_args!(
                        "{:10}  {}",
                        format!("{change:?}").to_lowercase(),
                        Printable(&path)
                    ),
                )?;
            }
        }
    }?;
    if output.json {
        output.report(&json!({ "path": changed, "simulated": client.is_simulated() }), "")?;
    }
    Ok(())
}

fn describe(entries: &[Entry]) -> String {
    let row = |entry: &Entry| {
        let name = match &entry.link_target {
            Some(target) => format!("{} -> {target}", entry.name),
            None if entry.kind == EntryKind::Folder => format!("{}/", entry.name),
            None => entry.name.clone(),
        };
        let changed = Timestamp::from_unix(entry.modified_at)
            .map_or(entry.modified_at.to_string(), |time| time.to_string());
        [format!("{:04o}", entry.mode), entry.size.to_string(), changed, name]
    };
    table(["MODE", "BYTES", "CHANGED", "NAME"], entries.iter().map(row))
}
