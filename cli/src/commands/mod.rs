//! The command line's grammar.

mod auditing;
mod examples;
mod generated;
#[cfg(feature = "sandboxes")]
mod operating;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use sealroom_sdk::Client;

use crate::output::Output;

/// Confidential sandboxes in measured SEV-SNP microVMs.
#[derive(Parser)]
#[command(name = "sealroom", version)]
pub(crate) struct Cli {
    #[command(flatten)]
    settings: Settings,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args)]
struct Settings {
    /// Report as JSON
    #[arg(long, global = true)]
    json: bool,
    /// The client's configuration, as `dev up` writes it
    #[arg(long, global = true, env = "SEALROOM_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    #[cfg(feature = "sandboxes")]
    #[command(flatten)]
    Operating(Box<operating::Command>),
    #[command(flatten)]
    Auditing(Box<auditing::Command>),
    #[command(flatten)]
    Generated(generated::Command),
}

impl Settings {
    fn output(&self) -> Output {
        Output { json: self.json }
    }

    fn config(&self) -> anyhow::Result<&Path> {
        self.config.as_deref().context(
            "set SEALROOM_CONFIG to a client.toml; `sealroom dev up --state DIR` writes one",
        )
    }

    fn client(&self) -> anyhow::Result<Client> {
        Ok(Client::from_config(self.config()?)?)
    }
}

fn grammar() -> clap::Command {
    examples::add_to(Cli::command())
}

impl Cli {
    /// Exits on bad usage, and after help.
    pub(crate) fn from_arguments() -> Self {
        Self::from_arg_matches(&grammar().get_matches()).unwrap_or_else(|error| error.exit())
    }

    /// The exit code if [`Self::run`] fails.
    pub(crate) fn failure(&self) -> ExitCode {
        match &self.command {
            #[cfg(feature = "sandboxes")]
            Command::Operating(command) => command.failure(),
            Command::Auditing(command) => command.failure(),
            Command::Generated(_) => ExitCode::FAILURE,
        }
    }

    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        match self.command {
            #[cfg(feature = "sandboxes")]
            Command::Operating(command) => command.run(&self.settings),
            Command::Auditing(command) => command.run(&self.settings),
            Command::Generated(command) => command.run(grammar()).map(|()| ExitCode::SUCCESS),
        }
    }
}
