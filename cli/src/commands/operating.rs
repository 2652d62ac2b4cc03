//! The commands that run sandboxes, hosts and verifiers.

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Subcommand;

use super::Settings;
use crate::sandbox::SandboxCommand;
use crate::{
    agent, approvals, block_on, clients, dev, doctor, gateway, job, mcp, programs, sandbox, secret,
    workload, workspace,
};

/// The exit code for Sealroom's own failure, in commands that pass another program's exit code
/// through.
const NOT_RUN: u8 = 125;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Start or stop a verifier and host on this machine
    #[command(subcommand)]
    Dev(dev::DevCommand),
    /// Check which backend this machine can run, and say how to fix each problem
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
    /// List and delete workspaces: encrypted copies of /workspace that outlive their sandboxes
    #[command(subcommand)]
    Workspace(workspace::WorkspaceCommand),
    /// Approve or deny the requests and commands that wait for an administrator
    #[command(subcommand)]
    Approvals(approvals::ApprovalCommand),
    /// Serve plain gRPC to programs on this machine, and do the attesting for them
    Gateway(gateway::GatewayArgs),
    /// Offer a sandbox as MCP tools, over standard input and output
    Mcp(mcp::McpArgs),
    /// Serve or drain a host
    #[command(disable_help_flag = true)]
    Hostd {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Find and call the A2A agents in your sandboxes
    #[command(subcommand)]
    Agent(agent::AgentCommand),
    /// List and revoke clients' certificates
    #[command(subcommand)]
    Client(clients::ClientCommand),
    /// Finish restoring the verifier from a backup
    #[command(subcommand)]
    Restore(clients::RestoreCommand),
    /// Initialise, run, back up or restore a verifier
    #[command(disable_help_flag = true)]
    Verifier {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
}

impl Command {
    pub(super) fn failure(&self) -> ExitCode {
        match self {
            Self::Run(_)
            | Self::Job(job::JobCommand::Run { .. })
            | Self::Sandbox(
                SandboxCommand::Exec(_)
                | SandboxCommand::Shell { .. }
                | SandboxCommand::Attach { .. }
                | SandboxCommand::Code(_),
            ) => NOT_RUN.into(),
            _ => ExitCode::FAILURE,
        }
    }

    pub(super) fn run(self, settings: &Settings) -> anyhow::Result<ExitCode> {
        let client = || settings.client();
        let output = settings.output();
        match self {
            Self::Doctor(arguments) => return block_on(doctor::run(arguments, output)),
            Self::Sandbox(command) => return block_on(sandbox::run(command, &client()?, output)),
            Self::Run(arguments) => return block_on(sandbox::run_once(arguments, &client()?)),
            Self::Job(command) => return block_on(job::run(command, &client()?, output)),
            Self::Verifier { arguments } => {
                return programs::exec("sealroom-verifier", &arguments);
            }
            Self::Hostd { arguments } => return programs::exec("sealroom-hostd", &arguments),
            Self::Dev(command) => block_on(dev::run(command, output)),
            Self::Workload(command) => block_on(workload::run(command, &client()?, output)),
            Self::Secret(command) => block_on(secret::run(command, &client()?, output)),
            Self::Workspace(command) => block_on(workspace::run(command, &client()?, output)),
            Self::Agent(command) => block_on(agent::run(command, &client()?, output)),
            Self::Client(command) => block_on(clients::run(command, &client()?, output)),
            Self::Restore(command) => block_on(clients::restore(command, &client()?, output)),
            Self::Approvals(command) => block_on(approvals::run(command, &client()?, output)),
            Self::Gateway(arguments) => block_on(gateway::run(arguments, client()?, output)),
            Self::Mcp(arguments) => block_on(mcp::run(arguments, client()?, settings.config()?)),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}
