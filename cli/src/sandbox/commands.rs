//! `sealroom sandbox ps` and `signal`.

use clap::Args;
use sealroom_sdk::{Client, CommandInfo, Sandbox, SandboxId};

use crate::output::Output;
use crate::table::table;

/// Linux's signal numbers, which the guest uses whatever this machine's are.
const SIGNALS: [(&str, u8); 9] = [
    ("HUP", 1),
    ("INT", 2),
    ("QUIT", 3),
    ("KILL", 9),
    ("USR1", 10),
    ("USR2", 12),
    ("TERM", 15),
    ("CONT", 18),
    ("STOP", 19),
];

#[derive(Args)]
pub(crate) struct SignalArgs {
    /// The sandbox
    id: SandboxId,
    /// The command's number
    command: u64,
    /// A signal's name or number. KILL reaches every process that the command started
    #[arg(default_value = "TERM", value_parser = number_of)]
    signal: u8,
}

fn number_of(text: &str) -> Result<u8, String> {
    let upper = text.to_ascii_uppercase();
    let named = SIGNALS
        .iter()
        .find(|(name, _)| *name == upper.trim_start_matches("SIG"))
        .map(|(_, number)| *number);
    named.or(text.parse().ok()).ok_or_else(|| {
        format!("expected a number or one of {}", SIGNALS.map(|(name, _)| name).join(", "))
    })
}

pub(super) async fn signal(
    SignalArgs { id, command, signal }: SignalArgs,
    client: &Client,
    output: Output,
) -> anyhow::Result<()> {
    super::connect(client, id).await?.signal(command, signal).await?;
    output.done(
        &serde_json::json!({ "command": command, "signal": signal }),
        format!("Command {command} got signal {signal}."),
    )
}

pub(super) async fn list(sandbox: &Sandbox, output: Output) -> anyhow::Result<()> {
    let commands = sandbox.commands().await?;
    let row = |it: &CommandInfo| {
        let state = it
            .exit
            .map_or(if it.background { "background" } else { "running" }.to_owned(), |exit| {
                format!("exited {}", exit.code)
            });
        [it.id.to_string(), state, it.command.clone()]
    };
    output.report(&commands, table(["NUMBER", "STATE", "COMMAND"], commands.iter().map(row)))
}
