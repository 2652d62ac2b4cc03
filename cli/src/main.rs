//! The `sealroom` command.
#![forbid(unsafe_code)]

mod advice;
mod audit;
mod certs;
mod colour;
mod commands;
mod credential;
mod did;
mod image;
mod input;
mod inspect;
mod interrupt;
mod measure;
mod output;
mod policy;
mod progress;
mod table;
mod verify;

#[cfg(feature = "sandboxes")]
mod agent;
#[cfg(feature = "sandboxes")]
mod approvals;
#[cfg(feature = "sandboxes")]
mod clients;
#[cfg(feature = "sandboxes")]
mod confirmation;
#[cfg(feature = "sandboxes")]
mod dev;
#[cfg(feature = "sandboxes")]
mod doctor;
#[cfg(feature = "sandboxes")]
mod gateway;
#[cfg(feature = "sandboxes")]
mod job;
#[cfg(feature = "sandboxes")]
mod mcp;
#[cfg(feature = "sandboxes")]
mod programs;
#[cfg(feature = "sandboxes")]
mod rules;
#[cfg(feature = "sandboxes")]
mod sandbox;
#[cfg(feature = "sandboxes")]
mod secret;
#[cfg(feature = "sandboxes")]
mod sinks;
#[cfg(feature = "sandboxes")]
mod transfer;
#[cfg(feature = "sandboxes")]
mod workload;
#[cfg(feature = "sandboxes")]
mod workspace;

use std::process::ExitCode;

use sealroom_sdk::ErrorKind;

use crate::commands::Cli;
use crate::interrupt::Interrupted;

const INTERRUPTED: u8 = 130;
const OUTPUT_CLOSED: u8 = 141;

fn main() -> ExitCode {
    let cli = Cli::from_arguments();
    let failure = cli.failure();
    cli.run().unwrap_or_else(|error| {
        if error.is::<Interrupted>() {
            return ExitCode::from(INTERRUPTED);
        }
        let kind = error.downcast_ref().map(sealroom_sdk::Error::kind);
        let is_closed = |error: &std::io::Error| error.kind() == std::io::ErrorKind::BrokenPipe;
        if kind == Some(ErrorKind::OutputClosed) || error.downcast_ref().is_some_and(is_closed) {
            return ExitCode::from(OUTPUT_CLOSED);
        }
        output::error(format_args!("{error:#}"));
        if let Some(advice) = error.downcast_ref().and_then(advice::after) {
            output::note(format_args!("Next: {advice}"));
        }
        failure
    })
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A read of standard input cannot be cancelled, and must not keep the command from ending.
    runtime.shutdown_background();
    outcome
}
