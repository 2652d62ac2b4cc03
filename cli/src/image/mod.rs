//! `sealroom image`.

mod build;
mod measure;
mod sign;

use std::process::ExitCode;

use clap::Subcommand;

use crate::output::Output;

#[derive(Debug, Subcommand)]
pub(crate) enum ImageCommand {
    /// Build a manifest into an image, for every platform and vCPU count
    Build(build::Arguments),
    /// Print an image's launch digest
    Measure(measure::Arguments),
    /// Make a key for signing images
    Keygen(sign::KeygenArgs),
    /// Sign an image's reference values: its digests, inputs and SBOM
    Sign(sign::SignArgs),
    /// Check an image's folder against signed reference values
    Verify(sign::VerifyArgs),
}

pub(crate) fn run(command: ImageCommand, json: bool) -> anyhow::Result<ExitCode> {
    let done = match command {
        ImageCommand::Build(arguments) => build::run(arguments, json),
        ImageCommand::Measure(arguments) => measure::run(&arguments, json),
        ImageCommand::Keygen(arguments) => sign::keygen(arguments, Output { json }),
        ImageCommand::Sign(arguments) => sign::sign(arguments, Output { json }),
        ImageCommand::Verify(arguments) => return sign::verify(arguments, Output { json }),
    };
    done.map(|()| ExitCode::SUCCESS)
}
