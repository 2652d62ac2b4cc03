//! `sealroom sandbox`.
//!
//! A workspace is an encrypted ("sealed") copy of `/workspace` that outlives its sandbox. To claim
//! a booted guest is to take it as this client's sandbox, by a signed request to the verifier.

mod code;
mod commands;
mod copy;
pub(crate) mod create;
mod exec;
mod files;
mod forward;
mod identity;
mod once;
mod show;
mod terminal;
pub(crate) mod values;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Subcommand};
use sealroom_sdk::{Client, Filter, Sandbox, SandboxId};

pub(crate) use self::once::{RunArgs, run_once};
use crate::interrupt::Interrupt;
use crate::output::{Output, evidence, note};
use crate::progress::waiting;

#[derive(Subcommand)]
pub(crate) enum SandboxCommand {
    /// Launch, attest and claim a sandbox, and print its ID
    Create(create::CreateArgs),
    /// Run a command, passing its streams and exit code through
    Exec(ExecArgs),
    /// Open a shell on a terminal
    Shell {
        /// The sandbox
        id: SandboxId,
    },
    /// List the running commands, and background commands that ended recently
    Ps {
        /// The sandbox
        id: SandboxId,
    },
    /// Follow a background command. Ctrl-C, or Ctrl-] on a terminal, leaves it running
    Attach {
        /// The sandbox
        id: SandboxId,
        /// The command's number
        command: u64,
    },
    /// Send a signal to a command
    Signal(commands::SignalArgs),
    /// Run Python, JavaScript or bash in a context that keeps its state
    #[command(visible_alias = "python")]
    Code(code::CodeArgs),
    /// Copy a file or a folder in (FILE ID:PATH) or out (ID:PATH FILE)
    Cp(copy::CopyArgs),
    #[command(flatten)]
    Files(files::FileCommand),
    /// Forward connections from this machine's loopback to a port in the sandbox
    Forward(forward::ForwardArgs),
    /// List sandboxes, as the verifier knows them
    List {
        /// Include those that were killed or have expired
        #[arg(long)]
        all: bool,
        /// Only those with this label
        #[arg(long, value_name = "KEY=VALUE", value_parser = values::pair)]
        label: Vec<(String, String)>,
    },
    /// Show a sandbox and what was checked
    Show {
        /// The sandbox
        id: SandboxId,
    },
    /// Show the processor time, memory and files that a sandbox uses
    Usage {
        /// The sandbox
        id: SandboxId,
    },
    /// Show the guest's diagnostic log
    Logs {
        /// The sandbox
        id: SandboxId,
    },
    /// Show a sandbox's SPIFFE ID and DIDs, and save its public documents
    Identity(identity::IdentityArgs),
    /// Extend a sandbox's lifetime
    Extend {
        /// The sandbox
        id: SandboxId,
        /// Let it live at least this long from now
        #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
        lifetime: Duration,
    },
    /// Save a sandbox's workspace, and keep the sandbox running
    Checkpoint {
        /// The sandbox
        id: SandboxId,
    },
    /// Seal a sandbox's workspace, and end the sandbox
    Pause {
        /// The sandbox
        id: SandboxId,
    },
    /// Revoke a sandbox and stop its VM. A workspace's unsaved changes are listed and discarded
    Kill {
        /// The sandbox
        id: SandboxId,
    },
}

#[derive(Args)]
pub(crate) struct ExecArgs {
    /// The sandbox
    id: SandboxId,
    /// Print the command's number and return, for `sandbox attach`
    #[arg(long)]
    background: bool,
    #[command(flatten)]
    command: exec::CommandArgs,
}

pub(crate) async fn run(
    command: SandboxCommand,
    client: &Client,
    output: Output,
) -> anyhow::Result<ExitCode> {
    match command {
        SandboxCommand::Create(arguments) => {
            let id = create::create(arguments, false, client, &mut Interrupt::catch()?).await?.id();
            if output.json {
                output.report(&client.sandbox(id).await?, "")?;
            } else {
                output.report(&(), id)?;
            }
        }
        SandboxCommand::Exec(ExecArgs { id, background: true, command }) => {
            let number =
                connect(client, id).await?.start(&command.command().background()).await?.id();
            output.report(
                &serde_json::json!({ "command": number, "simulated": client.is_simulated() }),
                number,
            )?;
        }
        SandboxCommand::Exec(ExecArgs { id, command, .. }) => {
            let sandbox = connect(client, id).await?;
            return explained(client, id, exec::exec(&command.command(), &sandbox).await).await;
        }
        SandboxCommand::Shell { id } => {
            let sandbox = connect(client, id).await?;
            return explained(client, id, exec::exec(&exec::shell(), &sandbox).await).await;
        }
        SandboxCommand::Attach { id, command } => {
            let sandbox = connect(client, id).await?;
            return explained(client, id, exec::attach(command, &sandbox).await).await;
        }
        SandboxCommand::Ps { id } => commands::list(&connect(client, id).await?, output).await?,
        SandboxCommand::Signal(arguments) => commands::signal(arguments, client, output).await?,
        SandboxCommand::Code(arguments) => {
            return explained(client, arguments.id, code::run(arguments, client, output).await)
                .await;
        }
        SandboxCommand::Cp(arguments) => {
            Interrupt::catch()?.guard(copy::copy(arguments, client, output)).await?
        }
        SandboxCommand::Files(command) => files::run(command, client, output).await?,
        SandboxCommand::Forward(arguments) => forward::forward(arguments, client, output).await?,
        SandboxCommand::List { all, label } => {
            let mut filter = Filter::default();
            filter.include_ended = all;
            filter.labels = label.into_iter().collect();
            let sandboxes = client.sandboxes(&filter).await?;
            output.report(&sandboxes, show::list(&sandboxes))?;
        }
        SandboxCommand::Show { id } => {
            let sandbox = client.sandbox(id).await?;
            output.report(&sandbox, show::Details(&sandbox))?;
        }
        SandboxCommand::Usage { id } => {
            let usage = connect(client, id).await?.usage().await?;
            output.report(&usage, show::usage(&usage))?;
        }
        SandboxCommand::Logs { id } => {
            let lines = connect(client, id).await?.logs().await?;
            let text = Vec::from_iter(lines.iter().map(ToString::to_string)).join("\n");
            let value = serde_json::json!({ "lines": lines, "simulated": client.is_simulated() });
            output.report(&value, text)?;
        }
        SandboxCommand::Identity(arguments) => {
            identity::identity(arguments, client, output).await?
        }
        SandboxCommand::Extend { id, lifetime } => {
            let sandbox = client.extend(id, lifetime).await?;
            output.done(&sandbox, format!("Sandbox {id} ends at {}.", show::end(&sandbox)))?;
        }
        SandboxCommand::Checkpoint { id } => {
            let saved = waiting("Sealing the workspace", client.checkpoint_workspace(id)).await?;
            output.done(&saved, crate::workspace::describe(&saved))?;
        }
        SandboxCommand::Pause { id } => {
            let paused = waiting("Sealing the workspace", client.pause(id)).await?;
            output.done(&paused, crate::workspace::describe(&paused))?;
        }
        SandboxCommand::Kill { id } => {
            let killed = client.kill(id).await?;
            let unsaved = killed.unsaved.as_ref().map(|it| format!("\n{it}")).unwrap_or_default();
            output.done(&killed, format!("Sandbox {id} is killed.{unsaved}"))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn connect(client: &Client, id: SandboxId) -> anyhow::Result<Sandbox> {
    let sandbox = client.connect(id).await?;
    // In a pipe, standard error belongs to the command alone.
    if client.is_simulated() && std::io::stderr().is_terminal() {
        note(format!("Attested on {}.", evidence(true)));
    }
    Ok(sandbox)
}

/// A connection that was lost because the sandbox has ended becomes an error that says how.
pub(crate) async fn explained<T>(
    client: &Client,
    id: SandboxId,
    outcome: anyhow::Result<T>,
) -> anyhow::Result<T> {
    match outcome.map_err(anyhow::Error::downcast) {
        Ok(value) => Ok(value),
        Err(Ok(error)) => Err(client.explain_loss(id, error).await.into()),
        Err(Err(other)) => Err(other),
    }
}
