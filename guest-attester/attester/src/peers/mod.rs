//! Calls between sandboxes. The workload speaks plain HTTP, and the two attesters carry it over an
//! attested connection.
//!
//! ```text
//! workload -> proxy -> caller ==(hostd, hostd)==> callee -> agents -> 127.0.0.1:PORT
//! ```

mod agents;
mod callee;
mod caller;
mod judge;
mod limits;
mod messages;
mod proxy;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sealroom_channel::Opener;
use sealroom_credentials::http_signature::Checker;
use sealroom_peer::{Endpoint, Identity, SandboxId};

pub(crate) use self::agents::Agents;
use self::judge::AskVerifier;
use self::limits::Places;
pub(crate) use self::messages::Failure;
pub(crate) use self::proxy::PROXY_ADDRESS;
use crate::verifier::Verifier;

const MAX_RENEWAL_INTERVAL: Duration = Duration::from_secs(300);

pub(crate) struct Peers {
    identity: Arc<Identity>,
    verifier: Arc<Verifier>,
    agents: Arc<Agents>,
    opener: Opener,
    /// One connection to each peer that the workload calls.
    calls: Mutex<HashMap<SandboxId, Arc<caller::Slot>>>,
    signatures: Mutex<Checker>,
    outgoing: Places,
    incoming: Places,
}

impl Peers {
    pub(crate) fn new(
        identity: Arc<Identity>,
        verifier: Arc<Verifier>,
        agents: Arc<Agents>,
        opener: Opener,
    ) -> Arc<Self> {
        Arc::new(Self {
            identity,
            verifier,
            agents,
            opener,
            calls: Mutex::default(),
            signatures: Mutex::default(),
            outgoing: Places::new(),
            incoming: Places::new(),
        })
    }

    /// A peer that was admitted before the sandbox took a label must be admitted again.
    fn fenced(
        &self,
        stream: sealroom_channel::Stream,
    ) -> sealroom_egress::Fenced<sealroom_channel::Stream> {
        self.verifier.policy().borrow().fence.around(stream)
    }

    /// Fails before the claim, when there is no peer traffic.
    fn endpoint(&self) -> Result<Endpoint<AskVerifier>, Failure> {
        let papers = self.agents.papers()?;
        if self.verifier.is_locked() {
            return Err(Failure::new(http::StatusCode::FORBIDDEN, "a locked sandbox has no peers"));
        }
        if self.verifier.policy().borrow().has_lapsed {
            return Err(Failure::new(
                http::StatusCode::SERVICE_UNAVAILABLE,
                "this sandbox's credentials have expired",
            ));
        }
        let lifetime = papers.expires_at.since(papers.subject.attested_at);
        let endpoint =
            Endpoint::new(Arc::clone(&self.identity), AskVerifier(Arc::clone(&self.verifier)));
        Ok(endpoint.renewing_every((lifetime / 3).min(MAX_RENEWAL_INTERVAL)))
    }
}
