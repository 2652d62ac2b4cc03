//! What a guest asks of its verifier.
//!
//! A guest first enrols: it attests to the verifier. A client, the claimant, then claims it for its own use. The
//! verifier admits each client that connects, and sends secrets and rules with that admission.

mod client;
mod deadlines;

mod decisions;
mod identity;
mod link;
mod peers;
mod provisioned;
mod warm_up;
mod watching;
mod workspaces;

use std::convert::Infallible;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use sealroom_channel::Opener;
use sealroom_credentials::did::WebHost;
use sealroom_identity::{Anchor, Chain, LaunchDocument, PrivateKey, SpiffeId};
use sealroom_ipc::{IssuedIdentity, Policy};
use sealroom_proto::v1::admit_response::Decision;
use sealroom_proto::{GUEST_REVISION, v1};
use sealroom_prover::Identity;
use sealroom_rules::Rules;
use sealroom_util::{EvidenceKind, Timestamp};
use tokio::sync::{Mutex, Semaphore, watch};
use tokio::time::{Instant, timeout_at};
use tonic::Status;

use self::client::{Client, Dated};
use self::deadlines::Deadline;
pub(crate) use self::link::LinkError;
use self::link::{Link, no_answer};
pub(crate) use self::provisioned::Provisioned;
use crate::{log, secrets};

const RENEWAL_RETRY: Duration = Duration::from_secs(5);
const MAX_QUEUED_AT_ONCE: usize = 4;

pub(crate) struct Verifier {
    /// The owner's root key, under which the verifier and its clients are certified.
    anchor: Anchor,
    is_launched_locked: bool,
    /// From the first enrolment.
    evidence_kind: OnceLock<EvidenceKind>,
    /// From the first admission.
    setup: OnceLock<v1::Setup>,
    id: SpiffeId,
    identity: Arc<Identity>,
    link: Link,
    /// Held for a whole call that changes it, so that answers take effect in the order they were given.
    state: Mutex<State>,
    issued: watch::Sender<Option<Arc<IssuedIdentity>>>,
    /// When the next renewal is due.
    due: watch::Sender<Instant>,
    /// When the issued identity expires.
    expiry: watch::Sender<Option<Deadline>>,
    /// When the lifetime is over.
    end: watch::Sender<Option<Deadline>>,
    /// The host can send any number of connections from peers (other sandboxes), which must not crowd out the
    /// workload's calls.
    peer_admission: Mutex<()>,
    is_killed: AtomicBool,
    policy: watch::Sender<Arc<Policy>>,
    /// For the calls that a workload can cause in any number.
    queue: Semaphore,
    /// For the calls that save a workspace or add data-classification labels, which must not wait behind those.
    priority_queue: Semaphore,
}

#[derive(Default)]
struct State {
    web_host: Option<WebHost>,
    secrets_revision: u64,
    client_ca: Chain,
    unused_svid_key: Option<PrivateKey>,
    /// Recorded only for a job.
    provisioned: Option<Provisioned>,
}

impl Verifier {
    pub(crate) fn new(
        document: &LaunchDocument,
        id: SpiffeId,
        identity: Arc<Identity>,
        opener: Opener,
    ) -> Self {
        let anchor = document.anchor().clone();
        Self {
            link: Link::new(anchor.clone(), Arc::clone(&identity), opener),
            anchor,
            is_launched_locked: document.is_locked(),
            evidence_kind: OnceLock::new(),
            setup: OnceLock::new(),
            id,
            identity,
            state: Mutex::default(),
            issued: watch::Sender::default(),
            due: watch::Sender::new(Instant::now()),
            expiry: watch::Sender::default(),
            end: watch::Sender::default(),
            peer_admission: Mutex::new(()),
            is_killed: AtomicBool::new(false),
            policy: watch::Sender::default(),
            queue: Semaphore::new(MAX_QUEUED_AT_ONCE),
            priority_queue: Semaphore::new(MAX_QUEUED_AT_ONCE),
        }
    }

    pub(crate) fn anchor(&self) -> &Anchor {
        &self.anchor
    }

    /// The kind of evidence that the trust domain takes. `None` until the guest has enrolled.
    pub(crate) fn evidence_kind(&self) -> Option<EvidenceKind> {
        self.evidence_kind.get().copied()
    }

    /// What the claimant has asked for.
    pub(crate) fn setup(&self) -> Option<&v1::Setup> {
        self.setup.get()
    }

    /// Whether the sandbox runs only its entry command. This is fixed before any client or peer connects.
    pub(crate) fn is_locked(&self) -> bool {
        self.is_launched_locked || self.setup().is_some_and(|setup| setup.is_job)
    }

    /// For a job: the secrets and egress policies that it has received so far.
    pub(crate) async fn provisioned(&self) -> Option<Provisioned> {
        self.state.lock().await.provisioned.clone()
    }

    /// `None` until the sandbox is claimed.
    pub(crate) fn issued_identity(&self) -> watch::Receiver<Option<Arc<IssuedIdentity>>> {
        self.issued.subscribe()
    }

    /// What the sandbox may reach and run.
    pub(crate) fn policy(&self) -> watch::Receiver<Arc<Policy>> {
        self.policy.subscribe()
    }

    /// Ends once the verifier has refused this guest, or [`Self::finish`] is called.
    pub(crate) async fn refused(&self) {
        self.link.refused.notified().await;
    }

    /// Ends the sandbox.
    pub(crate) fn finish(&self) {
        self.link.refused.notify_one();
    }

    /// Attests afresh and takes a new certificate, and a new identity if the guest already has one.
    pub(crate) async fn enrol(&self) -> Result<(), LinkError> {
        let mut state = self.state.lock().await;
        self.link.disconnect();
        let request = v1::EnrolRequest { revision: GUEST_REVISION };
        let answer = self.link.call(|client| client.ask(&request)).await?;
        let kind = answer
            .evidence_kind()
            .known()
            .ok_or_else(|| no_answer("it names no kind of evidence"))?;
        self.evidence_kind.get_or_init(|| kind);
        if state.web_host.replace(answer.web_host.parse().map_err(no_answer)?).is_none() {
            log::write("enrolled with the verifier");
        }
        state.client_ca = answer.client_ca;
        self.identity.set_certificates(answer.certificates);
        self.identity.set_endorsements(answer.endorsements);
        if self.issued.borrow().is_some() {
            // In this order, or the host could cut off new rules and still let a new identity through.
            if answer.secrets_revision != state.secrets_revision {
                self.refresh_secrets(&mut state).await?;
            }
            self.renew_identity(&mut state).await?;
        }
        self.due.send_replace(after(answer.renew_after_seconds));
        Ok(())
    }

    pub(crate) async fn renew_periodically(&self) -> Infallible {
        let mut due = self.due.subscribe();
        loop {
            let moment = *due.borrow_and_update();
            if timeout_at(moment, due.changed()).await.is_err()
                && let Err(error) = self.enrol().await
            {
                log::write(format_args!("cannot renew the attestation: {error}"));
                self.due.send_replace(Instant::now() + RENEWAL_RETRY);
            }
        }
    }

    /// Asks whether the holder of `client_certificates` may connect. If so, the secrets and the
    /// identity are in place when this returns.
    pub(crate) async fn admit(&self, client_certificates: Chain) -> Result<(), LinkError> {
        let mut state = self.state.lock().await;
        let request = &v1::AdmitRequest {
            client_certificates,
            secrets_revision: state.secrets_revision,
            revision: GUEST_REVISION,
        };
        let answer = self.link.call(|client| client.ask(request)).await?;
        let admission = match answer.decision.ok_or_else(undecided)? {
            Decision::Admitted(admission) => admission,
            Decision::Refused(reason) => {
                log::write(format_args!("the verifier refused a client: {reason}"));
                return Err(LinkError::Refused(reason));
            }
        };
        self.due.send_modify(|due| *due = after(answer.renew_after_seconds).min(*due));
        if self.setup.get_or_init(|| admission.setup.clone().unwrap_or_default()).is_job {
            state.provisioned.get_or_insert_default();
        }
        self.install(&mut state, &admission)?;
        if self.issued.borrow().is_none() {
            self.renew_identity(&mut state).await?;
        }
        Ok(())
    }

    async fn refresh_secrets(&self, state: &mut State) -> Result<(), LinkError> {
        let request = v1::RefreshSecretsRequest { secrets_revision: state.secrets_revision };
        let answer = self.link.call(|client| client.ask(&request));
        self.install(state, &answer.await?.update.ok_or_else(undecided)?)
    }

    fn install(&self, state: &mut State, update: &v1::Admission) -> Result<(), LinkError> {
        let mut install = || {
            let rules = update.rules.clone().map(Rules::try_from).transpose()?;
            if let Some(provisioned) = &mut state.provisioned {
                provisioned.add(update, rules.as_ref())?;
            }
            let labels =
                update.data_labels.iter().map(|it| it.parse()).collect::<Result<_, _>>()?;
            let mut installed = Ok(());
            // Data labels restrict egress, so they take effect before the secrets that bring them can be read.
            self.policy.send_modify(|policy| {
                let policy = Arc::make_mut(policy);
                policy.update(rules, labels);
                installed = secrets::install(update, policy, self.is_launched_locked);
            });
            installed
        };
        install()
            .map_err(|error| {
                LinkError::Refused(format!("cannot install the secrets and rules: {error}"))
            })
            .inspect_err(|error| log::write(error))?;
        if std::mem::replace(&mut state.secrets_revision, update.secrets_revision)
            != update.secrets_revision
        {
            log::write(format_args!(
                "installed revision {} of the rules and secrets",
                update.secrets_revision
            ));
        }
        let ends_at = Timestamp::from_unix(update.ends_at).map_err(no_answer)?;
        self.end.send_replace(Some(Deadline::at(ends_at, self.link.date())));
        Ok(())
    }

    /// The verifier's date, from an answer that arrives after this call began. The host controls the
    /// guest's own clock.
    pub(crate) async fn fresh_date(&self) -> Result<Timestamp, LinkError> {
        self.queued(|client| client.ask(&v1::GetDateRequest {})).await?;
        Ok(self.link.date())
    }

    /// Tells the verifier that the workload has stopped, if it had begun and the verifier answers.
    pub(crate) async fn report_stop(&self) {
        if self.setup().is_some() {
            drop(self.priority_call(|client| client.ask(&v1::FinishRequest {})).await);
        }
    }

    /// A call that waits for a slot, and holds up neither a renewal nor a client's admission.
    async fn queued<T: Dated, F>(&self, ask: impl Fn(Client) -> F) -> Result<T, LinkError>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let _permit = self.queue.acquire().await;
        self.link.call(ask).await
    }

    /// Like [`Self::queued`], for a call that neither the workload nor the proxy can cause.
    async fn priority_call<T: Dated, F>(&self, ask: impl Fn(Client) -> F) -> Result<T, LinkError>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let _permit = self.priority_queue.acquire().await;
        self.link.call(ask).await
    }
}

fn after(seconds: u32) -> Instant {
    Instant::now() + Duration::from_secs(seconds.max(1).into())
}

fn undecided() -> LinkError {
    no_answer("the answer has no decision")
}
