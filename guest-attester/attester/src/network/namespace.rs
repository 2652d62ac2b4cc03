//! The attester's listeners in one network namespace: the workload's, or that of a command manifest (a named
//! list of the files, hosts and secrets that a command may use). The proxy gets every connection and DNS query.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Mutex;

use sealroom_guest_boot::{Network, Steered, add_local_route, steer_every_port};
use sealroom_guest_contract::NAME_SERVER;
use sealroom_ipc::{Bytes, Command, Listener, NAME_RANGE, PEER_PROXY, Policy};
use sealroom_rules::{Action, Destination};
use tokio::net::{TcpListener, UdpSocket};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::TcpListenerStream;

use super::loopback;
use crate::lock;
use crate::proxy::Proxy;

const DNS_PORT: u16 = 53;
const MAX_QUERY_BYTES: usize = 512;
/// With the default of 128, the kernel would drop part of a burst of connections.
const BACKLOG: i32 = 4096;

pub(crate) struct Namespace {
    pub(crate) network: Network,
    manifest: Option<String>,
    proxy: Proxy,
    /// The ports of 127.0.0.1 that lead to the host's loopback.
    host_ports: Mutex<BTreeSet<u16>>,
}

impl Namespace {
    pub(super) fn open(manifest: Option<String>, proxy: Proxy) -> io::Result<Self> {
        let network = if manifest.is_some() { Network::create() } else { Network::current() }?;
        let (queries, (listener, steering)) = network.within(|| {
            add_local_route(NAME_RANGE.0, NAME_RANGE.1)?;
            Ok((
                std::net::UdpSocket::bind((NAME_SERVER, DNS_PORT))?,
                steer_every_port(Steered::BeyondLoopback).map_err(io::Error::other)?,
            ))
        })?;
        queries.set_nonblocking(true)?;
        tokio::spawn(relay_dns(UdpSocket::from_std(queries)?, manifest.clone(), proxy.clone()));
        let namespace = Self { network, manifest, proxy, host_ports: Mutex::default() };
        namespace.listen(namespace.egress(None), listener, steering)?;
        if namespace.manifest.is_none() {
            let (listener, steering) =
                steer_every_port(Steered::Only(PEER_PROXY)).map_err(io::Error::other)?;
            namespace.listen(Listener::ToPeer, listener, steering)?;
        }
        Ok(namespace)
    }

    fn egress(&self, destination: Option<Destination>) -> Listener {
        Listener::Egress { manifest: self.manifest.clone(), destination }
    }

    /// Makes the addresses that rules name lead to the proxy too.
    pub(super) fn apply(&self, policy: &Policy) -> io::Result<()> {
        for rule in policy.rules.egress.rules().iter().filter(|rule| rule.action != Action::Deny) {
            let Some(host) = rule.host.exact() else { continue };
            let port = rule.port();
            match host.address() {
                Some(IpAddr::V4(address)) if !address.is_loopback() => {
                    drop(self.network.within(|| add_local_route(address, 32)))
                }
                _ if host.is_local() && !lock(&self.host_ports).contains(&port) => {
                    let bind = || std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port));
                    // If the workload has the port already, the host's is reachable only through HTTP_PROXY.
                    let Ok(listener) = self.network.within(bind) else { continue };
                    loopback::reserve(port);
                    lock(&self.host_ports).insert(port);
                    let destination = Destination { host: host.clone(), port };
                    let bind = || std::net::TcpListener::bind((Ipv6Addr::LOCALHOST, port));
                    for listener in [listener].into_iter().chain(self.network.within(bind).ok()) {
                        self.listen(self.egress(Some(destination.clone())), listener, ())?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// `steering`, the guard of any BPF program that redirects connections to the listener, lives as long as the
    /// listener.
    fn listen(
        &self,
        kind: Listener,
        listener: std::net::TcpListener,
        steering: impl Send + 'static,
    ) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        rustix::net::listen(&listener, BACKLOG)?;
        let accepted = TcpListenerStream::new(TcpListener::from_std(listener)?);
        let served = self.proxy.clone().serve(kind, accepted.map(|it| Ok(it?.into_std()?.into())));
        tokio::spawn(async move {
            served.await;
            drop(steering);
        });
        Ok(())
    }
}

async fn relay_dns(socket: UdpSocket, manifest: Option<String>, proxy: Proxy) {
    let mut buffer = [0; MAX_QUERY_BYTES];
    loop {
        let Ok((length, sender)) = socket.recv_from(&mut buffer).await else { continue };
        let query = Bytes(buffer[..length].to_vec());
        if let Ok(Bytes(answer)) =
            proxy.ask(Command::Resolve { manifest: manifest.clone(), query }).await
        {
            drop(socket.send_to(&answer, sender).await);
        }
    }
}
