//! What a guest asks of its verifier.

mod deadlines;
mod given;
mod link;
mod questions;
mod watching;
mod workspaces;

use std::convert::Infallible;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use sealroom_channel::Opener;
use sealroom_credentials::did::WebHost;
use sealroom_egress::Policy;
use sealroom_identity::{Anchor, Chain, LaunchDocument, PrivateKey, PublicKey, SpiffeId};
use sealroom_peer::Identity;
use sealroom_proto::v1::attestation_client::AttestationClient;
use sealroom_proto::v1::{admit_peer_response, admit_response, issue_jwt_svid_response};
use sealroom_proto::{GUEST_REVISION, SecretValue, v1};
use sealroom_util::Timestamp;
use tokio::sync::{Mutex, Notify, Semaphore, watch};
use tokio::time::{Instant, timeout_at};

use self::deadlines::Deadline;
pub(crate) use self::given::Given;
pub(crate) use self::link::LinkError;
use self::link::{CALL_DEADLINE, Link, no_answer};
use crate::papers::Papers;
use crate::secrets;

const RENEWAL_RETRY: Duration = Duration::from_secs(5);

pub(crate) struct Verifier {
    anchor: Anchor,
    is_launched_locked: bool,
    /// From the first admission.
    setup: OnceLock<v1::Setup>,
    id: SpiffeId,
    identity: Arc<Identity>,
    /// Held for a whole call, so that answers take effect in the order they were given.
    state: Mutex<State>,
    papers: watch::Sender<Option<Arc<Papers>>>,
    /// When the next renewal is due.
    due: watch::Sender<Instant>,
    /// When the papers expire.
    expiry: watch::Sender<Option<Deadline>>,
    /// When the lifetime is over.
    end: watch::Sender<Option<Deadline>>,
    /// Peers wait here, so that however slow their admission, they hold up a client only once.
    peer_turn: Mutex<()>,
    refused: Notify,
    is_killed: AtomicBool,
    policy: watch::Sender<Arc<Policy>>,
    /// For the calls that a workload can cause without end.
    question_turns: Semaphore,
}

struct State {
    link: Link,
    web_host: Option<WebHost>,
    secrets_revision: u64,
    /// Only a job keeps count.
    given: Option<Given>,
    policy: watch::Sender<Arc<Policy>>,
    end: watch::Sender<Option<Deadline>>,
}

impl State {
    async fn refresh_secrets(&mut self) -> Result<(), LinkError> {
        let request = v1::RefreshSecretsRequest { secrets_revision: self.secrets_revision };
        let answer = self
            .link
            .call(|mut client| async move { client.refresh_secrets(request).await }, |it| it.date)
            .await?;
        self.install(&answer.update.ok_or_else(undecided)?)
    }

    fn install(&mut self, update: &v1::Admission) -> Result<(), LinkError> {
        // Labels take effect before the secrets that bring them can be read.
        let mut install = || {
            let rules = (!update.rules.is_empty())
                .then(|| sealroom_rules::Rules::from_json(&update.rules))
                .transpose()?;
            if let Some(given) = &mut self.given {
                given.add(update, rules.as_ref())?;
            }
            let (labels, mut installed) = (
                update.data_labels.iter().map(|label| label.parse()).collect::<Result<_, _>>()?,
                Ok(()),
            );
            self.policy.send_modify(|policy| {
                let policy = Arc::make_mut(policy);
                policy.update(rules, labels);
                installed = secrets::install(update, policy);
            });
            installed
        };
        install().map_err(|error| {
            LinkError::Refused(format!("cannot install the secrets and rules: {error}"))
        })?;
        self.secrets_revision = update.secrets_revision;
        let ends_at = Timestamp::from_unix(update.ends_at).map_err(no_answer)?;
        self.end.send_replace(Some(Deadline::at(ends_at, self.link.date())));
        Ok(())
    }
}

impl Verifier {
    pub(crate) fn new(
        document: &LaunchDocument,
        id: SpiffeId,
        identity: Arc<Identity>,
        opener: Opener,
    ) -> Self {
        let anchor = document.anchor().clone();
        let link = Link::new(anchor.clone(), Arc::clone(&identity), opener);
        let (policy, end) = (watch::Sender::default(), watch::Sender::default());
        let state = Mutex::new(State {
            link,
            web_host: None,
            secrets_revision: 0,
            given: None,
            policy: policy.clone(),
            end: end.clone(),
        });
        Self {
            anchor,
            is_launched_locked: document.is_locked(),
            setup: OnceLock::new(),
            id,
            identity,
            state,
            papers: watch::Sender::new(None),
            due: watch::Sender::new(Instant::now()),
            expiry: watch::Sender::default(),
            end,
            peer_turn: Mutex::new(()),
            refused: Notify::new(),
            is_killed: AtomicBool::new(false),
            policy,
            question_turns: Semaphore::new(questions::MAX_AT_ONCE),
        }
    }

    pub(crate) fn anchor(&self) -> &Anchor {
        &self.anchor
    }

    /// What the claimant has asked for.
    pub(crate) fn setup(&self) -> Option<&v1::Setup> {
        self.setup.get()
    }

    /// Whether it runs only its entry command. That is settled before any client or peer is in.
    pub(crate) fn is_locked(&self) -> bool {
        self.is_launched_locked || self.setup().is_some_and(|setup| setup.is_job)
    }

    /// For a job: all that it has been given so far.
    pub(crate) async fn given(&self) -> Option<Given> {
        self.state.lock().await.given.clone()
    }

    /// `None` until the sandbox is claimed.
    pub(crate) fn papers(&self) -> watch::Receiver<Option<Arc<Papers>>> {
        self.papers.subscribe()
    }

    /// What the sandbox may reach and run.
    pub(crate) fn policy(&self) -> watch::Receiver<Arc<Policy>> {
        self.policy.subscribe()
    }

    /// Ends once the verifier has refused this guest, or it has finished.
    pub(crate) async fn refused(&self) {
        self.refused.notified().await;
    }

    /// Attests afresh and takes a new certificate, and new papers if it holds any.
    pub(crate) async fn enrol(&self) -> Result<(), LinkError> {
        let mut state = self.state.lock().await;
        self.guarded(async {
            state.link.hang_up();
            let answer = state
                .link
                .call(
                    |mut client| async move {
                        client.enrol(v1::EnrolRequest { revision: GUEST_REVISION }).await
                    },
                    |it| it.date,
                )
                .await?;
            state.web_host = Some(answer.web_host.parse().map_err(no_answer)?);
            self.identity.show_certificates(answer.certificates);
            self.identity.show_endorsements(answer.endorsements);
            if self.papers.borrow().is_some() {
                // In this order, or the host could cut off new rules and still let new papers through.
                if answer.secrets_revision != state.secrets_revision {
                    state.refresh_secrets().await?;
                }
                self.take_papers(&mut state).await?;
            }
            self.due.send_replace(after(answer.renew_after_seconds));
            Ok(())
        })
        .await
    }

    pub(crate) async fn renew_for_ever(&self) -> Infallible {
        let mut due = self.due.subscribe();
        loop {
            let moment = *due.borrow_and_update();
            if timeout_at(moment, due.changed()).await.is_err() && self.enrol().await.is_err() {
                self.due.send_replace(Instant::now() + RENEWAL_RETRY);
            }
        }
    }

    /// Goes through the guest's own part of getting papers, and asks for none.
    pub(crate) async fn rehearse(&self) {
        drop(self.ask_for_papers(&*self.state.lock().await));
    }

    /// Asks whether the holder of `client_certificates` may enter. If so, the secrets and the
    /// papers are in place when this returns.
    pub(crate) async fn admit(&self, client_certificates: Chain) -> Result<(), LinkError> {
        let mut state = self.state.lock().await;
        let request = &v1::AdmitRequest {
            client_certificates,
            secrets_revision: state.secrets_revision,
            revision: GUEST_REVISION,
        };
        self.guarded(async {
            let answer = state
                .link
                .call(|mut client| async move { client.admit(request.clone()).await }, |it| it.date)
                .await?;
            let admission = match answer.decision.ok_or_else(undecided)? {
                admit_response::Decision::Admitted(admission) => admission,
                admit_response::Decision::Refused(reason) => {
                    return Err(LinkError::Refused(reason));
                }
            };
            self.due.send_modify(|due| *due = after(answer.renew_after_seconds).min(*due));
            if self.setup.get_or_init(|| admission.setup.clone().unwrap_or_default()).is_job {
                state.given.get_or_insert_default();
            }
            state.install(&admission)?;
            if self.papers.borrow().is_none() {
                self.take_papers(&mut state).await?;
            }
            Ok(())
        })
        .await
    }

    pub(crate) async fn jwt_svid(&self, audiences: Vec<String>) -> Result<SecretValue, LinkError> {
        let (mut state, request) =
            (self.state.lock().await, &v1::IssueJwtSvidRequest { audiences });
        let call = state.link.call(
            |mut client| async move { client.issue_jwt_svid(request.clone()).await },
            |it| it.date,
        );
        match self.guarded(call).await?.decision.ok_or_else(undecided)? {
            issue_jwt_svid_response::Decision::Token(token) => Ok(token),
            issue_jwt_svid_response::Decision::Refused(reason) => Err(LinkError::Refused(reason)),
        }
    }

    /// Asks whether the holder of `key` and `credential` may be a peer. Returns the date too.
    pub(crate) async fn admit_peer(
        &self,
        key: &PublicKey,
        credential: &[u8],
    ) -> Result<(v1::PeerTerms, Timestamp), LinkError> {
        let request =
            &v1::AdmitPeerRequest { key: key.as_der().to_vec(), credential: credential.to_vec() };
        let _turn = self.peer_turn.lock().await;
        let mut state = self.state.lock().await;
        let call = state.link.call(
            |mut client| async move { client.admit_peer(request.clone()).await },
            |it| it.date,
        );
        match self.guarded(call).await?.decision.ok_or_else(undecided)? {
            admit_peer_response::Decision::Admitted(terms) => Ok((terms, state.link.date())),
            admit_peer_response::Decision::Undecided(reason) => Err(no_answer(reason)),
            admit_peer_response::Decision::Refused(reason) => Err(LinkError::Refused(reason)),
        }
    }

    /// The date by an answer that comes after this call began. The guest's own clock is the host's.
    pub(crate) async fn fresh_date(&self) -> Result<Timestamp, LinkError> {
        let mut state = self.state.lock().await;
        self.guarded(state.link.call(
            |mut client| async move { client.get_date(v1::GetDateRequest {}).await },
            |it| it.date,
        ))
        .await?;
        Ok(state.link.date())
    }

    /// Ends the sandbox.
    pub(crate) fn finish(&self) {
        self.refused.notify_one();
    }

    /// Tells the verifier that the workload has stopped, if it had begun and the verifier answers.
    pub(crate) async fn report_stop(&self) {
        if self.setup().is_some() {
            let ask = |mut client: AttestationClient<_>| async move {
                client.finish(v1::FinishRequest {}).await
            };
            drop(self.alongside(ask, |it| it.date).await);
        }
    }

    /// Each SVID gets a new key.
    fn ask_for_papers(
        &self,
        state: &State,
    ) -> Result<(PrivateKey, v1::IssueIdentityRequest), LinkError> {
        let svid_key = PrivateKey::generate().map_err(no_answer)?;
        let host =
            state.web_host.as_ref().ok_or_else(|| no_answer("this guest has not enrolled"))?;
        let document = self.identity.holder().document(
            host,
            &self.id,
            self.anchor.simulated,
            state.link.date(),
        );
        let request = v1::IssueIdentityRequest {
            svid_key: svid_key.public().as_der().to_vec(),
            did_document: document.map_err(no_answer)?,
        };
        Ok((svid_key, request))
    }

    async fn take_papers(&self, state: &mut State) -> Result<(), LinkError> {
        let (svid_key, request) = &self.ask_for_papers(state)?;
        let answer = state
            .link
            .call(
                |mut client| async move { client.issue_identity(request.clone()).await },
                |it| it.date,
            )
            .await?;
        let papers = Papers::new(self.id.clone(), svid_key, answer).map_err(no_answer)?;
        self.identity.show_credential(papers.issued.credential_cose.clone());
        self.expiry.send_replace(Some(Deadline::at(papers.expires_at, state.link.date())));
        self.papers.send_replace(Some(Arc::new(papers)));
        Ok(())
    }

    /// Bounds a call in time, and makes sure that no caller can overlook a refusal.
    async fn guarded<T>(
        &self,
        call: impl Future<Output = Result<T, LinkError>>,
    ) -> Result<T, LinkError> {
        let outcome = tokio::time::timeout(CALL_DEADLINE, call).await.map_err(no_answer)?;
        if let Err(LinkError::GuestRefused(_)) = outcome {
            self.refused.notify_one();
        }
        outcome
    }
}

fn after(seconds: u32) -> Instant {
    Instant::now() + Duration::from_secs(seconds.max(1).into())
}

fn undecided() -> LinkError {
    no_answer("it made no decision")
}
