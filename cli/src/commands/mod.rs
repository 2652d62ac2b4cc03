//! The command line's grammar.

mod auditing;
mod examples;
mod generated;
#[cfg(feature = "sandboxes")]
mod operating;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use sealroom_sdk::Client;

use crate::measure::MeasureArgs;
use crate::output::Output;
use crate::verify::VerifyArgs;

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

/// The grammar of one command that takes only milliseconds, which building the whole would add to.
fn grammar_of(name: &OsStr) -> Option<clap::Command> {
    let command = match name.to_str()? {
        "measure" => MeasureArgs::augment_args(clap::Command::new("measure")),
        #[cfg(feature = "sandboxes")]
        "run" => crate::sandbox::RunArgs::augment_args(clap::Command::new("run")),
        "verify" => VerifyArgs::augment_args(clap::Command::new("verify")),
        _ => return None,
    };
    Some(Settings::augment_args(clap::Command::new("sealroom")).subcommand(command))
}

impl Cli {
    /// Exits on bad usage, and after help.
    pub(crate) fn from_arguments() -> Self {
        // Help and complaints come from the whole grammar.
        let quick = std::env::args_os().nth(1).and_then(|name| grammar_of(&name));
        let matches = quick.and_then(|grammar| grammar.try_get_matches().ok());
        Self::from_arg_matches(&matches.unwrap_or_else(|| grammar().get_matches()))
            .unwrap_or_else(|error| error.exit())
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

#[cfg(all(test, feature = "sandboxes"))]
mod tests {
    use super::*;

    #[test]
    fn the_grammar_of_one_command_takes_what_the_whole_takes() {
        for name in ["measure", "run", "verify"] {
            let [one, whole] =
                [grammar_of(name.as_ref()).unwrap(), grammar()].map(|mut grammar| {
                    grammar.build();
                    let command = grammar.find_subcommand(name).unwrap();
                    let arguments = command.get_arguments().filter(|it| it.get_id() != "help");
                    let arguments = Vec::from_iter(arguments.map(|it| format!("{it:?}")));
                    (arguments, Vec::from_iter(command.get_groups().cloned()))
                });
            assert_eq!(one, whole);
        }
    }
}
