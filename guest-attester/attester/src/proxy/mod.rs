//! The attester's side of the proxy: the unprivileged process that parses the traffic of the workload and of
//! peers (other sandboxes). It starts on first use, and again after a crash.

mod process;
mod relay;
mod requests;
mod supervisor;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use sealroom_channel::{Opener, Stream};
use sealroom_ipc::{CallError, Command, Connection, Listener, SandboxCa};
use sealroom_prover::Identity;
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::{Stream as Accepted, StreamExt};

use self::process::Launcher;
pub(crate) use self::process::launch_if_asked;
use self::requests::Requests;
use self::supervisor::Supervisor;
use crate::reaper::Reaper;
use crate::verifier::Verifier;

const QUEUE_LENGTH: usize = 16;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// For all replies that are being read. It has room for the largest message.
const MAX_REPLY_BYTES: usize = 10 << 20;

static REPLY_BYTES: Semaphore = Semaphore::const_new(MAX_REPLY_BYTES);

/// A command for the proxy, with its socket. `None` only makes sure that the proxy runs.
type QueuedCommand = Option<(Command, OwnedFd)>;

#[derive(Clone)]
pub(crate) struct Proxy {
    commands: mpsc::Sender<QueuedCommand>,
    verifier: Arc<Verifier>,
}

impl Proxy {
    pub(crate) fn start(
        ca: &SandboxCa,
        identity: &Arc<Identity>,
        verifier: &Arc<Verifier>,
        opener: &Opener,
        reaper: &Reaper,
    ) -> io::Result<Self> {
        let (launcher, listener) = Launcher::new(reaper.clone(), Arc::clone(verifier))?;
        let requests = Requests {
            identity: Arc::clone(identity),
            verifier: Arc::clone(verifier),
            opener: opener.clone(),
        };
        tokio::spawn(Arc::new(requests).serve(listener));
        let (commands, queue) = mpsc::channel(QUEUE_LENGTH);
        let supervisor = Supervisor {
            launcher: Arc::new(launcher),
            ca: ca.clone(),
            attester_key: identity.public_key().clone(),
            policy: verifier.policy(),
            identity: verifier.issued_identity(),
            queue,
        };
        tokio::spawn(supervisor.run());
        Ok(Self { commands, verifier: Arc::clone(verifier) })
    }

    pub(crate) async fn warm_up(&self) {
        drop(self.commands.send(None).await);
    }

    /// Hands over each connection that `listener` accepts, without reading from it.
    pub(crate) async fn serve(
        self,
        kind: Listener,
        mut listener: impl Accepted<Item = io::Result<OwnedFd>> + Unpin,
    ) {
        while let Some(accepted) = listener.next().await {
            match accepted {
                Ok(socket) => {
                    drop(self.commands.send(Some((Command::Serve(kind.clone()), socket))).await)
                }
                Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
            }
        }
    }

    pub(crate) async fn ask<T: DeserializeOwned>(&self, command: Command) -> Result<T, CallError> {
        let reply = self.connect(command).await?.receive_queued(&REPLY_BYTES).await;
        reply.map_err(|_| {
            CallError::unavailable("the guest's proxy gave no answer; see `sandbox logs`")
        })?
    }

    /// Relays a stream that the host says is a peer's. The proxy runs the handshake.
    pub(crate) async fn answer_peer(&self, stream: Stream) {
        let Ok(policy) = self.verifier.policy_for_peers() else { return };
        if let Ok(connection) = self.connect(Command::Serve(Listener::FromPeer)).await {
            relay::run(connection, policy.cancellable(stream)).await;
        }
    }

    async fn connect(&self, command: Command) -> io::Result<Connection> {
        let (connection, other_end) = Connection::pair()?;
        let sent = self.commands.send(Some((command, other_end))).await;
        sent.map(|()| connection).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

/// Closes the attester's copy of a socket that the proxy has too. If this is the last copy and the
/// proxy has set `SO_LINGER`, that blocks, so it must not happen on the attester's main thread.
/// Only a few closes run at once, since saves and reports need the same pool of threads.
async fn close_shared(socket: OwnedFd) {
    static CLOSES: Semaphore = Semaphore::const_new(16);
    let permit = CLOSES.acquire().await;
    tokio::task::spawn_blocking(move || drop((socket, permit)));
}
