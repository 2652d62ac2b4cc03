//! `sealroom image`.

mod build;
mod measure;

use clap::Subcommand;

#[derive(Debug, Subcommand)]
pub(crate) enum ImageCommand {
    /// Build a manifest into an image, for every platform and vCPU count
    Build(build::Arguments),
    /// Print an image's launch digest
    Measure(measure::Arguments),
}

pub(crate) fn run(command: ImageCommand, json: bool) -> anyhow::Result<()> {
    match command {
        ImageCommand::Build(arguments) => build::run(arguments, json),
        ImageCommand::Measure(arguments) => measure::run(&arguments, json),
    }
}
