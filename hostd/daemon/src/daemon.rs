//! Starting, draining and stopping the daemon.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use sealroom_channel::Purpose;
use sealroom_identity::Credentials;
use sealroom_util::file;
use tokio::net::TcpListener;

use crate::capacity::Amounts;
use crate::config::Config;
use crate::egress::Guard;
use crate::images::Images;
use crate::metrics::Metrics;
use crate::peers::{self, PeerHosts};
use crate::preflight::Preflight;
use crate::retention::Retention;
use crate::service::Service;
use crate::storage::Storage;
use crate::supervisor::protocol::HOSTD_SOCKET;
use crate::tenant::Tenant;
use crate::vms::{self, Vms};
use crate::{revocations, sockets};

const KEY_FILE: &str = "hostd.pem";
const BILLING_INTERVAL: Duration = Duration::from_secs(5);
const DRAIN_POLL: Duration = Duration::from_millis(200);

/// What hostd loads from its folder at start.
struct HostState {
    credentials: Credentials,
    tenants: Vec<Arc<Tenant>>,
    peer_hosts: Arc<PeerHosts>,
    vms: Arc<Vms>,
    /// No other hostd can use the folder while this file is open.
    folder_lock: File,
}

impl HostState {
    /// Locks the folder, and adopts the VMs that an earlier hostd left running.
    async fn open(config: &Config, limits: Amounts) -> anyhow::Result<Self> {
        let folder = &config.folder;
        let folder_lock = lock(folder)?;
        let credentials = credentials(folder)?;
        let tenants: Vec<_> = config.tenants.iter().cloned().map(Tenant::new).collect();
        let peer_hosts = Arc::new(PeerHosts {
            folder: folder.join("peers"),
            own_key: credentials.key().clone(),
        });
        fs::create_dir_all(&peer_hosts.folder)?;
        let vms = Vms::open(folder.clone(), config.backend.clone(), limits, &tenants).await?;
        Ok(Self { credentials, tenants, peer_hosts, vms, folder_lock })
    }
}

pub(crate) async fn serve(config: Config) -> anyhow::Result<()> {
    let folder = &config.folder;
    let backend = config.backend.backend();
    let limits =
        Preflight::of_this_machine()?.capacity(backend, config.max_vms, config.max_memory_mib)?;
    let space = rustix::fs::statvfs(folder)?;
    let limits = Amounts {
        disk_mib: config.max_disk_mib.unwrap_or((space.f_blocks * space.f_frsize) >> 20),
        ..limits
    };
    tracing::info!(%backend, max_vms = limits.vms, max_memory_mib = limits.memory_mib, "starting");
    let HostState { credentials, tenants, peer_hosts, vms, folder_lock: _lock } =
        HostState::open(&config, limits).await?;

    let stored = folder.join("images");
    let uploads = emptied(folder.join("uploads"))?;
    let images = Arc::new(Images::new(stored.clone(), uploads.clone())?);
    let retention = Arc::new(Retention::new(stored, folder.join("holds"), config.image_grace)?);
    let storage =
        Arc::new(Storage::open(folder, config.bucket.as_ref(), uploads.clone(), &tenants)?);
    Arc::clone(&retention).sweep_for_ever(uploads);

    let from_guests = sockets::bind(&folder.join(vms::FOLDER).join(HOSTD_SOCKET))?;
    let listener = bind(config.listen)?;
    let for_peers = config.listen_peers.map(bind).transpose()?;
    let for_metrics = config.listen_metrics.map(bind).transpose()?;
    let shutdown = sealroom_rpc::shutdown_signal()?;
    let address =
        |listener: &Option<TcpListener>| listener.as_ref().map(TcpListener::local_addr).transpose();
    println!(
        "{}",
        serde_json::json!({
            "address": listener.local_addr()?,
            "peers": address(&for_peers)?,
            "metrics": address(&for_metrics)?,
            "key": credentials.key().public(),
        })
    );

    let metrics = Metrics::new(backend);
    for tenant in &tenants {
        let verifier = sealroom_identity::tls::Server::Verifier(tenant.config.anchor.clone());
        let tls = sealroom_identity::tls::grpc_client(&credentials, verifier)?;
        let kept = folder.join(format!("{}.revoked", tenant.config.anchor.domain));
        tenant.revoked.load(&kept)?;
        tokio::spawn(revocations::follow(
            tenant.config.clone(),
            Arc::clone(&tenant.revoked),
            tls.into(),
            kept,
        ));
    }
    if let Some(listener) = for_metrics {
        tokio::spawn(Arc::clone(&metrics).listen(listener, Arc::clone(&vms), tenants.clone()));
    }
    tokio::spawn(Arc::clone(&vms).maintain_pools());
    tokio::spawn(save_usage_periodically(Arc::clone(&vms)));
    let guard = Arc::new(Guard { allowed: config.allow_networks.clone() });
    let relay_for_guests = sockets::serve(from_guests, |purpose, guest| {
        let vms = Arc::clone(&vms);
        let guard = Arc::clone(&guard);
        let storage = Arc::clone(&storage);
        let peer_hosts = Arc::clone(&peer_hosts);
        async move {
            if purpose == Purpose::ToPeer as u8 {
                peers::relay_from_guest(&peer_hosts, &vms, guest).await;
            } else if purpose == Purpose::Egress as u8 {
                guard.relay(guest).await;
            } else if purpose == Purpose::Storage as u8 {
                drop(storage.serve_guest(&vms, guest).await);
            }
        }
    });
    let relay_for_peers =
        async { Some(peers::listen(for_peers?, Arc::clone(&peer_hosts), Arc::clone(&vms)).await) };
    let service = Service {
        images,
        retention,
        vms: Arc::clone(&vms),
        storage: Arc::clone(&storage),
        metrics,
    };
    tokio::select! {
        never = relay_for_guests => match never {},
        Some(failure) = relay_for_peers => match failure? {},
        failure = service.listen(listener, &credentials, tenants.clone()) => match failure? {},
        () = shutdown => vms.ledger.save(),
    }
}

/// Generates the key first if hostd has never run.
pub(crate) fn print_key(Config { folder, .. }: &Config) -> anyhow::Result<()> {
    let _lock = (!folder.join(KEY_FILE).try_exists()?).then(|| lock(folder)).transpose()?;
    println!("{}", credentials(folder)?.key().public());
    Ok(())
}

fn lock(folder: &Path) -> anyhow::Result<File> {
    let lock = File::create(folder.join("lock")).with_context(|| folder.display().to_string())?;
    lock.try_lock().with_context(|| format!("another hostd is using {}", folder.display()))?;
    Ok(lock)
}

fn credentials(folder: &Path) -> anyhow::Result<Credentials> {
    let key = folder.join(KEY_FILE);
    if !key.try_exists()? {
        Credentials::new_pinned("hostd")?.save(&key)?;
    }
    Ok(Credentials::load(&key)?)
}

pub(crate) async fn stop_vms(config: &Config) -> anyhow::Result<()> {
    let host = HostState::open(config, Amounts::default()).await?;
    host.vms.stop_all().await;
    host.vms.ledger.save()
}

pub(crate) async fn drain(config: &Config, wait: bool) -> anyhow::Result<()> {
    file::write_private(&config.folder.join(vms::DRAINING), b"")?;
    let has_vms = || {
        io::Result::Ok(
            fs::read_dir(config.folder.join(vms::FOLDER))?
                .flatten()
                .any(|entry| entry.path().is_dir()),
        )
    };
    while wait && has_vms().context("cannot list the VMs")? {
        tokio::time::sleep(DRAIN_POLL).await;
    }
    Ok(())
}

pub(crate) fn resume(config: &Config) -> anyhow::Result<()> {
    let path = config.folder.join(vms::DRAINING);
    match fs::remove_file(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| path.display().to_string()),
    }
}

async fn save_usage_periodically(vms: Arc<Vms>) -> Infallible {
    loop {
        tokio::time::sleep(BILLING_INTERVAL).await;
        let vms = Arc::clone(&vms);
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || vms.ledger.save()).await {
            tracing::warn!(cause = format!("{error:#}"), "cannot save the usage");
        }
    }
}

fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    sealroom_rpc::bind(address).with_context(|| format!("cannot listen on {address}"))
}

/// Clears what a crash left behind.
fn emptied(folder: PathBuf) -> anyhow::Result<PathBuf> {
    let renew = || {
        if folder.try_exists()? {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir(&folder)
    };
    renew().with_context(|| folder.display().to_string())?;
    Ok(folder)
}
