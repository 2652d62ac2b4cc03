//! The workload's DNS queries, and its connections to the egress proxy.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use sealroom_channel::Framed;
use sealroom_egress::{Authority, Io, Origin, Proxy, Services};
use sealroom_ipc::{
    AttesterClient, CallError, Consent, EGRESS_PROXY, PEER_PROXY, Policy, Question, Start,
};
use sealroom_peer::SandboxId;
use sealroom_rpc::ResetOnDrop;
use sealroom_rules::Destination;
use tokio::net::TcpStream;
use tokio::sync::watch;

use crate::addresses::Addresses;
use crate::{dns, lock};

pub(crate) struct Egress {
    proxy: Arc<Proxy>,
    policy: watch::Receiver<Arc<Policy>>,
    /// One table for each network namespace, by the name of its command manifest (a list of what the commands in
    /// it may use). `None` is the workload's own namespace.
    addresses: Mutex<BTreeMap<Option<String>, Addresses>>,
    restarts: u32,
}

impl Egress {
    pub(crate) fn new(
        start: &Start,
        policy: watch::Receiver<Arc<Policy>>,
        public_roots: Vec<u8>,
    ) -> io::Result<Self> {
        let proxy =
            Proxy::new(policy.clone(), Attester { public_roots }, Authority::new(&start.ca)?);
        Ok(Self { proxy, policy, addresses: Mutex::default(), restarts: start.restarts })
    }

    pub(crate) fn answer_dns(&self, manifest: Option<String>, query: &[u8]) -> Option<Vec<u8>> {
        dns::answer(query, |name| self.resolve(&manifest, name))
    }

    fn resolve(&self, manifest: &Option<String>, name: &str) -> Option<Ipv4Addr> {
        if SandboxId::of_host_name(name).is_some() {
            return manifest.is_none().then_some(PEER_PROXY);
        }
        let host =
            name.parse().ok().filter(|host| self.policy.borrow().rules.egress.knows(host))?;
        Some(self.with_addresses(manifest, |addresses| addresses.address_of(host)))
    }

    fn with_addresses<T>(
        &self,
        manifest: &Option<String>,
        work: impl FnOnce(&mut Addresses) -> T,
    ) -> T {
        let mut all = lock(&self.addresses);
        work(all.entry(manifest.clone()).or_insert_with(|| Addresses::new(self.restarts)))
    }

    /// Without a `destination`, the address that the workload connected to determines it.
    pub(crate) async fn serve(
        &self,
        socket: TcpStream,
        manifest: Option<String>,
        destination: Option<Destination>,
    ) {
        let wanted = socket.local_addr();
        let socket = ResetOnDrop::from(socket);
        let proxy = Arc::clone(&self.proxy);
        if let Some(destination) = destination {
            return proxy.serve_as(destination, socket, Origin { manifest }).await;
        }
        let Ok(SocketAddr::V4(wanted)) = wanted else { return };
        if *wanted.ip() == EGRESS_PROXY {
            return proxy.serve(socket, Origin { manifest }).await;
        }
        let destination = Destination {
            host: self.with_addresses(&manifest, |addresses| addresses.host(*wanted.ip())),
            port: wanted.port(),
        };
        proxy.serve_as(destination, socket, Origin { manifest }).await;
    }
}

/// The egress proxy reaches the host and the verifier only through the attester.
struct Attester {
    public_roots: Vec<u8>,
}

#[tonic::async_trait]
impl Services for Attester {
    async fn dial(&self, destination: &Destination, policy: &Policy) -> io::Result<Box<dyn Io>> {
        let stream = AttesterClient.dial(destination.clone(), policy.generation).await;
        Ok(Box::new(Framed::new(stream.map_err(io::Error::other)?)))
    }

    async fn dial_workload(&self, port: u16) -> io::Result<Box<dyn Io>> {
        Ok(Box::new(AttesterClient.dial_workload(port).await.map_err(io::Error::other)?))
    }

    async fn consult(&self, question: Question) -> Result<Consent, CallError> {
        AttesterClient.consult(question).await
    }

    fn public_roots(&self) -> &[u8] {
        &self.public_roots
    }
}
