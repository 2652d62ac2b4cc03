//! What the proxy does on each of the attester's commands.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use sealroom_ipc::{
    AgentReply, Bytes, CallError, Command, Connection, IssuedIdentity, Listener, Policy, Relayed,
    Start,
};
use serde::Serialize;
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::{Semaphore, watch};

use crate::egress::Egress;
use crate::peers::Peers;
use crate::{identity_socket, spiffe};

/// Far more than the requests that run at once, since clients keep idle connections.
const MAX_EGRESS_SERVED: usize = 512;
static EGRESS_SERVED: Semaphore = Semaphore::const_new(MAX_EGRESS_SERVED);

/// A connection past its listener's limit is closed at once. That of egress includes connections that wait.
static EGRESS: Semaphore = Semaphore::const_new(8 * MAX_EGRESS_SERVED);
static TO_PEERS: Semaphore = Semaphore::const_new(256);
static FROM_PEERS: Semaphore = Semaphore::const_new(2 * sealroom_channel::MAX_PEER_STREAMS);
static SPIFFE: Semaphore = Semaphore::const_new(128);
static IDENTITY: Semaphore = Semaphore::const_new(128);

pub(crate) struct Server {
    policy: watch::Sender<Arc<Policy>>,
    identity: watch::Sender<Option<Arc<IssuedIdentity>>>,
    egress: Egress,
    peers: Arc<Peers>,
    spiffe: Arc<spiffe::Api>,
}

impl Server {
    pub(crate) fn new(start: Start, public_roots: Vec<u8>) -> anyhow::Result<Arc<Self>> {
        let policy = watch::Sender::default();
        let identity = watch::Sender::default();
        Ok(Arc::new(Self {
            egress: Egress::new(&start, policy.subscribe(), public_roots)?,
            peers: Peers::new(start.attester_key, policy.subscribe(), identity.subscribe()),
            spiffe: Arc::new(spiffe::Api::new(identity.subscribe())),
            policy,
            identity,
        }))
    }

    /// A new policy or identity is in force when this returns, and so for every later connection.
    pub(crate) fn handle(self: &Arc<Self>, command: Command, socket: Option<OwnedFd>) {
        match (command, socket) {
            (Command::SetPolicy(next), _) => {
                self.policy.send_modify(|policy| Arc::make_mut(policy).replace_with(next));
            }
            (Command::SetIdentity(next), _) => drop(self.identity.send_replace(Some(next.into()))),
            (command, Some(socket)) => drop(tokio::spawn(Arc::clone(self).answer(command, socket))),
            (_, None) => {}
        }
    }

    async fn answer(self: Arc<Self>, command: Command, socket: OwnedFd) -> Option<()> {
        match command {
            Command::Serve(listener) => self.serve(listener, socket).await,
            Command::Resolve { manifest, query } => {
                let answer = self.egress.answer_dns(manifest, &query.0)?;
                reply(socket, async { Ok(Bytes(answer)) }).await
            }
            Command::GetCard(port) => {
                let card = async { Ok(self.peers.agents.card(port).await?.as_json().to_string()) };
                reply(socket, card).await
            }
            Command::CallAgent { port, path, body } => {
                let call = async {
                    let (status, body) = self.peers.agents.post(port, &path, body.0).await?;
                    Ok(AgentReply { status: status.as_u16(), body: Bytes(body.into()) })
                };
                reply(socket, call).await
            }
            Command::SetPolicy(_) | Command::SetIdentity(_) => None,
        }
    }

    async fn serve(&self, listener: Listener, socket: OwnedFd) -> Option<()> {
        let limit = match listener {
            Listener::Egress { .. } => &EGRESS,
            Listener::ToPeer => &TO_PEERS,
            Listener::FromPeer => &FROM_PEERS,
            Listener::Spiffe => &SPIFFE,
            Listener::Identity => &IDENTITY,
        };
        let _permit = limit.try_acquire().ok()?;
        let peers = Arc::clone(&self.peers);
        match listener {
            Listener::Egress { manifest, destination } => {
                let _turn = EGRESS_SERVED.acquire().await;
                self.egress.serve(tcp(socket)?, manifest, destination).await;
            }
            Listener::ToPeer => peers.serve_workload(tcp(socket)?).await,
            Listener::FromPeer => peers.answer(Relayed(unix(socket)?)).await,
            Listener::Spiffe => Arc::clone(&self.spiffe).serve(unix(socket)?).await,
            Listener::Identity => {
                identity_socket::serve(unix(socket)?, self.identity.subscribe()).await
            }
        }
        Some(())
    }
}

/// The attester has already made the socket non-blocking.
fn tcp(socket: OwnedFd) -> Option<TcpStream> {
    TcpStream::from_std(socket.into()).ok()
}

fn unix(socket: OwnedFd) -> Option<UnixStream> {
    Connection::from_descriptor(socket).ok().map(|connection| connection.0)
}

async fn reply<T: Serialize>(
    socket: OwnedFd,
    work: impl Future<Output = Result<T, CallError>>,
) -> Option<()> {
    let mut connection = Connection::from_descriptor(socket).ok()?;
    let outcome = tokio::select! {
        outcome = work => outcome,
        () = connection.abandoned() => return None,
    };
    connection.send(&outcome).await.ok()
}
