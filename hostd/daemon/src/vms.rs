//! The life of each VM, from launch to the last process reaped.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, bail};
use sealroom_channel::{MAX_CLIENT_STREAMS, MAX_PEER_STREAMS, Opener, Purpose, Side, Stream};
use sealroom_formats::{Printable, Sha256Digest};
use sealroom_identity::SandboxId;
use sealroom_image::Image;
use sealroom_proto::v1::{LaunchResponse, Stopped};
use sealroom_qemu::Shape;
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::access::Caller;
use crate::backend::Backend;
use crate::capacity::{Capacity, Limits};
use crate::peers::{self, PeerHosts};

const ENROLMENT_DEADLINE: Duration = Duration::from_secs(120);
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const MAX_VERIFIER_STREAMS: usize = 8;

pub(crate) struct Launch {
    pub(crate) caller: Arc<Caller>,
    pub(crate) image: Image,
    pub(crate) shape: Shape,
    pub(crate) document: Vec<u8>,
}

/// A VM that has named itself.
#[derive(Clone)]
pub(crate) struct Vm {
    pub(crate) launcher: Arc<Caller>,
    pub(crate) opener: Opener,
    pub(crate) client_places: Arc<Semaphore>,
    pub(crate) peer_places: Arc<Semaphore>,
    signals: Signals,
}

#[derive(Clone)]
struct Signals {
    stop: CancellationToken,
    gone: CancellationToken,
}

impl Vm {
    pub(crate) async fn stop(&self) {
        self.signals.stop.cancel();
        self.signals.gone.cancelled().await;
    }
}

pub(crate) struct Vms {
    pub(crate) peer_hosts: PeerHosts,
    backend: Backend,
    running: Mutex<HashMap<SandboxId, Vm>>,
    capacity: Capacity,
    shutdown: CancellationToken,
}

/// How far a launch has come.
struct Progress {
    id: Option<SandboxId>,
    reply: Option<oneshot::Sender<LaunchResponse>>,
}

impl Progress {
    fn answer(&mut self, stopped: Option<Stopped>) {
        if let Some(reply) = self.reply.take() {
            let sandbox_id = self.id.map(|id| id.to_string()).unwrap_or_default();
            drop(reply.send(LaunchResponse { sandbox_id, stopped }));
        }
    }
}

impl Vms {
    pub(crate) fn new(backend: Backend, limits: Limits, peer_hosts: PeerHosts) -> Arc<Self> {
        Arc::new(Self {
            peer_hosts,
            backend,
            running: Mutex::default(),
            capacity: Capacity::new(limits),
            shutdown: CancellationToken::new(),
        })
    }

    /// Returns when the guest has enrolled or stopped. Dropping the future stops the VM.
    pub(crate) async fn launch(self: &Arc<Self>, launch: Launch) -> Result<LaunchResponse, Status> {
        let place = self.capacity.take(launch.shape.memory_mib)?;
        let signals = Signals { stop: self.shutdown.child_token(), gone: CancellationToken::new() };
        let stop_if_abandoned = signals.stop.clone().drop_guard();
        let (reply, response) = oneshot::channel();
        let vms = Arc::clone(self);
        tokio::spawn(async move {
            let _gone = signals.gone.clone().drop_guard();
            let mut progress = Progress { id: None, reply: Some(reply) };
            let stopped = vms.run(launch, &signals, &mut progress).await;
            tracing::info!(sandbox = ?progress.id, reason = %Printable(&stopped.reason), "VM ended");
            drop(place);
            progress.answer(Some(stopped));
        });
        let response = response.await.map_err(|_| Status::internal("the launch was cut short"))?;
        stop_if_abandoned.disarm();
        Ok(response)
    }

    pub(crate) fn get(&self, id: SandboxId) -> Result<Vm, Status> {
        self.lock()
            .get(&id)
            .cloned()
            .ok_or_else(|| Status::not_found(format!("the VM of sandbox {id} is not running")))
    }

    pub(crate) async fn stop_all(&self) {
        self.shutdown.cancel();
        self.capacity.all_returned().await;
    }

    async fn run(
        self: &Arc<Self>,
        launch: Launch,
        signals: &Signals,
        progress: &mut Progress,
    ) -> Stopped {
        let started = self
            .backend
            .start(launch.image.clone(), launch.shape, Sha256Digest::of(&launch.document))
            .await;
        let (mut machine, channel) = match started {
            Ok(started) => started,
            Err(error) => {
                return Stopped { reason: format!("{error:#}"), console: String::new() };
            }
        };
        let reason = tokio::select! {
            biased;
            () = signals.stop.cancelled() => "it was told to stop".to_owned(),
            reason = machine.failure() => reason,
            Err(error) = self.relay(channel, &launch, signals, progress) => format!("{error:#}"),
        };
        if let Some(id) = progress.id {
            self.lock().remove(&id);
        }
        Stopped { reason, console: machine.stop().await }
    }

    async fn relay(
        self: &Arc<Self>,
        mut channel: UnixStream,
        launch: &Launch,
        signals: &Signals,
        progress: &mut Progress,
    ) -> anyhow::Result<Infallible> {
        let start = tokio::time::Instant::now();
        let deadline = start + ENROLMENT_DEADLINE;
        let late = || format!("the guest did not enrol within {} s", ENROLMENT_DEADLINE.as_secs());
        let greeting = sealroom_channel::greet_guest(&mut channel, &launch.document);
        let greeting = tokio::time::timeout_at(deadline, greeting).await.ok().with_context(late)?;
        let id = SandboxId::from_bytes(greeting.context("the guest sent no greeting")?);
        tracing::info!(sandbox = %id, after_ms = start.elapsed().as_millis(), "guest greeted");

        let (opener, mut incoming) = sealroom_channel::multiplex(channel, Side::Host);
        let client_places = Arc::new(Semaphore::new(MAX_CLIENT_STREAMS));
        match self.lock().entry(id) {
            Entry::Occupied(_) => bail!("the guest gave the ID of another VM"),
            Entry::Vacant(entry) => entry.insert(Vm {
                launcher: Arc::clone(&launch.caller),
                opener,
                client_places,
                peer_places: Arc::new(Semaphore::new(MAX_PEER_STREAMS)),
                signals: signals.clone(),
            }),
        };
        progress.id = Some(id);

        let (mut to_verifier, mut to_peers) = (JoinSet::new(), JoinSet::new());
        loop {
            let stream = tokio::select! {
                stream = incoming.next() => stream.context("the VM closed its channel")?,
                () = tokio::time::sleep_until(deadline), if progress.reply.is_some() => bail!(late()),
            };
            while to_verifier.try_join_next().is_some() {}
            while to_peers.try_join_next().is_some() {}
            match stream.label().await {
                Ok((Purpose::Ready, _)) => progress.answer(None),
                Ok((Purpose::Verifier, stream)) if to_verifier.len() < MAX_VERIFIER_STREAMS => {
                    to_verifier
                        .spawn(relay_to_verifier(stream, launch.caller.tenant.verifier.clone()));
                }
                Ok((Purpose::ToPeer, stream)) if to_peers.len() < MAX_PEER_STREAMS => {
                    to_peers.spawn(peers::carry_from_guest(Arc::clone(self), stream));
                }
                // Dropping the stream resets it.
                Ok(_) | Err(_) => {}
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<SandboxId, Vm>> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn relay_to_verifier(mut guest: Stream, address: String) {
    let connect = async {
        anyhow::Ok(tokio::time::timeout(CONNECT_DEADLINE, TcpStream::connect(&address)).await??)
    };
    match connect.await {
        Ok(mut verifier) => {
            drop(verifier.set_nodelay(true));
            // Both ends notice a broken connection for themselves.
            drop(tokio::io::copy_bidirectional(&mut guest, &mut verifier).await);
        }
        Err(error) => tracing::warn!(address, %error, "cannot reach a verifier"),
    }
}
