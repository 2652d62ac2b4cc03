//! The guest's unprivileged process. It parses all network traffic of the workload and of peers (other
//! sandboxes).
//!
//! It holds neither the attester key nor the DID key, and listens on nothing. The attester hands it each
//! connection, and [`sealroom_ipc::AttesterClient`] is all that it can ask for.
#![forbid(unsafe_code)]

mod addresses;
mod dns;
mod egress;
mod identity_socket;
mod peers;
mod seccomp;
mod server;
mod spiffe;

use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use sealroom_ipc::{Connection, IssuedIdentity};
use tokio::sync::watch;

use crate::server::Server;

/// `None` until a client has claimed (taken) the sandbox.
type CurrentIdentity = watch::Receiver<Option<Arc<IssuedIdentity>>>;

/// Confines this process, and then serves until the attester hangs up.
pub fn run() -> anyhow::Result<()> {
    let public_roots = sealroom_guest_contract::public_roots();
    let commands = std::io::stdin().as_fd().try_clone_to_owned()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    // AWS-LC probes the system when it is first asked for random bytes, which the filter would refuse.
    let random = rustls::crypto::aws_lc_rs::default_provider().secure_random;
    random.fill(&mut [0]).map_err(rustls::Error::from)?;
    seccomp::confine()?;
    runtime.block_on(async {
        let mut commands = Connection::from_descriptor(commands)?;
        let server = Server::new(commands.receive().await?, public_roots)?;
        loop {
            let (command, socket) = commands.receive_with().await?;
            server.handle(command, socket);
        }
    })
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
