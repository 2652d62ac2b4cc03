//! The `sealroom` command.
#![forbid(unsafe_code)]

mod agent;
mod approvals;
mod audit;
mod certs;
mod clients;
mod credential;
mod dev;
mod did;
mod doctor;
mod gateway;
mod image;
mod input;
mod inspect;
mod interrupt;
mod job;
mod measure;
mod output;
mod policy;
mod programs;
mod progress;
mod rules;
mod sandbox;
mod secret;
mod table;
mod verify;
mod workload;
mod workspace;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{Parser, Subcommand};
use sealroom_sdk::{Client, ErrorKind};

use crate::interrupt::Interrupted;
use crate::output::Output;
use crate::sandbox::SandboxCommand;

const BAD_INPUT: u8 = 2;
/// Sealroom's own failure, where the other codes belong to the command that it runs.
const NOT_RUN: u8 = 125;
const INTERRUPTED: u8 = 130;
const OUTPUT_CLOSED: u8 = 141;

/// Confidential sandboxes in measured SEV-SNP microVMs.
#[derive(Parser)]
#[command(name = "sealroom", version)]
struct Cli {
    /// Report as JSON
    #[arg(long, global = true)]
    json: bool,
    /// The client's configuration, as `dev up` writes it
    #[arg(long, global = true, env = "SEALROOM_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start or stop a verifier and host on this machine
    #[command(subcommand)]
    Dev(dev::DevCommand),
    /// Check which backend this machine can run, and say how to mend each fault
    Doctor(doctor::DoctorArgs),
    /// Define what may run, and who may run it
    #[command(subcommand)]
    Workload(workload::WorkloadCommand),
    /// Store, rotate and delete a workload's secrets
    #[command(subcommand)]
    Secret(secret::SecretCommand),
    /// Create, use and kill sandboxes
    #[command(subcommand)]
    Sandbox(SandboxCommand),
    /// Run one command in a new sandbox, then kill it
    Run(sandbox::RunArgs),
    /// Run an image's entry command on files, and get its outputs with a receipt
    #[command(subcommand)]
    Job(job::JobCommand),
    /// Check a job's receipt, offline
    #[command(subcommand)]
    Receipt(verify::ReceiptCommand),
    /// List and delete sealed workspaces
    #[command(subcommand)]
    Workspace(workspace::WorkspaceCommand),
    /// Decide on the requests and commands that wait for you
    #[command(subcommand)]
    Approvals(approvals::ApprovalCommand),
    /// Serve plain gRPC to programs on this machine, and do the attesting for them
    Gateway(gateway::GatewayArgs),
    /// Serve or drain a host
    #[command(disable_help_flag = true)]
    Hostd {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Find and call the A2A agents in your sandboxes
    #[command(subcommand)]
    Agent(agent::AgentCommand),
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
    /// Judge an SEV-SNP attestation report, or a folder of them
    Verify(verify::VerifyArgs),
    /// Decode each field of a report, without verifying it
    Inspect(inspect::InspectArgs),
    /// Compare two reports field by field, without verifying them
    Diff(inspect::DiffArgs),
    /// Export, check, search and witness the verifier's log
    #[command(subcommand)]
    Audit(audit::AuditCommand),
    /// List and revoke clients' certificates
    #[command(subcommand)]
    Client(clients::ClientCommand),
    /// Finish a restore of the verifier
    #[command(subcommand)]
    Restore(clients::RestoreCommand),
    /// Found, serve, back up and restore a verifier
    #[command(disable_help_flag = true)]
    Verifier {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Start, check or try an appraisal policy
    #[command(subcommand)]
    Policy(policy::PolicyCommand),
    /// Fetch, import or export AMD's certificates and CRLs
    Certs(certs::CertsArgs),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let failure = match &cli.command {
        Command::Verify(_)
        | Command::Inspect(_)
        | Command::Diff(_)
        | Command::Policy(_)
        | Command::Audit(_)
        | Command::Receipt(_)
        | Command::Credential(_) => ExitCode::from(BAD_INPUT),
        Command::Measure(_)
        | Command::Image(
            image::ImageCommand::Verify(_)
            | image::ImageCommand::Inspect(_)
            | image::ImageCommand::Diff(_),
        ) => ExitCode::from(BAD_INPUT),
        Command::Run(_)
        | Command::Job(job::JobCommand::Run { .. })
        | Command::Sandbox(
            SandboxCommand::Exec(_)
            | SandboxCommand::Shell { .. }
            | SandboxCommand::Attach { .. }
            | SandboxCommand::Python(_),
        ) => ExitCode::from(NOT_RUN),
        _ => ExitCode::FAILURE,
    };
    run(cli).unwrap_or_else(|error| {
        if error.is::<Interrupted>() {
            return ExitCode::from(INTERRUPTED);
        }
        if output_closed(&error) {
            return ExitCode::from(OUTPUT_CLOSED);
        }
        output::note(format!("error: {error:#}"));
        failure
    })
}

fn run(Cli { json, config, command }: Cli) -> anyhow::Result<ExitCode> {
    let output = Output { json };
    let client = || {
        let path = config.as_ref().context(
            "set SEALROOM_CONFIG to a client.toml; `sealroom dev up --state DIR` writes one",
        )?;
        anyhow::Ok(Client::from_config(path)?)
    };
    let succeeded = |()| ExitCode::SUCCESS;
    match command {
        Command::Dev(command) => block_on(dev::run(command, output)).map(succeeded),
        Command::Doctor(arguments) => block_on(doctor::run(arguments, output)),
        Command::Workload(command) => {
            block_on(workload::run(command, &client()?, output)).map(succeeded)
        }
        Command::Secret(command) => {
            block_on(secret::run(command, &client()?, output)).map(succeeded)
        }
        Command::Sandbox(command) => block_on(sandbox::run(command, &client()?, output)),
        Command::Run(arguments) => block_on(sandbox::run_once(arguments, &client()?)),
        Command::Job(command) => block_on(job::run(command, &client()?, output)),
        Command::Receipt(command) => verify::receipt(&command, output),
        Command::Workspace(command) => {
            block_on(workspace::run(command, &client()?, output)).map(succeeded)
        }
        Command::Agent(command) => block_on(agent::run(command, &client()?, output)).map(succeeded),
        Command::Credential(command) => credential::run(&command, client, output),
        Command::Did(command) => did::run(&command, config.as_ref().map(|_| client)).map(succeeded),
        Command::Image(command) => image::run(command, json),
        Command::Measure(arguments) => measure::run(&arguments, output),
        Command::Verify(arguments) => verify::run(&arguments, output),
        Command::Inspect(arguments) => inspect::inspect(&arguments, output).map(succeeded),
        Command::Diff(arguments) => inspect::diff(&arguments, output),
        Command::Policy(command) => policy::run(&command, client, output),
        Command::Audit(command) => audit::run(command, client, output),
        Command::Client(command) => {
            block_on(clients::run(command, &client()?, output)).map(succeeded)
        }
        Command::Restore(command) => {
            block_on(clients::restore(command, &client()?, output)).map(succeeded)
        }
        Command::Verifier { arguments } => programs::hand_over("sealroom-verifier", &arguments),
        Command::Approvals(command) => {
            block_on(approvals::run(command, &client()?, output)).map(succeeded)
        }
        Command::Gateway(arguments) => {
            block_on(gateway::run(arguments, client()?, output)).map(succeeded)
        }
        Command::Hostd { arguments } => programs::hand_over("sealroom-hostd", &arguments),
        Command::Certs(arguments) => certs::run(arguments, output).map(succeeded),
    }
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A read of standard input cannot be cancelled, and must not keep the command from ending.
    runtime.shutdown_background();
    outcome
}

fn output_closed(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<sealroom_sdk::Error>()
        .is_some_and(|error| error.kind() == ErrorKind::OutputClosed)
        || error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
}
