//! The `serve` command.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use futures_util::future::OptionFuture;
use sealroom_credentials::did::WebHost;
use sealroom_kds::{Address, Source};
use sealroom_util::Timestamp;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tonic_health::server::HealthReporter;

use crate::config::Config;
use crate::installation::Unlocked;
use crate::ops::Verifier;
use crate::rpc::{Authoriser, listeners, monitor, web};
use crate::telemetry::{Metrics, Traces};

/// Unauthenticated handshakes may use all but 64 worker threads, which stay free for clients.
const MAX_WORKERS: usize = 288;
const FEDERATION_POLL: Duration = Duration::from_secs(5);
const CRL_POLL: Duration = Duration::from_secs(600);

/// Each of these overrides `verifier.toml`.
#[derive(Args)]
pub(crate) struct ServeArgs {
    /// Where clients connect
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// Where hosts relay their guests
    #[arg(long, value_name = "ADDRESS")]
    listen_guests: Option<SocketAddr>,
    /// Where anyone fetches bundles, DID documents and status lists
    #[arg(long, value_name = "ADDRESS")]
    listen_web: Option<SocketAddr>,
    /// The public host name of --listen-web, which is part of every DID [default: init's
    /// --web-name, with that port]
    #[arg(long, value_name = "NAME[:PORT]")]
    web_host: Option<WebHost>,
    /// A PEM key and certificate chain for --listen-web [default: those issued under the anchor]
    #[arg(long, value_name = "FILE")]
    web_tls: Option<PathBuf>,
    /// Ask no key service: use only the certificates that guests bring or the cache holds
    #[arg(long)]
    offline: bool,
    /// Ask this mirror in place of AMD's key service, in a simulated trust domain too
    #[arg(long, env = "SEALROOM_KDS_URL", value_name = "URL")]
    kds_url: Option<Address>,
}

pub(crate) fn serve(installation: &Unlocked, arguments: ServeArgs) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .max_blocking_threads(MAX_WORKERS)
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(run(installation, arguments));
    // A task that is still running has not replied to anyone, and its transaction is atomic, so it
    // can be abandoned.
    runtime.shutdown_timeout(Duration::from_secs(1));
    outcome
}

fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    sealroom_rpc::bind(address).with_context(|| format!("cannot listen on {address}"))
}

fn web_identity(
    installation: &Unlocked,
    arguments: &ServeArgs,
    port: u16,
) -> anyhow::Result<(WebHost, TlsAcceptor)> {
    let config = &installation.config.web;
    let configured = config.host.as_deref().map(str::parse).transpose().context("web.host")?;
    match (
        arguments.web_host.clone().or(configured),
        arguments.web_tls.as_ref().or(config.tls.as_ref()),
    ) {
        (Some(host), Some(path)) => Ok((host, web::acceptor_from(path)?)),
        (None, Some(_)) => {
            anyhow::bail!("a key of your own for the public documents needs their host name too")
        }
        (host, None) => {
            let (pem, name) = installation.web_key()?;
            Ok((
                host.map_or_else(|| format!("{name}:{port}").parse(), Ok)?,
                web::acceptor(pem.as_bytes())?,
            ))
        }
    }
}

async fn run(installation: &Unlocked, arguments: ServeArgs) -> anyhow::Result<()> {
    let Config { listen, key_service, limits, traces, .. } = &installation.config;
    let clients = bind(arguments.listen.unwrap_or(listen.clients))?;
    let guests = bind(arguments.listen_guests.unwrap_or(listen.guests))?;
    let documents = bind(arguments.listen_web.unwrap_or(listen.web))?;
    let metrics = listen.metrics.map(bind).transpose()?;
    let (web_host, web_tls) =
        web_identity(installation, &arguments, documents.local_addr()?.port())?;
    let mirror =
        key_service.url.as_deref().map(str::parse).transpose().context("key_service.url")?;
    let source =
        Source::chosen(arguments.offline || key_service.offline, arguments.kds_url.or(mirror));
    let verifier = Arc::new(installation.verifier(source, web_host)?);

    let anchor = &verifier.anchor;
    let traces =
        traces.otlp.as_deref().map(|endpoint| Traces::to(endpoint, anchor.non_confidential));
    let authoriser = Arc::new(Authoriser {
        verifier: Arc::clone(&verifier),
        metrics: Metrics::new(anchor.non_confidential),
        traces: traces.transpose().context("traces.otlp")?,
    });
    let health = HealthReporter::new();
    let shutdown = sealroom_rpc::shutdown_signal()?;
    let (stop, closing) = watch::channel(());
    monitor::probe(&authoriser, &health).await;
    let key_service = verifier.key_service.is_online(&verifier.appraiser);
    tracing::info!(domain = %anchor.domain, simulated = anchor.non_confidential, key_service, "serving");
    let ready = serde_json::json!({
        "clients": clients.local_addr()?,
        "guests": guests.local_addr()?,
        "web": verifier.web_host.origin(),
        "metrics": metrics.as_ref().map(TcpListener::local_addr).transpose()?,
    });
    println!("{ready}");

    follow_federated_bundles(Arc::clone(&verifier));
    keep_crls_current(Arc::clone(&verifier));
    let max_guests = limits.guest_connections.get() as usize;
    tokio::select! {
        failure = listeners::clients(clients, Arc::clone(&authoriser), health.clone(), closing.clone()) => match failure? {},
        failure = listeners::guests(guests, Arc::clone(&authoriser), max_guests, closing) => match failure? {},
        never = web::listen(documents, web_tls, Arc::clone(&verifier)) => match never {},
        Some(never) = OptionFuture::from(metrics.map(|it| monitor::listen(it, Arc::clone(&authoriser)))) => match never {},
        never = monitor::watch(&authoriser, &health) => match never {},
        () = shutdown => {}
    }

    monitor::report(&authoriser, &health, false).await;
    stop.send_replace(());
    let finished = tokio::time::timeout(sealroom_rpc::GRACE, stop.closed()).await.is_ok();
    authoriser.traces.iter().for_each(Traces::finish);
    tracing::info!(finished, "stopped");
    Ok(())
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

/// Guests keep their connections for hours, so handshakes alone would let a revocation wait.
fn keep_crls_current(verifier: Arc<Verifier>) {
    std::thread::spawn(move || {
        loop {
            for problem in verifier.key_service.refresh_crls(&verifier.appraiser, Timestamp::now())
            {
                tracing::warn!(%problem, "cannot refresh a CRL");
            }
            std::thread::sleep(CRL_POLL);
        }
    });
}
