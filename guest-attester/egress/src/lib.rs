//! The proxy through which a workload reaches the network. It runs in the guest, since the host
//! is not trusted, and knows nothing of the guest, so that it can be tested and measured natively.
//!
//! ```text
//! workload -> inbound (CONNECT, TLS) -> requests -> consent (rules, credentials) -> upstream (TLS) -> hostd
//! ```
#![forbid(unsafe_code)]

mod ambiguity;
mod authority;
mod boundaries;
mod consent;
mod cookies;
mod credentials;
mod escapes;
mod exchange;
mod inbound;
mod masking;
mod messages;
mod queues;
mod replay;
mod requests;
mod sigv4;
mod trust;
mod unread;
mod upstream;
mod urls;

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use sealroom_ipc::{CallError, Consent, Policy, Question, SandboxCa, Secret, Surrogate};
use sealroom_rules::Destination;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;

pub use self::authority::Authority;
pub use self::inbound::Origin;
pub use self::messages::drop_hop_headers;
use self::queues::Queue;
pub use self::unread::discarding_the_rest;

/// Any connection.
pub trait Io: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Io for T {}

/// The services that the proxy depends on: the host's network, the verifier and the public roots.
#[async_trait::async_trait]
pub trait Services: Send + Sync + 'static {
    /// Connects through the host, which may connect to anything. `policy` has allowed it.
    async fn dial(&self, destination: &Destination, policy: &Policy) -> io::Result<Box<dyn Io>>;
    /// Connects to a port of the workload's own.
    async fn dial_workload(&self, port: u16) -> io::Result<Box<dyn Io>>;
    /// Waits for the verifier's decision.
    async fn consult(&self, question: Question) -> Result<Consent, CallError>;
    /// The public roots, in PEM.
    fn public_roots(&self) -> &[u8];
}

/// One sandbox's proxy.
pub struct Proxy {
    policy: watch::Receiver<Arc<Policy>>,
    services: Box<dyn Services>,
    authority: Authority,
    trust: trust::Cache,
    tokens: exchange::Tokens,
    /// The credentials to mask if a destination echoes them in a response.
    echoes: Arc<masking::Echoes>,
    /// These bound the memory that a workload can make the proxy hold.
    requests: Queue,
    waiting_kib: Queue,
    held_kib: Queue,
    upstreams: Queue,
}

impl Proxy {
    /// A proxy that follows `policy`, and shows the workload certificates from `authority`.
    pub fn new(
        policy: watch::Receiver<Arc<Policy>>,
        services: impl Services,
        authority: Authority,
    ) -> Arc<Self> {
        Arc::new(Self {
            policy,
            services: Box::new(services),
            authority,
            trust: Default::default(),
            tokens: Default::default(),
            echoes: Default::default(),
            requests: Queue::new(requests::MAX_AT_ONCE, "requests under way"),
            waiting_kib: Queue::new(requests::MAX_WAITING_KIB, "KiB of requests that wait"),
            held_kib: Queue::new(consent::MAX_HELD_KIB_IN_ALL, "KiB of buffered requests"),
            upstreams: Queue::new(sealroom_channel::MAX_EGRESS_STREAMS, "connections to servers"),
        })
    }

    fn policy(&self) -> Arc<Policy> {
        Arc::clone(&self.policy.borrow())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
