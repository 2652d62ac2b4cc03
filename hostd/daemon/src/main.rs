//! The host daemon: it stores images, starts VMs and relays their bytes.
//!
//! It is trusted with availability alone, and links no code that could open what it relays.
#![forbid(unsafe_code)]

mod access;
mod backend;
mod capacity;
mod config;
mod console;
mod fitness;
mod images;
mod peers;
mod retention;
mod revocations;
mod service;
mod vms;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use clap::Parser;
use sealroom_identity::Credentials;
use tokio::net::TcpListener;

use crate::backend::Backend;
use crate::config::Config;
use crate::fitness::{Facts, Fitness};
use crate::images::Images;
use crate::peers::PeerHosts;
use crate::retention::Retention;
use crate::service::Service;
use crate::vms::Vms;

/// Stores images, starts VMs and relays their bytes. Prints its address and public key as one line
/// of JSON when ready.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The configuration. Images, VMs and the TLS key are kept in its folder
    #[arg(long, value_name = "FILE", required_unless_present = "check")]
    config: Option<PathBuf>,
    /// Only print, as JSON, which backends this machine can run
    #[arg(long, conflicts_with = "config")]
    check: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    if let Err(error) = run(Arguments::parse().config.as_deref()).await {
        eprintln!("sealroom-hostd: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

async fn run(config: Option<&Path>) -> anyhow::Result<()> {
    let fitness = Fitness::of(&Facts::gather().context("cannot examine this machine")?);
    let Some(config) = config else {
        println!("{}", serde_json::to_string(&fitness)?);
        return Ok(());
    };
    let Config {
        folder,
        listen,
        listen_peers,
        max_vms,
        max_memory_mib,
        image_grace,
        backend,
        tenants,
    } = Config::load(config)?;
    let limits = fitness.capacity(backend.backend(), max_vms, max_memory_mib)?;
    tracing::info!(backend = %backend.backend(), max_vms = limits.vms, "starting");
    let lock = File::create(folder.join("lock")).with_context(|| folder.display().to_string())?;
    lock.try_lock().with_context(|| format!("another hostd is using {}", folder.display()))?;

    let credentials = own_key(&folder.join("hostd.pem"))?;
    let (stored, uploads) = (folder.join("images"), emptied(folder.join("uploads"))?);
    let images = Images::new(stored.clone(), uploads.clone())?;
    let retention = Arc::new(Retention::new(stored, folder.join("holds"), image_grace)?);
    Arc::clone(&retention).sweep_for_ever(uploads);
    let peer_hosts = PeerHosts { folder: folder.join("peers"), own_key: credentials.key().clone() };
    std::fs::create_dir_all(&peer_hosts.folder)?;
    let vms = Vms::new(Backend::new(backend, emptied(folder.join("vms"))?)?, limits, peer_hosts);
    let bind = async |address| {
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
    };
    let listener = bind(listen).await?;
    let peer_listener = match listen_peers {
        Some(address) => Some(bind(address).await?),
        None => None,
    };
    let shutdown = sealroom_rpc::shutdown_signal()?;
    println!(
        "{}",
        serde_json::json!({
            "address": listener.local_addr()?,
            "peers": peer_listener.as_ref().map(TcpListener::local_addr).transpose()?,
            "key": credentials.key().public(),
        })
    );

    for tenant in &tenants {
        tokio::spawn(revocations::follow(Arc::clone(tenant)));
    }
    let service = Service { images: Arc::new(images), retention, vms: Arc::clone(&vms) };
    let carry_for_peers = async { Some(peers::listen(peer_listener?, Arc::clone(&vms)).await) };
    tokio::select! {
        Some(failure) = carry_for_peers => match failure? {},
        failure = service.listen(listener, &credentials, tenants) => match failure? {},
        () = shutdown => vms.stop_all().await,
    }
    Ok(())
}

fn own_key(path: &Path) -> anyhow::Result<Credentials> {
    if !path.try_exists()? {
        Credentials::new_pinned("hostd")?.save(path)?;
    }
    Ok(Credentials::load(path)?)
}

/// Clears what a crash left behind.
fn emptied(folder: PathBuf) -> anyhow::Result<PathBuf> {
    let renew = || {
        if folder.try_exists()? {
            std::fs::remove_dir_all(&folder)?;
        }
        std::fs::create_dir(&folder)
    };
    renew().with_context(|| folder.display().to_string())?;
    Ok(folder)
}
