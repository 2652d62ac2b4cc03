//! The listeners. Each parses requests into types and hands them to [`crate::ops`].

mod administration;
mod audit;
mod authoriser;
mod guests;
pub(crate) mod listeners;
pub(crate) mod monitor;
mod verifier;
mod views;
mod watching;
pub(crate) mod web;

use std::sync::Arc;

use sealroom_audit::record::Denial;
use sealroom_identity::{PublicKey, SandboxId, WorkloadName};
use sealroom_util::Timestamp;
use tonic::{Request, Response, Status};

pub(crate) use self::authoriser::Authoriser;
use crate::access::{Caller, Method};
use crate::error::Error;
use crate::ops::Verifier;

type Reply<T> = Result<Response<T>, Status>;

/// Answers the calls of every service for clients.
#[derive(Clone)]
struct Service(Arc<Verifier>);

/// What a call is about, for the record of its refusal.
enum About {
    Domain,
    Workload(WorkloadName),
    Sandbox(SandboxId),
}

impl Service {
    /// Runs a client's call, and records it if it is refused.
    async fn answer<T: Send + 'static>(
        &self,
        request: &Request<impl Sync>,
        about: About,
        operation: impl FnOnce(&Verifier, &Caller, Timestamp) -> Result<T, Error> + Send + 'static,
    ) -> Reply<T> {
        let method = request
            .extensions()
            .get()
            .copied()
            .ok_or_else(|| Error::internal("a call bypassed the authorisation check"))?;
        Ok(Response::new(
            for_client(&self.0, sealroom_rpc::peer(request)?, method, about, operation).await?,
        ))
    }
}

async fn for_client<T: Send + 'static>(
    verifier: &Arc<Verifier>,
    caller: Arc<Caller>,
    method: Method,
    about: About,
    operation: impl FnOnce(&Verifier, &Caller, Timestamp) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    blocking(verifier, move |verifier, now| {
        let result = operation(verifier, &caller, now);
        if let Err(Error::Denied(reason) | Error::Conflict(reason)) = &result {
            let (workload, sandbox) = match about {
                About::Domain => (None, None),
                About::Workload(name) => (Some(name), None),
                About::Sandbox(id) => (None, Some(id)),
            };
            let operation = method.name.to_owned();
            let reason = reason.clone();
            verifier.record_denial(
                caller.actor(),
                Denial { by: None, operation, workload, sandbox, reason },
                now,
            );
        }
        result
    })
    .await
}

/// Room for the largest secret or policy, with its framing.
const MAX_REQUEST_BYTES: usize = 256 << 10;

/// Runs an operation off the network threads, since it may wait for the disk.
async fn blocking<T: Send + 'static>(
    verifier: &Arc<Verifier>,
    operation: impl FnOnce(&Verifier, Timestamp) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let verifier = Arc::clone(verifier);
    tokio::task::spawn_blocking(move || operation(&verifier, Timestamp::now()))
        .await
        .map_err(Error::internal)?
}

fn public_key(name: &str, der: &[u8]) -> Result<PublicKey, Status> {
    PublicKey::from_der(der).map_err(|error| Status::invalid_argument(format!("{name}: {error}")))
}
