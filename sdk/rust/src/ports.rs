//! Connections to a sandbox's ports.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use futures_util::stream::FuturesUnordered;
use sealroom_proto::v1::Forwarded;
use sealroom_rpc::ResetOnDrop;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, mpsc};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;

use crate::link::call;
use crate::{Client, Error, ErrorKind, Party, Sandbox};

impl Sandbox {
    /// Joins `stream` to a new connection to `port` on the sandbox's loopback, until both directions have ended.
    pub async fn forward(
        &self,
        port: u16,
        stream: impl AsyncRead + AsyncWrite,
    ) -> Result<(), Error> {
        let (outgoing, requests) = mpsc::channel(2);
        drop(outgoing.send(Forwarded { port: port.into(), ..Forwarded::default() }).await);
        let incoming =
            call(Party::Sandbox, self.guest().forward(ReceiverStream::new(requests))).await?;
        let spliced = sealroom_rpc::splice(
            stream,
            incoming.map(|message| message.map(Forwarded::into_data)),
            outgoing,
            Forwarded::of,
        )
        .await;
        spliced.map_err(|error| match error.downcast::<tonic::Status>() {
            Ok(status) if status.code() == tonic::Code::PermissionDenied => {
                Error::from_status(Party::Sandbox, &status)
            }
            Ok(status) => Error::broken(
                Party::Sandbox,
                &status,
                format_args!("port {port}: {}", status.message()),
            ),
            Err(error) => {
                Error::broken(Party::Sandbox, &error, format_args!("port {port}: {error}"))
            }
        })
    }
}

/// A port on this machine's loopback that leads into a sandbox. On Linux only this user may use it.
pub struct PortForward<'a> {
    client: &'a Client,
    sandbox: Mutex<Sandbox>,
    port: u16,
    listener: TcpListener,
    address: SocketAddr,
}

impl Client {
    /// Forwards `local_port` on loopback to `port` in the sandbox. A `local_port` of 0 picks a free
    /// port.
    pub async fn forward(
        &self,
        sandbox: Sandbox,
        port: u16,
        local_port: u16,
    ) -> Result<PortForward<'_>, Error> {
        let failed = |error| Error::input(format!("cannot listen on port {local_port}: {error}"));
        let listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, local_port)).await.map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        Ok(PortForward { client: self, sandbox: Mutex::new(sandbox), port, listener, address })
    }
}

impl PortForward<'_> {
    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Relays connections until the sandbox ends. A connection that fails, or is open when this is
    /// dropped, is reset, so that truncated data is never taken as complete.
    pub async fn serve(&self, mut on_failure: impl FnMut(Error)) -> Result<Infallible, Error> {
        let mut connections = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept() => {
                    let (stream, peer) = accepted.map_err(Error::input)?;
                    connections.push(self.relay(stream.into(), peer));
                }
                Some(carried) = connections.next() => match carried {
                    Err(error) if error.kind() == ErrorKind::NotFound => return Err(error),
                    Err(error) => on_failure(error),
                    Ok(()) => {}
                },
            }
        }
    }

    async fn relay(&self, stream: ResetOnDrop, peer: SocketAddr) -> Result<(), Error> {
        if !is_same_user(peer, self.address).await.map_err(Error::input)? {
            let cause = format!(
                "the connection from {peer} is refused: it is another user's, or already closed"
            );
            return Err(Error::new(ErrorKind::Denied, cause));
        }
        let mut kept = self.sandbox.lock().await;
        if !kept.is_connected() {
            *kept = self.client.connect(kept.id()).await?;
        }
        let sandbox = kept.clone();
        drop(kept);
        sandbox.forward(self.port, stream).await
    }
}

#[cfg(not(target_os = "linux"))]
async fn is_same_user(_: SocketAddr, _: SocketAddr) -> io::Result<bool> {
    Ok(true)
}

/// Whether this user owns the loopback socket that connects `from` to `to`.
#[cfg(target_os = "linux")]
async fn is_same_user(from: SocketAddr, to: SocketAddr) -> io::Result<bool> {
    // As proc_net(5) writes them. An IPv6 socket has a prefix before that.
    let [from, to] = [from, to].map(|address| match address {
        SocketAddr::V4(it) => {
            format!("{:08X}:{:04X}", u32::from_ne_bytes(it.ip().octets()), it.port())
        }
        SocketAddr::V6(_) => address.to_string(),
    });
    let own = rustix::process::geteuid().as_raw().to_string();
    let mapped = format!("{:024X}", u32::from_ne_bytes([0, 0, 0xff, 0xff]));
    for (table, prefix) in [("/proc/net/tcp", ""), ("/proc/net/tcp6", &*mapped)] {
        let text = match tokio::fs::read_to_string(table).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            text => text?,
        };
        for line in text.lines().filter(|line| line.contains(&from)) {
            // A closed socket has no inode, and counts as root's.
            if let [_, local, remote, _, _, _, _, user, _, inode, ..] =
                Vec::from_iter(line.split_whitespace())[..]
                && [local, remote].map(|it| it.strip_prefix(prefix)) == [Some(&*from), Some(&*to)]
                && inode != "0"
            {
                return Ok(user == own);
            }
        }
    }
    Ok(false)
}
