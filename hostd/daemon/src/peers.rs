//! Relays connections between guests, on this host or through one other. Their handshake runs
//! from end to end, so a host can only fail to relay it.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use sealroom_channel::{PEER_FOUND, Purpose};
use sealroom_identity::{PrivateKey, PublicKey, SandboxId, tls};
use sealroom_util::file;
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinSet;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use crate::sockets;
use crate::vms::Vms;

const ALPN: &[u8] = b"sealroom-hosts/1";
const VERSION: u32 = 1;
const SEARCH_DEADLINE: Duration = Duration::from_secs(10);

/// The other hosts, one file each. They are read at each use, so a new one needs no restart.
pub(crate) struct PeerHosts {
    pub(crate) folder: PathBuf,
    pub(crate) own_key: PrivateKey,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PeerHost {
    version: u32,
    address: String,
    key: PublicKey,
}

impl PeerHosts {
    /// A malformed file excludes only the host that it describes.
    fn list(&self) -> anyhow::Result<Vec<PeerHost>> {
        let mut hosts = Vec::new();
        for entry in
            std::fs::read_dir(&self.folder).with_context(|| self.folder.display().to_string())?
        {
            let path = entry?.path();
            if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("toml")) {
                match file::read_toml::<PeerHost>(&path) {
                    Ok(host) if host.version == VERSION => hosts.push(host),
                    Ok(_) => tracing::warn!(path = %path.display(), "expected version {VERSION}"),
                    Err(error) => tracing::warn!(%error, "a peer host is left out"),
                }
            }
        }
        Ok(hosts)
    }

    /// Asks all hosts at once, and takes the first that has the sandbox.
    async fn find(&self, id: SandboxId) -> anyhow::Result<TlsStream<TcpStream>> {
        let connector = TlsConnector::from(tls::bare_key_client(&self.own_key, ALPN)?);
        let mut asked: JoinSet<_> =
            self.list()?.into_iter().map(|host| ask(connector.clone(), host, id)).collect();
        while let Some(answer) = asked.join_next().await {
            match answer? {
                Ok(Some(stream)) => return Ok(stream),
                Ok(None) => {}
                Err(error) => {
                    tracing::warn!(cause = format!("{error:#}"), "cannot reach a peer host")
                }
            }
        }
        anyhow::bail!("no host has the sandbox")
    }

    /// The one place that admits another host.
    async fn authenticate(
        &self,
        acceptor: TlsAcceptor,
        socket: TcpStream,
    ) -> anyhow::Result<TlsStream<TcpStream>> {
        let stream = acceptor.accept(socket).await?.into();
        let key = key_of(&stream)?;
        ensure!(self.list()?.iter().any(|host| host.key == key), "not a peer host");
        Ok(stream)
    }
}

fn key_of(stream: &TlsStream<TcpStream>) -> anyhow::Result<PublicKey> {
    let shown = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    Ok(PublicKey::from_der(shown.context("the peer host presented no key")?)?)
}

async fn ask(
    connector: TlsConnector,
    host: PeerHost,
    id: SandboxId,
) -> anyhow::Result<Option<TlsStream<TcpStream>>> {
    let ask = async {
        let socket = TcpStream::connect(&host.address).await?;
        socket.set_nodelay(true)?;
        let mut stream = connector.connect(tls::unnamed_server(), socket).await?.into();
        ensure!(key_of(&stream)? == host.key, "the peer host's key is not the configured one");
        stream.write_all(id.as_bytes()).await?;
        stream.flush().await?;
        Ok((stream.read_u8().await? == PEER_FOUND).then_some(stream))
    };
    ask.await.with_context(|| host.address.clone())
}

/// Relays a connection that one of this host's guests opened.
pub(crate) async fn relay_from_guest(hosts: &PeerHosts, vms: &Vms, mut guest: UnixStream) {
    let Ok(id) = wanted(&mut guest).await else { return };
    if let Some((callee, _permit)) = open_local(vms, id).await {
        return join(guest, Some(callee)).await;
    }
    let found = tokio::time::timeout(SEARCH_DEADLINE, hosts.find(id)).await;
    let found = found.map_err(anyhow::Error::from).flatten();
    join(guest, found.inspect_err(|error| tracing::info!(%error, "a peer was not found")).ok())
        .await;
}

/// Relays other hosts' connections to this host's guests, and never further.
pub(crate) async fn listen(
    listener: TcpListener,
    hosts: Arc<PeerHosts>,
    vms: Arc<Vms>,
) -> anyhow::Result<Infallible> {
    let acceptor = TlsAcceptor::from(tls::bare_key_server(&hosts.own_key, ALPN)?);
    let authenticate = |socket| {
        let acceptor = acceptor.clone();
        let vms = Arc::clone(&vms);
        let hosts = Arc::clone(&hosts);
        async move {
            let mut host = hosts.authenticate(acceptor, socket).await?;
            let id = wanted(&mut host).await?;
            anyhow::Ok(async move {
                let (callee, _permit) = open_local(&vms, id).await.unzip();
                join(host, callee).await;
            })
        }
    };
    Ok(sealroom_rpc::listen(listener, authenticate).await)
}

/// Reads the ID of the sandbox that the caller wants to reach.
async fn wanted(caller: &mut (impl AsyncRead + Unpin)) -> std::io::Result<SandboxId> {
    let mut id = [0; 16];
    tokio::time::timeout(SEARCH_DEADLINE, caller.read_exact(&mut id)).await??;
    Ok(SandboxId::from_bytes(id))
}

async fn open_local(vms: &Vms, id: SandboxId) -> Option<(UnixStream, OwnedSemaphorePermit)> {
    vms.get(id)?.open(Purpose::FromPeer).await.ok()
}

async fn join(
    mut caller: impl AsyncRead + AsyncWrite + Unpin,
    callee: Option<impl AsyncRead + AsyncWrite>,
) {
    let answered = async {
        caller.write_u8(if callee.is_some() { PEER_FOUND } else { 0 }).await?;
        caller.flush().await
    };
    match (answered.await, callee) {
        (Ok(()), Some(callee)) => sockets::relay(caller, callee).await,
        _ => drop(caller.shutdown().await),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host() -> (tempfile::TempDir, PeerHosts) {
        let folder = tempfile::tempdir().unwrap();
        let hosts = PeerHosts {
            folder: folder.path().to_owned(),
            own_key: PrivateKey::generate().unwrap(),
        };
        (folder, hosts)
    }

    #[tokio::test]
    async fn each_host_must_list_the_others_key() {
        let (_a, caller) = host();
        let (_b, callee) = host();
        let unlisted = PrivateKey::generate().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let list = |hosts: &PeerHosts, key: &PrivateKey| {
            let text =
                format!("version = 1\r\naddress = '{address}'\r\nkey = '{}'\r\n", key.public());
            std::fs::write(hosts.folder.join("other.toml"), text).unwrap();
        };
        std::fs::write(caller.folder.join("broken.toml"), "version = ").unwrap();
        let acceptor = TlsAcceptor::from(tls::bare_key_server(&callee.own_key, ALPN).unwrap());
        for (known_to_caller, known_to_callee, carried) in [
            (&callee.own_key, &caller.own_key, true),
            (&unlisted, &caller.own_key, false),
            (&callee.own_key, &unlisted, false),
        ] {
            list(&caller, known_to_caller);
            list(&callee, known_to_callee);
            let answer = async {
                let mut stream =
                    callee.authenticate(acceptor.clone(), listener.accept().await?.0).await?;
                wanted(&mut stream).await?;
                anyhow::Ok(stream.write_u8(PEER_FOUND).await?)
            };
            let (found, answered) =
                tokio::join!(caller.find(SandboxId::from_bytes([1; 16])), answer);
            assert_eq!((found.is_ok(), answered.is_ok()), (carried, carried));
        }
    }
}
