//! Calls between sandboxes. The workload speaks plain HTTP, and the two proxies carry it over an
//! attested connection.
//!
//! ```text
//! workload -> listener -> caller ==(hostd, hostd)==> callee -> agents -> 127.0.0.1:PORT
//! ```

mod admission;
mod agents;
mod callee;
mod caller;
mod limits;
mod listener;
mod messages;
mod prover;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sealroom_credentials::http_signature::Checker;
use sealroom_identity::PublicKey;
use sealroom_ipc::Policy;
use sealroom_peer::{Endpoint, SandboxId};
use tokio::sync::watch;

use self::admission::AskVerifier;
use self::agents::Agents;
use self::limits::RequestLimit;
use self::messages::Failure;
use self::prover::AttesterKey;
use crate::CurrentIdentity;

const MAX_RENEWAL_INTERVAL: Duration = Duration::from_secs(300);

pub(crate) struct Peers {
    pub(crate) agents: Agents,
    key: Arc<AttesterKey>,
    policy: watch::Receiver<Arc<Policy>>,
    /// One connection to each peer that the workload calls.
    calls: Mutex<HashMap<SandboxId, Arc<caller::Slot>>>,
    signatures: Mutex<Checker>,
    outgoing: RequestLimit,
    incoming: RequestLimit,
}

impl Peers {
    pub(crate) fn new(
        attester_key: PublicKey,
        policy: watch::Receiver<Arc<Policy>>,
        identity: CurrentIdentity,
    ) -> Arc<Self> {
        Arc::new(Self {
            agents: Agents(identity),
            key: Arc::new(AttesterKey(attester_key)),
            policy,
            calls: Mutex::default(),
            signatures: Mutex::default(),
            outgoing: RequestLimit::new(),
            incoming: RequestLimit::new(),
        })
    }

    /// Fails until a client has claimed (taken) the sandbox, since it has no identity and no peer traffic before
    /// that.
    fn endpoint(&self) -> Result<Endpoint<AskVerifier, AttesterKey>, Failure> {
        let identity = self.agents.identity()?;
        if self.policy.borrow().has_expired {
            return Err(Failure::new(
                http::StatusCode::SERVICE_UNAVAILABLE,
                "this sandbox's credentials have expired",
            ));
        }
        let lifetime = identity.expires_at.since(identity.subject.attested_at);
        let endpoint = Endpoint::with_prover(Arc::clone(&self.key), AskVerifier);
        Ok(endpoint.renewing_every((lifetime / 3).min(MAX_RENEWAL_INTERVAL)))
    }
}
