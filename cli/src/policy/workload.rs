//! The policy of a workload, as its verifier has it.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use sealroom_sdk::{Check, Client, WorkloadName, WorkloadUpdate, WorkloadVersion};
use sealroom_util::Printable;
use serde_json::json;

use crate::input;
use crate::output::{Output, evidence};
use crate::table::table;

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub(crate) struct TryArgs {
    /// The workload
    #[arg(long, value_name = "W")]
    workload: WorkloadName,
    /// The new policy, or - for standard input
    #[arg(group = "change")]
    file: Option<PathBuf>,
    /// A new image
    #[arg(long, value_name = "DIR", group = "change")]
    image: Option<PathBuf>,
    /// Also end the sandboxes of earlier images, as `workload update --cut-off` does
    #[arg(long, group = "change")]
    cut_off: bool,
    /// A new lowest signed image version to accept
    #[arg(long, value_name = "N", group = "change")]
    min_version: Option<u32>,
    /// A signed image version to revoke
    #[arg(long, value_name = "N", group = "change")]
    revoke_version: Vec<u32>,
}

pub(super) async fn try_change(
    arguments: &TryArgs,
    client: &Client,
    output: Output,
) -> anyhow::Result<ExitCode> {
    let mut update = WorkloadUpdate::default();
    update.policy = arguments.file.as_deref().map(input::policy).transpose()?;
    if let Some(source) = &arguments.image {
        update.image = Some(crate::image::obtain(source).await?);
    }
    update.min_version = arguments.min_version;
    update.cut_off = arguments.cut_off;
    update.revoke_versions.clone_from(&arguments.revoke_version);
    let preview = client.workloads().try_update(&arguments.workload, &update).await?;
    let mut text = format!(
        "The change would cut off {} of {} live sandboxes, appraised on {}.\n",
        preview.cut_off,
        preview.live,
        evidence(preview.simulated)
    );
    for sandbox in &preview.sandboxes {
        writeln!(
            text,
            "{} ({})",
            sandbox.id,
            sandbox.claimant.as_ref().map_or("unclaimed", |name| name.as_str())
        )?;
        for Check { name, expected, actual, .. } in &sandbox.checks {
            writeln!(
                text,
                "  {}",
                Printable(&format!("{name}: expected {expected}, actual {actual}"))
            )?;
        }
    }
    if preview.cut_off as usize > preview.sandboxes.len() {
        writeln!(text, "Only the first {} are listed.", preview.sandboxes.len())?;
    }
    output.report(&preview, text).map(|()| ExitCode::from(u8::from(preview.cut_off > 0)))
}

pub(super) async fn history(
    workload: &WorkloadName,
    client: &Client,
    output: Output,
) -> anyhow::Result<ExitCode> {
    let versions = client.workloads().versions(workload).await?;
    let row = |it: &WorkloadVersion| {
        [
            it.version.to_string(),
            it.changed_at.to_string(),
            it.changed_by.to_string(),
            it.record.to_string(),
        ]
    };
    output
        .report(&versions, table(["VERSION", "CHANGED", "BY", "RECORD"], versions.iter().map(row)))
        .map(|()| ExitCode::SUCCESS)
}

pub(super) async fn show(
    name: &WorkloadName,
    version: Option<u32>,
    client: &Client,
    output: Output,
) -> anyhow::Result<ExitCode> {
    let workload = client.workloads().get_version(name, version.unwrap_or(0)).await?;
    let version = workload.version;
    let policy = workload.policy().to_toml();
    let text = format!(
        "# Version {version} of workload {name}, on {}.\n{policy}",
        evidence(workload.simulated)
    );
    output
        .report(
            &json!({ "version": version, "policy": policy, "simulated": workload.simulated }),
            text,
        )
        .map(|()| ExitCode::SUCCESS)
}
