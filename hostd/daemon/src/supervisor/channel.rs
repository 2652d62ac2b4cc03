//! Relays the streams that a guest opens on its channel, the multiplexed serial link to the host.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use futures_util::FutureExt;
use sealroom_channel::{
    MAX_EGRESS_STREAMS, MAX_PEER_STREAMS, MAX_STORAGE_STREAMS, Opener, Purpose, Side, Stream,
};
use sealroom_identity::SandboxId;
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::machine::GRACE;
use super::protocol::{HOSTD_SOCKET, Report, VmSpec};
use crate::sockets;

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const MAX_VERIFIER_STREAMS: usize = 8;

/// Exchanges the channel's opening messages (the greeting), then relays its streams until the channel fails.
pub(super) async fn relay(
    mut channel: UnixStream,
    spec: &VmSpec,
    report: &watch::Sender<Report>,
    opener: &OnceLock<Opener>,
) -> anyhow::Result<Infallible> {
    let start = Instant::now();
    let allowed = sealroom_proto::enrolment_deadline(spec.shape.memory_mib);
    let deadline = start + allowed;
    let late = || format!("the guest did not enrol within {} s", allowed.as_secs());
    let greeting =
        timeout_at(deadline, sealroom_channel::greet_guest(&mut channel, &spec.document))
            .await
            .ok()
            .with_context(late)?;
    let id = match greeting {
        Ok(id) => SandboxId::from_bytes(id),
        Err(error) => return Err(after_grace_period(error.into()).await),
    };
    tracing::info!(sandbox = %id, after_ms = start.elapsed().as_millis(), "guest greeted");

    let (new_opener, mut incoming) = sealroom_channel::multiplex(channel, Side::Host);
    opener.get_or_init(|| new_opener);
    report.send_modify(|report| report.id = Some(id));

    let [mut to_verifier, mut to_peers, mut to_network, mut to_storage] =
        [(); 4].map(|()| JoinSet::new());
    let network_slots = Arc::new(Semaphore::new(MAX_EGRESS_STREAMS));
    let mut is_ready = false;
    let hostd = spec.folder.with_file_name(HOSTD_SOCKET);
    loop {
        let stream = tokio::select! {
            stream = incoming.next() => stream,
            () = sleep_until(deadline), if !is_ready => bail!(late()),
        };
        let Some(stream) = stream else {
            return Err(after_grace_period(anyhow!("the VM closed its channel")).await);
        };
        for tasks in [&mut to_verifier, &mut to_peers, &mut to_network, &mut to_storage] {
            while tasks.try_join_next().is_some() {}
        }
        match stream.label().await {
            Ok((Purpose::Ready, _)) if !is_ready => {
                is_ready = true;
                report.send_modify(|report| report.is_ready = true);
            }
            Ok((Purpose::Verifier, stream)) if to_verifier.len() < MAX_VERIFIER_STREAMS => {
                to_verifier.spawn(relay_to_verifier(stream, spec.verifier.clone()));
            }
            Ok((purpose @ Purpose::ToPeer, stream)) if to_peers.len() < MAX_PEER_STREAMS => {
                to_peers.spawn(relay_to_hostd(stream, purpose, hostd.clone()));
            }
            // A guest counts a connection as closed before the host does, so as many again may wait.
            Ok((purpose @ Purpose::Egress, stream))
                if to_network.len() < 2 * MAX_EGRESS_STREAMS =>
            {
                let slot = Arc::clone(&network_slots).acquire_owned();
                let relay = relay_to_hostd(stream, purpose, hostd.clone());
                to_network.spawn(async {
                    let _slot = slot.await;
                    relay.await;
                });
            }
            Ok((Purpose::Storage, stream)) if to_storage.len() < MAX_STORAGE_STREAMS => {
                to_storage.spawn(relay_to_storage(stream, spec.folder.clone()).map(drop));
            }
            // Dropping the stream resets it.
            Ok(_) | Err(_) => {}
        }
    }
}

/// Delays `error`. The channel also closes when the VM exits, and the exit status is the better
/// reason.
async fn after_grace_period(error: anyhow::Error) -> anyhow::Error {
    tokio::time::sleep(GRACE).await;
    error
}

async fn relay_to_hostd(guest: Stream, purpose: Purpose, socket: PathBuf) {
    if let Ok(hostd) = sockets::connect(&socket, purpose as u8).await {
        sockets::relay(guest, hostd).await;
    }
}

async fn relay_to_storage(guest: Stream, folder: PathBuf) -> Option<()> {
    let mut hostd = sockets::connect(&folder.with_file_name(HOSTD_SOCKET), Purpose::Storage as u8)
        .await
        .ok()?;
    sealroom_channel::text::write(&mut hostd, folder.file_name()?.to_str()?).await.ok()?;
    sockets::relay(guest, hostd).await;
    Some(())
}

async fn relay_to_verifier(mut guest: Stream, address: String) {
    match timeout(CONNECT_DEADLINE, TcpStream::connect(&address))
        .await
        .unwrap_or_else(|late| Err(late.into()))
    {
        Ok(mut verifier) => {
            drop(verifier.set_nodelay(true));
            // Both ends notice a broken connection for themselves.
            drop(tokio::io::copy_bidirectional(&mut guest, &mut verifier).await);
        }
        Err(error) => tracing::warn!(address, %error, "cannot reach a verifier"),
    }
}

#[cfg(test)]
mod tests {
    use sealroom_qemu::Shape;

    use super::*;
    use crate::backend::Settings;

    #[tokio::test(start_paused = true)]
    async fn a_larger_guest_has_longer_to_enrol() {
        for (memory_mib, seconds) in [(512, 120), (256 << 10, 1144)] {
            let spec = VmSpec {
                backend: Settings::SnpOvmf { qemu: PathBuf::new(), ovmf: PathBuf::new() },
                folder: PathBuf::new(),
                cgroup: Default::default(),
                image: PathBuf::new(),
                shape: Shape { vcpus: 1, memory_mib, disk_mib: 0 },
                document: Vec::new(),
                verifier: String::new(),
            };
            let (channel, _silent_guest) = UnixStream::pair().unwrap();
            let start = Instant::now();
            let Err(error) = relay(channel, &spec, &Default::default(), &OnceLock::new()).await;
            assert_eq!(error.to_string(), format!("the guest did not enrol within {seconds} s"));
            assert_eq!(start.elapsed().as_secs(), seconds);
        }
    }
}
