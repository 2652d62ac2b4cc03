//! Running a command with this process's streams.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use sealroom_sdk::{Command, Exit, Sandbox};
use tokio::io::{stderr, stdin, stdout};

use super::terminal;
use super::values::{pair, seconds};
use crate::output::note;

#[derive(Args)]
pub(crate) struct CommandArgs {
    /// Kill the command and all that it started after this long, and exit 124
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// Set an environment variable
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    env: Vec<(String, String)>,
    /// Start in this folder [default: /workspace, or a container's WorkingDir]
    #[arg(long, value_name = "PATH")]
    dir: Option<String>,
    /// Run as this user, such as root
    #[arg(long, value_name = "USER[:GROUP]")]
    user: Option<String>,
    /// Restrict the command to one of the workload's command manifests: named lists of the paths,
    /// secrets and hosts that it may use
    #[arg(long, value_name = "NAME")]
    manifest: Option<String>,
    /// Give the command a terminal
    #[arg(long)]
    tty: bool,
    /// The program and its arguments. No shell reads them
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl CommandArgs {
    pub(super) fn command(self) -> Command {
        let command = Command::new(self.command.into_iter().map(OsString::into_encoded_bytes))
            .directory(self.dir.unwrap_or_default())
            .user(self.user.unwrap_or_default())
            .manifest(self.manifest.unwrap_or_default());
        let command =
            self.env.into_iter().fold(command, |command, (name, value)| command.env(name, value));
        let command = self.timeout.into_iter().fold(command, Command::timeout);
        if self.tty { on_terminal(command) } else { command }
    }
}

fn on_terminal(command: Command) -> Command {
    let (rows, columns) = terminal::size();
    command.terminal(rows, columns)
}

pub(super) fn shell() -> Command {
    on_terminal(Command::shell(r#"exec "$(command -v bash || echo sh)""#))
}

pub(super) async fn exec(command: &Command, sandbox: &Sandbox) -> anyhow::Result<ExitCode> {
    let process = sandbox.start(command).await?;
    if process.has_terminal() {
        return terminal::relay(process, sandbox, false).await.map(conclude);
    }
    Ok(conclude(process.relay(stdin(), stdout(), stderr()).await?))
}

pub(super) async fn attach(command: u64, sandbox: &Sandbox) -> anyhow::Result<ExitCode> {
    let process = sandbox.attach(command, 0).await?;
    if process.offset() > 0 {
        note(format!("warning: the first {} bytes of its output were not kept", process.offset()));
    }
    if process.has_terminal() {
        return terminal::relay(process, sandbox, true).await.map(conclude);
    }
    Ok(conclude(process.relay(stdin(), stdout(), stderr()).await?))
}

fn conclude(exit: Exit) -> ExitCode {
    if exit.timed_out {
        note("error: the command timed out and was killed");
    } else if exit.out_of_memory {
        note(
            "error: the command ran out of memory and was killed; a sandbox gets more with --memory",
        );
    } else if exit.out_of_processes {
        note("error: the command started too many processes");
    }
    exit.code.into()
}
