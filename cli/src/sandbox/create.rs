//! Creating a sandbox.
//!
//! A workspace is an encrypted ("sealed") copy of `/workspace` that outlives its sandbox. To claim
//! a booted guest is to take it as this client's sandbox, by a signed request to the verifier.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use sealroom_sdk::{Client, Image, LaunchOptions, Sandbox, WorkloadName, WorkspaceName};

use super::values::{mebibytes, pair, seconds};
use crate::interrupt::Interrupt;
use crate::output::{evidence, note, warn};
use crate::progress::waiting;

#[derive(Args, Clone)]
pub(crate) struct CreateArgs {
    /// The workload whose image, policy and secrets apply
    #[arg(long, value_name = "W")]
    pub(crate) workload: WorkloadName,
    /// The number of vCPUs [default: 1]
    #[arg(long, value_name = "N")]
    cpus: Option<u32>,
    /// Memory, such as 512M or 2G. The guest's files count against it [default: the workspace's last, or 512M]
    #[arg(long, value_name = "SIZE", value_parser = mebibytes)]
    memory: Option<u32>,
    /// Put the sandbox's files on an encrypted disk of this size, at most 32 times the memory [default: the workspace's last]
    #[arg(long, value_name = "SIZE", value_parser = mebibytes)]
    disk: Option<u32>,
    /// Start from this sealed workspace, and save changes to it. It is created if it is new
    #[arg(long, value_name = "NAME")]
    pub(crate) workspace: Option<WorkspaceName>,
    /// Save the workspace this often while it changes [default: 300]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, requires = "workspace")]
    checkpoint_interval: Option<Duration>,
    /// Launch this image instead of the workload's. It must still meet the workload's policy
    #[arg(long, value_name = "DIR")]
    image: Option<PathBuf>,
    /// End the sandbox after this long, at most 30 days [default: 3600, and 86400 for a job]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub(crate) lifetime: Option<Duration>,
    /// A label to find the sandbox by
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    label: Vec<(String, String)>,
    /// Make creation idempotent: a repeat with the same ID returns the same sandbox, while that
    /// lives
    #[arg(long, value_name = "ID")]
    pub(crate) request_id: Option<String>,
    /// Label the data that the sandbox will be given. It then reaches only destinations whose rule
    /// lists this label in `cleared_for`
    #[arg(long, value_name = "LABEL")]
    data_label: Vec<sealroom_sdk::rules::Label>,
}

const JOB_LIFETIME: Duration = Duration::from_hours(24);

pub(crate) async fn create(
    arguments: CreateArgs,
    is_job: bool,
    client: &Client,
    interrupt: &mut Interrupt,
) -> anyhow::Result<Sandbox> {
    let mut options = LaunchOptions::default();
    options.cpus = arguments.cpus.unwrap_or(options.cpus);
    options.memory_mib = arguments.memory.unwrap_or(options.memory_mib);
    options.image = arguments.image.as_deref().map(Image::open).transpose()?;
    options.lifetime = arguments.lifetime;
    options.request_id = arguments.request_id;
    options.lifetime = options.lifetime.or(is_job.then_some(JOB_LIFETIME));
    options.disk_mib = arguments.disk.unwrap_or(0);
    options.workspace = arguments.workspace;
    options.job = is_job;
    options.checkpoint_interval = arguments.checkpoint_interval;
    options.labels = arguments.label.into_iter().collect();

    let created = waiting(
        "Starting a sandbox",
        client.create_sandbox_unless(&arguments.workload, &options, interrupt.arrival()),
    )
    .await;
    if let Err(interrupted) = interrupt.check().await {
        // With a request ID the sandbox may belong to an earlier call, and can be found again.
        if let (Ok(sandbox), None) = (created, options.request_id) {
            client.kill(sandbox.id()).await?;
        }
        return Err(interrupted);
    }
    let sandbox = created?;
    if let Err(error) = sandbox.add_data_labels(&arguments.data_label).await {
        if options.request_id.is_none() {
            drop(client.kill(sandbox.id()).await);
        }
        return Err(error.into());
    }
    note(format!("Attested and claimed on {}.", evidence(client.is_simulated())));
    sandbox.notices().iter().for_each(warn);
    Ok(sandbox)
}
