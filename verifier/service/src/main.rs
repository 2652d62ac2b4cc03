//! The owner's verifier: it appraises guests, records claims, releases secrets and issues
//! identities.
#![forbid(unsafe_code)]

mod access;
mod config;
mod database;
mod error;
mod federation;
mod installation;
mod keyring;
mod limits;
mod ops;
mod rpc;
mod serve;
mod store;
mod telemetry;
mod vault;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::{Args, Parser, Subcommand, ValueEnum};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sealroom_credentials::did::WebHost;
use sealroom_identity::{ClientName, Role, TrustBundle, TrustDomain};
use sealroom_util::{Timestamp, file};
use zeroizing_alloc::ZeroAlloc;

use crate::federation::Partner;
use crate::installation::{Evidence, InitOptions, Installation};

/// Secrets also pass through the buffers of TLS and HTTP/2, which do not wipe themselves.
#[global_allocator]
static ALLOCATOR: ZeroAlloc<std::alloc::System> = ZeroAlloc(std::alloc::System);

const MAX_ROOT_BYTES: u64 = 16 << 10;

/// Appraises guests, records claims, releases secrets and issues identities.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The folder of verifier.toml
    #[arg(long, global = true, env = "SEALROOM_VERIFIER_STATE", value_name = "DIR")]
    state: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Initialise a trust domain. Write verifier.toml first to choose the database or the master
    /// key
    Init {
        /// The trust domain's name
        #[arg(long, value_name = "NAME")]
        trust_domain: TrustDomain,
        /// Accept simulated evidence under this DER root, and none of AMD's
        #[arg(long, value_name = "FILE")]
        simulated_root: Option<PathBuf>,
        /// For the snp-ovmf backend: accept AMD's evidence, and mark it all as simulated
        #[arg(long, conflicts_with = "simulated_root")]
        bring_up: bool,
        /// The DNS name that serves its bundle, DID documents and status lists [default: id.<trust
        /// domain>]
        #[arg(long, value_name = "NAME")]
        web_name: Option<WebHost>,
        #[command(flatten)]
        anchor: AnchorFile,
    },
    /// Make a key and certificate for a client
    IssueClient {
        /// The client's name
        name: ClientName,
        /// The PEM file to write
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        /// The client's role
        #[arg(long, value_enum, default_value_t = ClientRole::Client)]
        role: ClientRole,
        /// How long the certificate is valid. It never outlasts the client CA
        #[arg(long, value_name = "N", default_value_t = 365, value_parser = 1..=730)]
        days: i64,
    },
    /// Replace the keys that the verifier serves with, which last two years. Restart it afterwards
    Renew(AnchorFile),
    /// Switch to the master key that verifier.toml now names. Anyone with the old master key and an
    /// old backup can still decrypt later backups
    ChangeMasterKey {
        /// A copy of verifier.toml that names the old master key
        #[arg(long, value_name = "FILE")]
        from: PathBuf,
    },
    /// Write the whole database to a file. Safe while `serve` is running
    Backup {
        /// The file to write
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Fill an empty database from a backup. All its sandboxes end, and nothing is released until
    /// an administrator confirms
    Restore {
        /// The backup
        file: PathBuf,
    },
    /// Publish new issuing keys, which take over after the overlap. A running verifier needs no
    /// restart
    Rotate {
        /// How long relying parties get to fetch the new keys before they sign
        #[arg(long, value_name = "SECONDS", default_value_t = 3600)]
        overlap: u32,
        /// If the keys were stolen: sign with the new keys at once, and delete all others
        #[arg(long, conflicts_with = "overlap")]
        drop_old: bool,
        #[command(flatten)]
        anchor: AnchorFile,
    },
    /// Federate with another trust domain: fetch its SPIFFE bundle, and keep it up to date
    Federate(FederateArgs),
    /// Stop federating with a trust domain
    Unfederate {
        /// The trust domain's name
        domain: TrustDomain,
    },
    /// Serve clients, guests and public documents. Prints the addresses as one line of JSON when ready
    Serve(serve::ServeArgs),
}

#[derive(Args)]
struct AnchorFile {
    /// The anchor's key, which `serve` never reads [default: DIR.anchor.key, beside the state folder]
    #[arg(long, value_name = "FILE")]
    anchor: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum ClientRole {
    /// Changes workloads, secrets and clients, and reads the log
    Administrator,
    /// Uses the workloads that list it
    Client,
    /// Reads the log
    Auditor,
    /// Learns which clients were revoked
    Host,
}

impl From<ClientRole> for Role {
    fn from(role: ClientRole) -> Self {
        match role {
            ClientRole::Administrator => Self::Administrator,
            ClientRole::Client => Self::Client,
            ClientRole::Auditor => Self::Auditor,
            ClientRole::Host => Self::Host,
        }
    }
}

#[derive(Args)]
struct FederateArgs {
    /// The other trust domain's bundle endpoint
    #[arg(long)]
    url: String,
    /// The other trust domain's trust.pem, if Sealroom runs it
    #[arg(long, value_name = "FILE", required_unless_present = "domain")]
    trust: Option<PathBuf>,
    /// The other trust domain's name, if Sealroom does not run it
    #[arg(long, value_name = "NAME", conflicts_with = "trust")]
    domain: Option<TrustDomain>,
    /// The roots of the endpoint's certificate [default: the anchor in --trust, else the system's]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
}

fn main() -> ExitCode {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("sealroom-verifier: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(Arguments { state, command }: Arguments) -> anyhow::Result<()> {
    let nothing = Rlimit { current: Some(0), maximum: Some(0) };
    setrlimit(Resource::Core, nothing).context("cannot turn off core dumps")?;
    // Each sandbox keeps a connection.
    let files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files })
        .context("cannot raise the limit of open files")?;
    let installation = Installation::at(state.context("give --state DIR")?);
    let now = Timestamp::now();
    match command {
        Command::Init { trust_domain, simulated_root, bring_up, web_name, anchor } => {
            let root = simulated_root.map(|path| file::read(&path, MAX_ROOT_BYTES)).transpose()?;
            let evidence = root.map_or(
                if bring_up { Evidence::BringUp } else { Evidence::Amd },
                Evidence::Simulated,
            );
            let web_name = web_name.map_or_else(|| format!("id.{trust_domain}").parse(), Ok);
            let web_host = web_name.context("give --web-name")?;
            installation.create(
                InitOptions {
                    domain: trust_domain,
                    evidence,
                    web_host,
                    anchor_file: anchor.anchor,
                },
                now,
            )
        }
        Command::IssueClient { name, out, role, days } => {
            let lifetime = Duration::from_hours(24 * days.unsigned_abs());
            Ok(installation
                .unlock()?
                .issue_client(&name, role.into(), lifetime, now)?
                .save(&out)?)
        }
        Command::Renew(AnchorFile { anchor }) => {
            installation.unlock()?.renew(anchor.as_deref(), now)
        }
        Command::ChangeMasterKey { from } => installation.change_master_key(&from, now),
        Command::Backup { out } => installation.unlock()?.back_up(&out, now),
        Command::Restore { file } => {
            let backup_at = installation.restore(&file, now)?;
            eprintln!(
                "Restored as of {backup_at}. Every sandbox has ended, and later changes are lost.\n\
                 Issue a new administrator, repeat lost revocations, deletions, `rotate --drop-old` and `unfederate`, then run `sealroom restore confirm`."
            );
            Ok(())
        }
        Command::Rotate { overlap, drop_old, anchor } => {
            let overlap = (!drop_old).then_some(Duration::from_secs(overlap.into()));
            let number = installation.unlock()?.rotate(anchor.anchor.as_deref(), now, overlap)?;
            eprintln!(
                "Generation {number} is published, and signs from {}.",
                now.plus(overlap.unwrap_or_default())
            );
            Ok(())
        }
        Command::Federate(FederateArgs { url, trust, domain, ca }) => {
            let trust = trust.as_deref().map(TrustBundle::load).transpose()?;
            let domain = domain.or(trust.as_ref().map(|trust| trust.anchor().domain.clone()));
            let roots = ca.as_deref().map(sealroom_https::read_roots).transpose()?;
            let partner = Partner::new(url, roots, trust.as_ref());
            installation
                .unlock()?
                .federation()
                .fetch_and_join(&domain.context("no trust domain")?, &partner)
        }
        Command::Unfederate { domain } => installation.unlock()?.federation().leave(&domain),
        Command::Serve(arguments) => serve::serve(&installation.unlock()?, arguments),
    }
}
