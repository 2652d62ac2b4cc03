//! `sealroom run`.
//!
//! If the sandbox has a workspace (a saved, encrypted copy of `/workspace`), it is paused instead
//! of killed, which saves the workspace first.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::Args;
use sealroom_sdk::{Client, ErrorKind, Paused, SandboxId};

use super::{create, exec, explained};
use crate::interrupt::{Interrupt, Interrupted};
use crate::output::{note, warn};
use crate::progress::waiting;

/// How long to retry while hostd or the verifier is unavailable.
const RETRY_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

#[derive(Args)]
pub(crate) struct RunArgs {
    #[command(flatten)]
    sandbox: create::CreateArgs,
    #[command(flatten)]
    command: exec::CommandArgs,
}

pub(crate) async fn run_once(arguments: RunArgs, client: &Client) -> anyhow::Result<ExitCode> {
    let mut interrupt = Interrupt::catch()?;
    let has_workspace = arguments.sandbox.workspace.is_some();
    let sandbox = create::create(arguments.sandbox, false, client, &mut interrupt).await?;
    let id = sandbox.id();
    let work = async {
        explained(client, id, exec::exec(&arguments.command.command(), &sandbox).await).await
    };
    let outcome = interrupt.guard(work).await;
    if !has_workspace {
        if let Err(error) = client.dispose(sandbox).await {
            warn(format_args!("sandbox {id} may still be running: {error}"));
        }
        return outcome;
    }
    drop(sandbox);
    let advice =
        format!("sandbox {id} is left running; `sealroom sandbox pause {id}` saves its workspace");
    match Interrupt::catch()?.guard(waiting("Sealing the workspace", pause(client, id))).await {
        Ok(paused) => note(crate::workspace::describe(&paused)),
        Err(error) if error.is::<Interrupted>() => return Err(error).inspect_err(|_| warn(advice)),
        // The sandbox has ended by itself, and the error says what it saved.
        Err(error)
            if error.downcast_ref().map(sealroom_sdk::Error::kind) == Some(ErrorKind::NotFound) =>
        {
            return Err(error);
        }
        Err(error) => return Err(error).context(advice),
    }
    outcome
}

async fn pause(client: &Client, id: SandboxId) -> Result<Paused, sealroom_sdk::Error> {
    let start = Instant::now();
    loop {
        match client.pause(id).await {
            Err(error)
                if matches!(error.kind(), ErrorKind::Unavailable(_))
                    && start.elapsed() < RETRY_TIMEOUT =>
            {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            outcome => return outcome,
        }
    }
}
