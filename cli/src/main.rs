//! The `sealroom` command.
#![forbid(unsafe_code)]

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
mod transfer;
#[cfg(feature = "sandboxes")]
mod workload;
#[cfg(feature = "sandboxes")]
mod workspace;

use std::process::ExitCode;

use sealroom_sdk::{ErrorKind, Party};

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
        if let Some(advice) = kind.and_then(advice) {
            output::note(format_args!("Next: {advice}"));
        }
        failure
    })
}

fn advice(kind: ErrorKind) -> Option<&'static str> {
    Some(match kind {
        ErrorKind::Unavailable(Party::Verifier | Party::Host) => {
            "try again, or check the address in client.toml. `sealroom dev up --state DIR` starts a stack that is down."
        }
        ErrorKind::Unavailable(_) => {
            "try again. `sealroom sandbox show ID` tells whether the sandbox has ended."
        }
        ErrorKind::Attestation => {
            "if you meant to change the image or the platform, `sealroom workload update` accepts it. If not, distrust this host."
        }
        ErrorKind::Boot => {
            "`sealroom doctor --launch` on the host tries a guest, and names the fault."
        }
        _ => return None,
    })
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A read of standard input cannot be cancelled, and must not keep the command from ending.
    runtime.shutdown_background();
    outcome
}
