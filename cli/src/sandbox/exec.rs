//! Running a command with this process's streams.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use sealroom_sdk::{Command, Sandbox};
use tokio::io::{stderr, stdin, stdout};

use crate::output::note;

#[derive(Args)]
pub(crate) struct CommandArgs {
    /// Kill the command after this long, and exit 124
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// The program and its arguments. No shell reads them
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub(super) async fn exec(
    CommandArgs { timeout, command }: CommandArgs,
    sandbox: &Sandbox,
) -> anyhow::Result<ExitCode> {
    let mut command = Command::new(command.into_iter().map(OsString::into_encoded_bytes));
    if let Some(timeout) = timeout {
        command = command.timeout(timeout);
    }
    let exit = sandbox.exec(&command, stdin(), stdout(), stderr()).await?;
    if exit.timed_out {
        note("error: the command timed out and was killed");
    }
    Ok(exit.code.into())
}

fn seconds(text: &str) -> Result<Duration, String> {
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "expected a number of seconds above zero".to_owned())
}
