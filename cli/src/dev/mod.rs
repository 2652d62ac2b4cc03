//! `sealroom dev`: a verifier and hostd on this machine, in the background. The pair is called a
//! stack.

mod daemon;
mod host;
mod stack;

use std::path::PathBuf;

use anyhow::ensure;
use clap::{Args, Subcommand};
use sealroom_sdk::TrustDomain;

pub(crate) use self::host::{Finding, HostArgs, HostCheck, PatchLevels};
pub(crate) use self::stack::Stack;
use crate::interrupt::Interrupt;
use crate::output::{Output, note};

#[derive(Subcommand)]
pub(crate) enum DevCommand {
    /// Start the stack, and write DIR/client.toml and DIR/trust.pem
    Up(UpArgs),
    /// Federate two running stacks, and let their hosts relay calls between sandboxes
    Link {
        /// One stack's folder
        #[arg(long, value_name = "DIR")]
        state: PathBuf,
        /// The other stack's folder
        #[arg(long, value_name = "DIR")]
        with: PathBuf,
    },
    /// Stop the stack and its sandboxes. Workspaces are saved first, and stay in DIR with workloads and secrets
    Down {
        /// The stack's folder
        #[arg(long, value_name = "DIR")]
        state: PathBuf,
        /// Discard the workspaces' unsaved changes
        #[arg(long)]
        discard: bool,
    },
}

#[derive(Args)]
pub(crate) struct UpArgs {
    /// The stack's folder, made if missing
    #[arg(long, value_name = "DIR")]
    state: PathBuf,
    /// The name of a new stack's trust domain [default: simulated.sealroom.test]
    #[arg(long, value_name = "NAME")]
    trust_domain: Option<TrustDomain>,
    /// How many pre-booted guests a workload keeps ready once it has been used [default: 1]
    #[arg(long, env = "SEALROOM_WARM", value_name = "N")]
    warm: Option<u8>,
    #[command(flatten)]
    host: HostArgs,
}

pub(crate) async fn run(command: DevCommand, output: Output) -> anyhow::Result<()> {
    match command {
        DevCommand::Up(arguments) => up(&arguments, output).await,
        DevCommand::Link { state, with } => {
            // One folder is locked at a time, so that no two commands wait for each other.
            let one = Stack::running(&state)?.contact()?;
            let other = Stack::running(&with)?.contact()?;
            ensure!(
                one.domain != other.domain,
                "both stacks are of {}; start one with --trust-domain NAME",
                one.domain
            );
            Stack::running(&state)?.federate_with(&other).await?;
            Stack::running(&with)?.federate_with(&one).await?;
            output.done(
                &serde_json::json!({ "linked": [one.domain, other.domain], "simulated": Stack::running(&state)?.is_simulated()? }),
                "The stacks are linked.",
            )
        }
        DevCommand::Down { state, discard } => {
            ensure!(state.is_dir(), "{} is not a folder", state.display());
            let stack = Stack::lock(&state)?;
            if !discard {
                stack.save_workspaces().await?;
            }
            stack.kill_sandboxes().await;
            stack.stop().await?;
            let simulated = stack.is_simulated()?;
            output.done(
                &serde_json::json!({ "running": false, "simulated": simulated }),
                if simulated { "The simulated stack is down." } else { "The stack is down." },
            )
        }
    }
}

async fn up(arguments: &UpArgs, output: Output) -> anyhow::Result<()> {
    let stack = Stack::lock(&arguments.state)?;
    stack.require_domain(arguments.trust_domain.as_ref(), arguments.host.backend)?;
    if let Some(warm) = arguments.warm {
        stack.require_warm(warm)?;
    }
    if !stack.is_running()? {
        let warm = arguments.warm.unwrap_or(1);
        let mut interrupt = Interrupt::catch()?;
        if let Err(error) = interrupt
            .guard(stack.start(arguments.trust_domain.as_ref(), &arguments.host, warm))
            .await
        {
            stack.stop().await?;
            return Err(error);
        }
    }
    let config = stack.client_config();
    let simulated = stack.is_simulated()?;
    note(if simulated {
        "The simulated stack is up. Simulation gives no confidentiality."
    } else {
        "The stack is up. Its verifier is on the host, so it keeps nothing from this machine's root."
    });
    let quoted = config.to_string_lossy().replace('\'', r"'\''");
    output.report(
        &serde_json::json!({ "running": true, "simulated": simulated, "config": config, "trust": stack.trust_bundle(), "web": stack.web_address()?, "metrics": stack.metrics_address()? }),
        format!("export SEALROOM_CONFIG='{quoted}'"),
    )
}
