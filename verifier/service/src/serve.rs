//! The `serve` command.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use sealroom_credentials::did::WebHost;
use sealroom_kds::{Address, Source};
use tokio::net::TcpListener;

use crate::installation::Installation;
use crate::ops::Verifier;
use crate::rpc;

const FEDERATION_POLL: Duration = Duration::from_secs(5);

#[derive(Args)]
pub(crate) struct ServeArgs {
    /// Where clients connect
    #[arg(long, value_name = "ADDRESS")]
    listen: SocketAddr,
    /// Where hosts relay their guests
    #[arg(long, value_name = "ADDRESS")]
    listen_guests: SocketAddr,
    /// Where anyone fetches bundles, DID documents and status lists
    #[arg(long, value_name = "ADDRESS")]
    listen_web: SocketAddr,
    /// What others call that address, and so part of every DID [default: init's name, that port]
    #[arg(long, value_name = "NAME[:PORT]")]
    web_host: Option<WebHost>,
    /// A key and its chain in PEM for that address [default: those that the anchor certified]
    #[arg(long, value_name = "FILE", requires = "web_host")]
    web_tls: Option<PathBuf>,
    /// Ask no key service: use only the certificates that guests bring or the cache holds
    #[arg(long)]
    offline: bool,
    /// Ask this mirror in place of AMD's key service, in a simulated trust domain too
    #[arg(long, env = "SEALROOM_KDS_URL", value_name = "URL")]
    kds_url: Option<Address>,
}

#[tokio::main]
pub(crate) async fn serve(installation: &Installation, arguments: ServeArgs) -> anyhow::Result<()> {
    let bind = async |address| {
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
    };
    let clients = bind(arguments.listen).await?;
    let (guests, web) = (bind(arguments.listen_guests).await?, bind(arguments.listen_web).await?);
    let port = web.local_addr()?.port();
    let web_host = arguments.web_host.map_or_else(|| installation.web_host(port), Ok)?;
    let verifier =
        installation.open(Source::chosen(arguments.offline, arguments.kds_url), web_host)?;
    let web_tls = rpc::web::acceptor(&arguments.web_tls.unwrap_or(installation.web_key_file()))?;

    let shutdown = sealroom_rpc::shutdown_signal()?;
    let anchor = &verifier.anchor;
    let key_service = verifier.key_service.is_online(&verifier.appraiser);
    tracing::info!(domain = %anchor.domain, simulated = anchor.simulated, key_service, "serving");
    let ready = serde_json::json!({
        "clients": clients.local_addr()?,
        "guests": guests.local_addr()?,
        "web": verifier.web_host.origin(),
    });
    println!("{ready}");

    let verifier = Arc::new(verifier);
    follow_federated_bundles(Arc::clone(&verifier));
    tokio::select! {
        failure = rpc::clients::listen(clients, Arc::clone(&verifier)) => match failure? {},
        never = rpc::guests::listen(guests, Arc::clone(&verifier)) => match never {},
        never = rpc::web::listen(web, web_tls, verifier) => match never {},
        () = shutdown => Ok(()),
    }
}

fn follow_federated_bundles(verifier: Arc<Verifier>) {
    std::thread::spawn(move || {
        let mut due = BTreeMap::new();
        loop {
            if let Err(error) = verifier.federation.refresh(&mut due) {
                tracing::warn!(cause = format!("{error:#}"), "cannot list the federated domains");
            }
            std::thread::sleep(FEDERATION_POLL);
        }
    });
}
