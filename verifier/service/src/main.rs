//! The owner's verifier: it appraises guests, records claims, releases secrets and issues
//! identities.
#![forbid(unsafe_code)]

mod access;
mod error;
mod federation;
mod installation;
mod keyring;
mod ops;
mod rpc;
mod serve;
mod store;
mod vault;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::{Args, Parser, Subcommand};
use rustix::process::{Resource, Rlimit, setrlimit};
use sealroom_credentials::did::WebHost;
use sealroom_formats::{Timestamp, file};
use sealroom_identity::{ClientName, TrustBundle, TrustDomain};
use zeroizing_alloc::ZeroAlloc;

use crate::federation::Partner;
use crate::installation::{Evidence, Installation};

/// Secrets also pass through the buffers of TLS and HTTP/2, which do not wipe themselves.
#[global_allocator]
static ALLOCATOR: ZeroAlloc<std::alloc::System> = ZeroAlloc(std::alloc::System);

const MAX_ROOT_BYTES: u64 = 16 << 10;

/// Appraises guests, records claims, releases secrets and issues identities.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The folder of keys and records
    #[arg(long, value_name = "DIR")]
    state: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Found a trust domain in a new state folder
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
        /// The DNS name of its public documents [default: id.<trust domain>]
        #[arg(long, value_name = "NAME")]
        web_name: Option<WebHost>,
    },
    /// Make a key and certificate for a client
    IssueClient {
        /// The client's name
        name: ClientName,
        /// The PEM file to write
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Publish new issuing keys, which take over after a while. A running verifier follows
    Rotate {
        /// How long relying parties get to fetch the new keys before they sign
        #[arg(long, value_name = "SECONDS", default_value_t = 3600)]
        overlap: u32,
        /// After a theft: sign with the new keys at once, and delete all others
        #[arg(long, conflicts_with = "overlap")]
        drop_old: bool,
    },
    /// Fetch another trust domain's SPIFFE bundle, now and from now on
    Federate(FederateArgs),
    /// Forget another trust domain
    Unfederate {
        /// Its name
        domain: TrustDomain,
    },
    /// Serve clients, guests and public documents. Prints the addresses as one line of JSON when ready
    Serve(serve::ServeArgs),
}

#[derive(Args)]
struct FederateArgs {
    /// Its bundle endpoint
    #[arg(long)]
    url: String,
    /// Its trust.pem, if Sealroom runs it
    #[arg(long, value_name = "FILE", required_unless_present = "domain")]
    trust: Option<PathBuf>,
    /// Its name, if something else runs it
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
    let installation = Installation::at(state);
    match command {
        Command::Init { trust_domain, simulated_root, bring_up, web_name } => {
            let root = simulated_root.map(|path| file::read(&path, MAX_ROOT_BYTES)).transpose()?;
            let evidence = root.map_or(
                if bring_up { Evidence::BringUp } else { Evidence::Amd },
                Evidence::Simulated,
            );
            let web_name = web_name.map_or_else(|| format!("id.{trust_domain}").parse(), Ok);
            installation.create(
                trust_domain,
                evidence,
                &web_name.context("give --web-name")?,
                Timestamp::now(),
            )
        }
        Command::IssueClient { name, out } => {
            Ok(installation.issue_client(&name, Timestamp::now())?.save(&out)?)
        }
        Command::Rotate { overlap, drop_old } => {
            let (now, overlap) =
                (Timestamp::now(), (!drop_old).then_some(Duration::from_secs(overlap.into())));
            let number = installation.rotate(now, overlap)?;
            eprintln!(
                "Generation {number} is published, and signs from {}.",
                now.plus(overlap.unwrap_or_default())
            );
            Ok(())
        }
        Command::Federate(FederateArgs { url, trust, domain, ca }) => {
            let trust = trust.as_deref().map(TrustBundle::load).transpose()?;
            let domain = domain.or(trust.as_ref().map(|trust| trust.anchor().domain.clone()));
            let roots = ca.as_deref().map(sealroom_web::read_roots).transpose()?;
            let partner = Partner::new(url, roots, trust.as_ref());
            installation.federation()?.fetch_and_join(&domain.context("no trust domain")?, &partner)
        }
        Command::Unfederate { domain } => installation.federation()?.leave(&domain),
        Command::Serve(arguments) => serve::serve(&installation, arguments),
    }
}
