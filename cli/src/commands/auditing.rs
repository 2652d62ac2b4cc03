//! The commands that check evidence. They build without the `sandboxes` feature.

use std::process::ExitCode;

use clap::Subcommand;

use super::Settings;
use crate::image::ImageCommand;
use crate::{audit, certs, credential, did, image, inspect, measure, policy, verify};

const BAD_INPUT: u8 = 2;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Check a job's receipt, offline
    #[command(subcommand)]
    Receipt(verify::ReceiptCommand),
    /// Check sandboxes' Verifiable Credentials
    #[command(subcommand)]
    Credential(credential::CredentialCommand),
    /// Resolve decentralised identifiers
    #[command(subcommand)]
    Did(did::DidCommand),
    /// Build and measure images
    #[command(subcommand)]
    Image(image::ImageCommand),
    /// Compute the launch digest of a guest that boots OVMF
    Measure(measure::MeasureArgs),
    /// Verify an SEV-SNP attestation report, or a folder of them
    Verify(verify::VerifyArgs),
    /// Decode each field of a report, without verifying it
    Inspect(inspect::InspectArgs),
    /// Compare two reports field by field, without verifying them
    Diff(inspect::DiffArgs),
    /// Export, check, search and witness the verifier's log
    #[command(subcommand)]
    Audit(audit::AuditCommand),
    /// Create, check or try an appraisal policy
    #[command(subcommand)]
    Policy(policy::PolicyCommand),
    /// Fetch, import or export AMD's certificates and CRLs
    Certs(certs::CertsArgs),
}

impl Command {
    /// The exit code for an error. A command that uses 1 for a verdict needs another code.
    pub(super) fn failure(&self) -> ExitCode {
        match self {
            Self::Image(
                ImageCommand::Verify(_) | ImageCommand::Inspect(_) | ImageCommand::Diff(_),
            ) => BAD_INPUT.into(),
            Self::Image(_) | Self::Did(_) | Self::Certs(_) => ExitCode::FAILURE,
            _ => BAD_INPUT.into(),
        }
    }

    pub(super) fn run(self, settings: &Settings) -> anyhow::Result<ExitCode> {
        let client = || settings.client();
        let output = settings.output();
        let succeeded = |()| ExitCode::SUCCESS;
        match self {
            Self::Receipt(command) => verify::receipt(&command, output),
            Self::Credential(command) => credential::run(&command, client, output),
            Self::Did(command) => {
                did::run(&command, settings.config.as_ref().map(|_| client)).map(succeeded)
            }
            Self::Image(command) => image::run(command, output.json),
            Self::Measure(arguments) => measure::run(&arguments, output),
            Self::Verify(arguments) => verify::run(&arguments, output),
            Self::Inspect(arguments) => inspect::inspect(&arguments, output).map(succeeded),
            Self::Diff(arguments) => inspect::diff(&arguments, output),
            Self::Policy(command) => policy::run(&command, client, output),
            Self::Audit(command) => audit::run(command, client, output),
            Self::Certs(arguments) => certs::run(arguments, output).map(succeeded),
        }
    }
}
