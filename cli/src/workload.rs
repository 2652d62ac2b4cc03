//! `sealroom workload`.

use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, Subcommand};
use sealroom_appraisal::Policy;
use sealroom_formats::file;
use sealroom_sdk::{Client, ClientName, Image, WorkloadName, WorkloadOptions};

use crate::output::{Output, evidence};

#[derive(Subcommand)]
pub(crate) enum WorkloadCommand {
    /// Pin an image and a policy under a name
    Create(CreateArgs),
}

#[derive(Args)]
pub(crate) struct CreateArgs {
    /// The workload's name
    name: WorkloadName,
    /// A folder from `image build` [default: the configuration's image]
    #[arg(long, value_name = "DIR")]
    image: Option<PathBuf>,
    /// An appraisal policy in place of the default
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Another client that may create its sandboxes, and so read its secrets
    #[arg(long, value_name = "NAME")]
    allow_client: Vec<ClientName>,
    /// Change the workload if it exists, and keep its secrets
    #[arg(long)]
    replace: bool,
}

pub(crate) async fn run(
    WorkloadCommand::Create(arguments): WorkloadCommand,
    client: &Client,
    output: Output,
) -> anyhow::Result<()> {
    let folder = arguments.image.as_deref().or(client.default_image());
    let image =
        Image::open(folder.context("the configuration names no default image; give --image")?)?;
    let mut options = WorkloadOptions::default();
    options.clients = arguments.allow_client;
    options.replace = arguments.replace;
    if let Some(path) = arguments.policy {
        let policy = Policy::from_toml(&file::read(&path, file::MAX_TOML_BYTES)?);
        options.policy = Some(policy.with_context(|| path.display().to_string())?);
    }
    let workload = client.create_workload(&arguments.name, &image, &options).await?;
    let (name, image) = (&workload.name, workload.image_id.to_string());
    output.done(
        &workload,
        format!("Workload {name} accepts image {image:.12} on {}.", evidence(workload.simulated)),
    )
}
