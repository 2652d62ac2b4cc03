//! The host daemon: it stores images, starts VMs and relays their bytes.
//!
//! It is trusted with availability alone, and links no code that could decrypt what it relays.
#![forbid(unsafe_code)]

mod access;
mod backend;
mod billing;
mod capacity;
mod cgroup;
mod config;
mod daemon;
mod egress;
mod image_quota;
mod images;
mod metrics;
mod peers;
mod preflight;
mod retention;
mod revocations;
mod service;
mod sockets;
mod storage;
mod supervisor;
mod sync;
mod tenant;
mod vms;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser};

use crate::config::Config;
use crate::preflight::Preflight;

/// Stores images, starts VMs and relays their bytes.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Serve tenants, and print the addresses and the public key as one line of JSON when ready
    Serve(Host),
    /// Print the public key that clients and other hosts pin
    Key(Host),
    /// Print, as JSON, which backends this machine can run
    Check,
    /// Refuse new sandboxes, even after a restart. Running sandboxes continue
    Drain {
        #[command(flatten)]
        host: Host,
        /// Return only when the last VM has ended
        #[arg(long)]
        wait: bool,
    },
    /// Accept new sandboxes again
    Resume(Host),
    /// Stop the VMs that an earlier hostd left running. hostd must be stopped first
    StopVms(Host),
}

#[derive(Args)]
struct Host {
    /// The configuration file. Images, VMs and the TLS key are kept in its folder
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
}

fn main() -> ExitCode {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    let is_supervisor =
        std::env::args_os().next().is_some_and(|name| name == supervisor::protocol::PROCESS_NAME);
    if let Err(error) = if is_supervisor { supervisor::main() } else { run(Command::parse()) } {
        eprintln!("sealroom-hostd: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

#[tokio::main]
async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Check => {
            println!("{}", serde_json::to_string(&Preflight::of_this_machine()?)?);
            Ok(())
        }
        Command::Serve(host) => daemon::serve(Config::load(&host.config)?).await,
        Command::Key(host) => daemon::print_key(&Config::load(&host.config)?),
        Command::Drain { host, wait } => daemon::drain(&Config::load(&host.config)?, wait).await,
        Command::Resume(host) => daemon::resume(&Config::load(&host.config)?),
        Command::StopVms(host) => daemon::stop_vms(&Config::load(&host.config)?).await,
    }
}
