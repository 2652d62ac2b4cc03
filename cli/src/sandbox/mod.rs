//! `sealroom sandbox` and `sealroom run`.

mod copy;
mod create;
mod exec;
mod identity;
mod show;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{Args, Subcommand};
use sealroom_sdk::{Client, SandboxId};

use crate::interrupt::Interrupt;
use crate::output::{Output, evidence, note};

#[derive(Subcommand)]
pub(crate) enum SandboxCommand {
    /// Launch, attest and claim a sandbox, and print its ID
    Create(create::CreateArgs),
    /// Run a command, passing its streams and exit code through
    Exec(ExecArgs),
    /// Copy a file in (FILE ID:PATH) or out (ID:PATH FILE)
    Cp(copy::CopyArgs),
    /// List sandboxes, as the verifier knows them
    List {
        /// Include killed sandboxes
        #[arg(long)]
        all: bool,
    },
    /// Show a sandbox and what was checked
    Show {
        /// The sandbox
        id: SandboxId,
    },
    /// Show a sandbox's SPIFFE ID and DIDs, and save its public documents
    Identity(identity::IdentityArgs),
    /// Revoke a sandbox and stop its VM
    Kill {
        /// The sandbox
        id: SandboxId,
    },
}

#[derive(Args)]
pub(crate) struct ExecArgs {
    /// The sandbox
    id: SandboxId,
    #[command(flatten)]
    command: exec::CommandArgs,
}

#[derive(Args)]
pub(crate) struct RunArgs {
    #[command(flatten)]
    sandbox: create::CreateArgs,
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
            let id = create::create(arguments, client, &mut Interrupt::catch()?).await?.id();
            if output.json {
                output.report(&client.sandbox(id).await?, "")?;
            } else {
                output.report(&(), id)?;
            }
        }
        SandboxCommand::Exec(ExecArgs { id, command }) => {
            let sandbox = client.connect(id).await?;
            // In a pipe, standard error belongs to the command alone.
            if client.is_simulated() && std::io::stderr().is_terminal() {
                note(format!("Attested on {}.", evidence(true)));
            }
            return exec::exec(command, &sandbox).await;
        }
        SandboxCommand::Cp(arguments) => {
            Interrupt::catch()?.guard(copy::copy(arguments, client, output)).await?
        }
        SandboxCommand::List { all } => {
            let sandboxes = client.sandboxes(all).await?;
            output.report(&sandboxes, show::Table(&sandboxes))?;
        }
        SandboxCommand::Show { id } => {
            let sandbox = client.sandbox(id).await?;
            output.report(&sandbox, show::Details(&sandbox))?;
        }
        SandboxCommand::Identity(arguments) => {
            identity::identity(arguments, client, output).await?
        }
        SandboxCommand::Kill { id } => {
            output.done(&client.kill(id).await?, format!("Sandbox {id} is killed."))?
        }
    }
    Ok(ExitCode::SUCCESS)
}

pub(crate) async fn run_once(arguments: RunArgs, client: &Client) -> anyhow::Result<ExitCode> {
    let mut interrupt = Interrupt::catch()?;
    let sandbox = create::create(arguments.sandbox, client, &mut interrupt).await?;
    let outcome = interrupt.guard(exec::exec(arguments.command, &sandbox)).await;
    if let Err(error) = client.kill(sandbox.id()).await {
        note(format!("warning: sandbox {} may still be running: {error}", sandbox.id()));
    }
    outcome
}
