//! The owner's verifier: it appraises guests, records claims and releases secrets.
#![forbid(unsafe_code)]

mod access;
mod error;
mod installation;
mod ops;
mod rpc;
mod store;
mod vault;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use clap::{Parser, Subcommand};
use rustix::process::{Resource, Rlimit, setrlimit};
use sealroom_formats::{Timestamp, file};
use sealroom_identity::{ClientName, TrustDomain};
use sealroom_kds::{Address, Source};
use tokio::net::TcpListener;
use zeroizing_alloc::ZeroAlloc;

use crate::installation::Installation;
use crate::ops::Verifier;

/// Secrets also pass through the buffers of TLS and HTTP/2, which do not wipe themselves.
#[global_allocator]
static ALLOCATOR: ZeroAlloc<std::alloc::System> = ZeroAlloc(std::alloc::System);

const MAX_ROOT_BYTES: u64 = 16 << 10;

/// Appraises guests, records claims and releases secrets.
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
    },
    /// Make a key and certificate for a client
    IssueClient {
        /// The client's name
        name: ClientName,
        /// The PEM file to write
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Serve clients and guests. Prints the addresses as one line of JSON when ready
    Serve {
        /// Where clients connect
        #[arg(long, value_name = "ADDRESS")]
        listen: SocketAddr,
        /// Where hosts relay their guests
        #[arg(long, value_name = "ADDRESS")]
        listen_guests: SocketAddr,
        /// Ask no key service: use only the certificates that guests bring or the cache holds
        #[arg(long)]
        offline: bool,
        /// Ask this mirror in place of AMD's key service, in a simulated trust domain too
        #[arg(long, env = "SEALROOM_KDS_URL", value_name = "URL")]
        kds_url: Option<Address>,
    },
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
        Command::Init { trust_domain, simulated_root } => {
            let root = simulated_root.map(|path| file::read(&path, MAX_ROOT_BYTES)).transpose()?;
            installation.create(trust_domain, root, Timestamp::now())
        }
        Command::IssueClient { name, out } => {
            Ok(installation.issue_client(&name, Timestamp::now())?.save(&out)?)
        }
        Command::Serve { listen, listen_guests, offline, kds_url } => {
            serve(installation.open(Source::chosen(offline, kds_url))?, listen, listen_guests)
        }
    }
}

#[tokio::main]
async fn serve(verifier: Verifier, clients: SocketAddr, guests: SocketAddr) -> anyhow::Result<()> {
    let bind = async |address| {
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
    };
    let (clients, guests) = (bind(clients).await?, bind(guests).await?);
    let shutdown = sealroom_rpc::shutdown_signal()?;
    let anchor = &verifier.anchor;
    let key_service = verifier.key_service.is_online(&verifier.appraiser);
    tracing::info!(domain = %anchor.domain, simulated = anchor.simulated, key_service, "serving");
    println!(
        "{}",
        serde_json::json!({ "clients": clients.local_addr()?, "guests": guests.local_addr()? })
    );

    let verifier = Arc::new(verifier);
    tokio::select! {
        failure = rpc::clients::listen(clients, Arc::clone(&verifier)) => match failure? {},
        never = rpc::guests::listen(guests, verifier) => match never {},
        () = shutdown => Ok(()),
    }
}
