//! The attester's listeners in one network namespace: the workload's, or a manifest's.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use sealroom_egress::{Origin, Policy, Proxy};
use sealroom_guest_boot::{Network, Steered, add_local_route, steer_every_port};
use sealroom_guest_contract::NAME_SERVER;
use sealroom_peer::SandboxId;
use sealroom_rules::{Action, Destination, Host};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::{Semaphore, watch};
use tokio_stream::wrappers::TcpListenerStream;

use super::addresses::{Addresses, PROXY, RANGE};
use super::{loopback, names};
use crate::accept::accept;
use crate::{lock, peers};

const DNS_PORT: u16 = 53;
/// For all sites together.
const MAX_CONNECTIONS: usize = 96;
static PLACES: Semaphore = Semaphore::const_new(MAX_CONNECTIONS);

pub(crate) struct Site {
    pub(crate) network: Network,
    origin: Origin,
    proxy: Arc<Proxy>,
    policy: watch::Receiver<Arc<Policy>>,
    addresses: Mutex<Addresses>,
    /// What each port of 127.0.0.1 that the attester listens on stands for.
    lent: Mutex<BTreeMap<u16, Host>>,
}

impl Site {
    pub(super) fn open(
        manifest: Option<String>,
        proxy: Arc<Proxy>,
        policy: watch::Receiver<Arc<Policy>>,
    ) -> io::Result<Arc<Self>> {
        let network = if manifest.is_some() { Network::create() } else { Network::current() }?;
        let (questions, (listener, steering)) = network.within(|| {
            add_local_route(RANGE.0, RANGE.1)?;
            Ok((
                std::net::UdpSocket::bind((NAME_SERVER, DNS_PORT))?,
                steer_every_port(Steered::BeyondLoopback).map_err(io::Error::other)?,
            ))
        })?;
        questions.set_nonblocking(true)?;
        let site = Arc::new(Self {
            network,
            origin: Origin { manifest },
            proxy,
            policy,
            addresses: Mutex::default(),
            lent: Mutex::default(),
        });
        let resolver = Arc::clone(&site);
        tokio::spawn(names::serve(UdpSocket::from_std(questions)?, move |name| {
            resolver.resolve(name)
        }));
        site.listen(listener, steering).map(|()| site)
    }

    fn resolve(&self, name: &str) -> Option<Ipv4Addr> {
        if SandboxId::of_host_name(name).is_some() {
            return self.origin.manifest.is_none().then_some(peers::PROXY_ADDRESS);
        }
        let host =
            name.parse().ok().filter(|host| self.policy.borrow().rules.egress.knows(host))?;
        Some(lock(&self.addresses).of(host))
    }

    /// Makes the addresses that rules name lead to the proxy too.
    pub(super) fn follow(self: &Arc<Self>, policy: &Policy) -> io::Result<()> {
        for rule in policy.rules.egress.rules().iter().filter(|rule| rule.action != Action::Deny) {
            let (Some(host), port) = (rule.host.exact(), rule.port()) else { continue };
            match host.address() {
                Some(IpAddr::V4(address)) if !address.is_loopback() => {
                    drop(self.network.within(|| add_local_route(address, 32)))
                }
                _ if host.is_local() && !lock(&self.lent).contains_key(&port) => {
                    // If the workload has the port already, only the proxy's variables lead out.
                    let Ok(listener) = self
                        .network
                        .within(|| std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)))
                    else {
                        continue;
                    };
                    loopback::lend(port);
                    lock(&self.lent).insert(port, host.clone());
                    self.listen(listener, ())?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn listen(
        self: &Arc<Self>,
        listener: std::net::TcpListener,
        kept: impl Send + 'static,
    ) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        let (site, listener) =
            (Arc::clone(self), TcpListenerStream::new(TcpListener::from_std(listener)?));
        tokio::spawn(async move {
            accept(listener, MAX_CONNECTIONS, |socket| Arc::clone(&site).serve(socket)).await;
            drop(kept);
        });
        Ok(())
    }

    async fn serve(self: Arc<Self>, socket: TcpStream) {
        let (Ok(SocketAddr::V4(wanted)), Ok(_place)) = (socket.local_addr(), PLACES.try_acquire())
        else {
            return;
        };
        let socket = sealroom_rpc::Resetting::from(socket);
        let (proxy, origin, port) = (Arc::clone(&self.proxy), self.origin.clone(), wanted.port());
        let lent = lock(&self.lent).get(&port).cloned();
        let host = match (*wanted.ip(), lent) {
            (PROXY, _) => return proxy.serve(socket, origin).await,
            (Ipv4Addr::LOCALHOST, Some(host)) => host,
            (address, _) => lock(&self.addresses).host(address),
        };
        proxy.serve_as(Destination { host, port }, socket, origin).await;
    }
}
