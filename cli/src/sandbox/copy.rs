//! `sealroom sandbox cp`.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::Args;
use sealroom_sdk::{Client, SandboxId};

use crate::input;
use crate::output::Output;
use crate::transfer::counter;

#[derive(Args)]
pub(crate) struct CopyArgs {
    /// A local file or folder, or ID:PATH. A final /. means the folder's contents
    from: PathBuf,
    /// ID:PATH, or a local path. An existing folder is copied into. A relative PATH starts at
    /// /workspace
    to: PathBuf,
    /// Label the data that is copied in. The sandbox then reaches only destinations whose rule
    /// lists this label in `cleared_for`
    #[arg(long, value_name = "LABEL")]
    data_label: Vec<sealroom_sdk::rules::Label>,
    /// `root`, to read or write the sandbox's files with its rights
    #[arg(long)]
    user: Option<String>,
}

pub(super) async fn copy(
    CopyArgs { from, to, data_label, user }: CopyArgs,
    client: &Client,
    output: Output,
) -> anyhow::Result<()> {
    let connect =
        async |id| client.connect(id).await?.files_as(user.as_deref().unwrap_or_default());
    match (remote(&from), remote(&to)) {
        (None, Some((id, path))) => {
            // Check that the file exists first, since a label can never be removed.
            from.metadata().with_context(|| input::name(&from))?;
            let sandbox = connect(id).await?;
            sandbox.add_data_labels(&data_label).await?;
            sandbox.copy_in(&from, path, counter(input::name(&from))).await?;
        }
        (Some((id, path)), None) => {
            ensure!(data_label.is_empty(), "--data-label is for what goes into a sandbox");
            connect(id).await?.copy_out(path, &to, counter(input::name(&to))).await?;
        }
        _ => bail!("expected FILE ID:PATH or ID:PATH FILE, where ID is a sandbox's 32 hex digits"),
    }
    if output.json {
        let from = from.to_string_lossy();
        let to = to.to_string_lossy();
        output.report(
            &serde_json::json!({ "from": from, "to": to, "simulated": client.is_simulated() }),
            "",
        )?;
    }
    Ok(())
}

fn remote(argument: &Path) -> Option<(SandboxId, &str)> {
    let (id, path) = argument.to_str()?.split_once(':')?;
    Some((id.parse().ok()?, path))
}
