//! Shell completions and manual pages, made from clap's definition of the command line.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;
use clap::Subcommand;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write a manual page for each command
    Manual {
        /// The folder to write them in
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
}

impl Command {
    pub(super) fn run(self, mut grammar: clap::Command) -> anyhow::Result<()> {
        match self {
            Self::Completions { shell } => {
                // The generator panics if it cannot write.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut grammar, "sealroom", &mut script);
                Ok(io::stdout().write_all(&script)?)
            }
            Self::Manual { out } => std::fs::create_dir_all(&out)
                .and_then(|()| clap_mangen::generate_to(grammar, &out))
                .with_context(|| out.display().to_string()),
        }
    }
}
