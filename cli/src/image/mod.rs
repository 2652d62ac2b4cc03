//! `sealroom image`.

#[cfg(feature = "sandboxes")]
mod build;
mod diff;
mod inspect;
mod measure;
mod sign;
#[cfg(feature = "sandboxes")]
mod source;

use std::process::ExitCode;

use clap::Subcommand;

#[cfg(feature = "sandboxes")]
pub(crate) use self::source::obtain;
use crate::output::Output;

/// Without the builder, only a built image will do.
#[cfg(not(feature = "sandboxes"))]
pub(crate) async fn obtain(folder: &std::path::Path) -> anyhow::Result<sealroom_image::Image> {
    Ok(sealroom_image::Image::open(folder)?)
}

#[derive(Debug, Subcommand)]
pub(crate) enum ImageCommand {
    /// Build an image from a manifest, a Dockerfile or a container image, for every platform and vCPU count
    #[cfg(feature = "sandboxes")]
    Build(build::Arguments),
    /// Pin an image's inputs by their hashes
    #[cfg(feature = "sandboxes")]
    Lock(build::LockArguments),
    /// Compile the guest's kernel from pinned source and tools
    #[cfg(feature = "sandboxes")]
    Kernel(build::KernelArguments),
    /// Print an image's launch digest
    Measure(measure::Arguments),
    /// Show each measured page, and the files whose hashes it holds
    Inspect(inspect::Arguments),
    /// Say why two images' launch digests differ, down to the file
    Diff(diff::Arguments),
    /// Make a key for signing images
    Keygen(sign::KeygenArgs),
    /// Sign an image's reference values: its digests, inputs and SBOM
    Sign(sign::SignArgs),
    /// Check an image's folder against signed reference values
    Verify(sign::VerifyArgs),
}

pub(crate) fn run(command: ImageCommand, json: bool) -> anyhow::Result<ExitCode> {
    let done = match command {
        #[cfg(feature = "sandboxes")]
        ImageCommand::Build(arguments) => build::run(arguments, json),
        ImageCommand::Measure(arguments) => measure::run(&arguments, json),
        #[cfg(feature = "sandboxes")]
        ImageCommand::Lock(arguments) => build::lock(arguments, Output { json }),
        #[cfg(feature = "sandboxes")]
        ImageCommand::Kernel(arguments) => build::kernel(arguments, Output { json }),
        ImageCommand::Inspect(arguments) => inspect::run(&arguments, Output { json }),
        ImageCommand::Diff(arguments) => return diff::run(&arguments, Output { json }),
        ImageCommand::Keygen(arguments) => sign::keygen(arguments, Output { json }),
        ImageCommand::Sign(arguments) => sign::sign(arguments, Output { json }),
        ImageCommand::Verify(arguments) => return sign::verify(arguments, Output { json }),
    };
    done.map(|()| ExitCode::SUCCESS)
}
