//! The attested connection into a guest, through the host's relay.
//!
//! To claim a booted guest is to take it as this client's sandbox, by a signed request to the
//! verifier. The attester is the guest's first process, which holds its keys.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, TryFutureExt};
use sealroom_audit::InclusionProof;
use sealroom_audit::record::Event;
use sealroom_credentials::{HandshakeClaims, Multikey};
use sealroom_handshake::{Attested, HandshakeError, Rejection, UnverifiedProof};
use sealroom_identity::{Claim, SandboxId, WorkloadName};
use sealroom_image::Platform;
use sealroom_proto::v1::sandbox_client::SandboxClient;
use sealroom_proto::v1::{Chunk, ClaimSandboxRequest};
use sealroom_proto::{CHUNK_BYTES, FILE_USER_HEADER, SANDBOX_ID_HEADER};
use sealroom_rpc::Transport;
use sealroom_util::{EvidenceKind, Measurement, Timestamp};
use tokio::io::DuplexStream;
use tokio::sync::{Mutex, Semaphore, mpsc};
use tokio::time::{Instant, sleep};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Code;

use crate::client::whole_seconds;
use crate::hosts::Failures;
use crate::link::{Link, call};
use crate::records::malformed;
use crate::{Check, Client, Error, ErrorKind, LaunchOptions, Party, Workload};

/// How long a client waits while a sandbox has all the connections that it takes.
const PATIENCE: Duration = Duration::from_secs(600);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
const MAX_UPLOADS: usize = 16;

/// A connection into a sandbox that this client has attested. Dropping it leaves the sandbox running.
#[derive(Debug, Clone)]
pub struct Sandbox {
    id: SandboxId,
    claim_proof: Option<InclusionProof>,
    /// The DID key that the sandbox's evidence attested.
    pub(crate) did_key: Multikey,
    pub(crate) transport: Transport,
    pub(crate) notices: Vec<String>,
    /// An upload waits its turn here, where it takes none of the guest's memory.
    pub(crate) uploads: Arc<Semaphore>,
}

impl Sandbox {
    pub(crate) fn guest(&self) -> SandboxClient<Transport> {
        SandboxClient::new(self.transport.clone())
    }

    /// The same connection, on which file calls act as `user`: `root`, or the image's user.
    pub fn files_as(&self, user: &str) -> Result<Self, Error> {
        let user = user.parse().map_err(|_| Error::input(format!("{user:?} is no user's name")))?;
        Ok(Self { transport: self.transport.with_header(FILE_USER_HEADER, user), ..self.clone() })
    }

    /// The sandbox's ID.
    pub fn id(&self) -> SandboxId {
        self.id
    }

    /// Whether the connection is still open. If not, [`Client::connect`] makes a new one.
    pub fn is_connected(&self) -> bool {
        !self.transport.is_closed()
    }

    /// What its user should be told, if this connection claimed the sandbox: for example, that the workspace's
    /// packages were installed under another image.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// The inclusion proof of the claim's audit record, if this connection claimed the sandbox.
    pub fn claim_proof(&self) -> Option<&InclusionProof> {
        self.claim_proof.as_ref()
    }
}

impl Client {
    /// Attests a waiting guest and claims it for this client. Only the first claim succeeds.
    pub async fn claim(
        &self,
        id: SandboxId,
        workload: &WorkloadName,
        options: &LaunchOptions,
    ) -> Result<Sandbox, Error> {
        let options = &self.with_default_sizes(options).await?;
        let sandbox =
            self.claim_on(&self.hosts, id, &self.workloads().get(workload).await?, options).await?;
        self.await_setup(sandbox, options, std::future::pending()).await
    }

    pub(crate) async fn claim_on(
        &self,
        hosts: &[Link],
        id: SandboxId,
        workload: &Workload,
        options: &LaunchOptions,
    ) -> Result<Sandbox, Error> {
        let claimed = &OnceLock::new();
        let pending_claim = &Mutex::new(None);
        let image = self.requested_digest(options)?;
        let attached = self
            .attach(hosts, id, workload, |attested| {
                let actual = attested.accepted().report().measurement();
                let claim = Claim {
                    sandbox: id,
                    attester_key: attested.key().clone(),
                    workload: workload.name.clone(),
                };
                let claiming = async move {
                    if let Some(expected) = image {
                        self.require(expected == actual, || {
                            Check::failed("image", expected, actual)
                        })?;
                    }
                    let request = ClaimSandboxRequest {
                        signature: claim
                            .sign(&self.anchor, self.credentials.key())
                            .map_err(Error::input)?,
                        sandbox_id: claim.sandbox.to_string(),
                        attester_key: claim.attester_key.as_der().to_vec(),
                        workload: claim.workload.to_string(),
                        lifetime_seconds: options.lifetime.map_or(0, whole_seconds),
                        labels: options.labels.clone(),
                        request_id: options.request_id.clone().unwrap_or_default(),
                        setup: Some(options.setup()),
                    };
                    let record =
                        call(Party::Verifier, self.verifier().await?.claim_sandbox(request))
                            .await?;
                    claimed.get_or_init(|| record.receipt);
                    Ok(())
                };
                async move {
                    let mut pending_claim = pending_claim.lock().await;
                    let outcome = pending_claim.insert(claiming.boxed()).await;
                    *pending_claim = None;
                    outcome
                }
            })
            .await;
        // The host can make the handshake's time run out while the verifier records the claim.
        if let Some(claiming) = pending_claim.lock().await.take() {
            drop(claiming.await);
        }
        let attached = attached.and_then(|sandbox| {
            let text = claimed.get().map_or(&[][..], |text| text.as_bytes());
            let claim_proof = InclusionProof::open(text, self.trust()).map_err(malformed)?;
            if !matches!(claim_proof.record().event, Event::Claimed { sandbox, .. } if sandbox == id) {
                return Err(malformed("its inclusion proof is not for this claim"));
            }
            Ok(Sandbox { claim_proof: Some(claim_proof), ..sandbox })
        });
        // The caller will never use this sandbox, and it may have its secrets by now.
        if attached.is_err() && claimed.get().is_some() {
            drop(self.discard(id).await);
        }
        attached
    }

    /// The launch digest of `options.image`, if one is given. A workload may accept several images,
    /// and the host must not choose among them.
    pub(crate) fn requested_digest(
        &self,
        options: &LaunchOptions,
    ) -> Result<Option<Measurement>, Error> {
        let platform = match self.evidence_kind() {
            EvidenceKind::Amd => Platform::Snp,
            EvidenceKind::Simulated => Platform::Simulated,
            // The digest also depends on the host's firmware.
            EvidenceKind::BringUp => return Ok(None),
        };
        let image = options.image.as_ref();
        image.map(|image| image.measure(platform, options.cpus)).transpose().map_err(Error::input)
    }

    /// Attests a sandbox that this client has claimed, and connects to it.
    pub async fn connect(&self, id: SandboxId) -> Result<Sandbox, Error> {
        let record = self.sandbox(id).await?;
        if let Err(ended) = record.require_alive() {
            return Err(self.with_last_save(ended, &record).await);
        }
        let workload = self.workloads().get(&record.workload).await?;
        self.attach(&self.hosts, id, &workload, |attested| {
            let expected = &record.attester_key;
            let actual = attested.key();
            std::future::ready(
                self.require(expected == actual, || {
                    Check::failed("attester_key", expected, actual)
                }),
            )
        })
        .await
    }

    /// Asks all `hosts` at once, so that a host which stalls or lies cannot hide another host's
    /// sandbox.
    async fn attach<F>(
        &self,
        hosts: &[Link],
        id: SandboxId,
        workload: &Workload,
        accept: impl Fn(Attested) -> F,
    ) -> Result<Sandbox, Error>
    where
        F: Future<Output = Result<(), Error>>,
    {
        let accept = &accept;
        let mut attempts = FuturesUnordered::new();
        let mut failures = Failures::default();
        for host in hosts {
            attempts
                .push(async move { (host, self.attach_through(host, id, workload, accept).await) });
        }
        while let Some((host, attached)) = attempts.next().await {
            match attached {
                Ok(sandbox) => return Ok(sandbox),
                Err(error) => failures.add(&host.address, error),
            }
        }
        Err(failures.into_error())
    }

    /// `accept` runs once the guest has passed appraisal, and before this client shows who it is.
    async fn attach_through<F>(
        &self,
        host: &Link,
        id: SandboxId,
        workload: &Workload,
        accept: impl FnOnce(Attested) -> F,
    ) -> Result<Sandbox, Error>
    where
        F: Future<Output = Result<(), Error>>,
    {
        let check = |presented| async move {
            let attested = self.appraise(&presented, id, workload)?;
            let claims = HandshakeClaims::parse(attested.claims())
                .map_err(|refusal| Error::malformed(Party::Sandbox, refusal))?;
            accept(attested).await.map(|()| claims.did_key).map_err(Rejection::from)
        };
        let (connection, did_key) =
            sealroom_handshake::initiate(host.relay(id).await?, &self.credentials, check)
                .await
                .map_err(|error| match error {
                    HandshakeError::Rejected(error) => error,
                    HandshakeError::Refused(reason) => {
                        Error::said(Party::Sandbox, ErrorKind::Denied, &reason)
                    }
                    HandshakeError::Connection(error)
                        if error.kind() == std::io::ErrorKind::UnexpectedEof =>
                    {
                        Error::lost(Party::Sandbox, "it hung up during the handshake")
                    }
                    error => Error::broken(Party::Sandbox, &error, &error),
                })?;
        let transport = Transport::new(connection)
            .await
            .map_err(|error| Error::broken(Party::Sandbox, &error, &error))?;
        let uploads = Arc::new(Semaphore::new(MAX_UPLOADS));
        Ok(Sandbox { id, claim_proof: None, did_key, transport, notices: Vec::new(), uploads })
    }

    fn appraise(
        &self,
        presented: &UnverifiedProof,
        id: SandboxId,
        workload: &Workload,
    ) -> Result<Attested, Error> {
        let now = Timestamp::now();
        let evidence = presented
            .evidence()
            .map_err(|error| self.refusal(Check::failed("evidence", "a report", error)))?;
        let attested = evidence.appraise(&self.appraiser, workload.policy.clone(), now).map_err(
            |refusal| {
                let failed = refusal
                    .verdict()
                    .refusals()
                    .map(|check| Check::failed(&check.name, &check.expected, &check.actual));
                Error::attestation("this client", self.is_simulated(), failed.collect())
            },
        )?;
        self.require(attested.sandbox_id() == id, || {
            Check::failed("sandbox_id", id, attested.sandbox_id())
        })?;
        Ok(attested)
    }

    fn require(&self, holds: bool, otherwise: impl FnOnce() -> Check) -> Result<(), Error> {
        if holds { Ok(()) } else { Err(self.refusal(otherwise())) }
    }

    fn refusal(&self, failed: Check) -> Error {
        Error::attestation("this client", self.is_simulated(), vec![failed])
    }
}

impl Link {
    async fn relay(&self, id: SandboxId) -> Result<DuplexStream, Error> {
        let start = Instant::now();
        let (outgoing, incoming) = loop {
            let (outgoing, requests) = mpsc::channel(4);
            let mut request = tonic::Request::new(ReceiverStream::new(requests));
            request
                .metadata_mut()
                .insert(SANDBOX_ID_HEADER, id.to_string().parse().map_err(Error::input)?);
            let mut host = self.host().await?;
            let mut is_full = false;
            let relay = host
                .relay(request)
                .inspect_err(|status| is_full = status.code() == Code::ResourceExhausted);
            match call(Party::Host, relay).await {
                Err(_) if is_full && start.elapsed() < PATIENCE => sleep(RETRY_PAUSE).await,
                incoming => break (outgoing, incoming?),
            }
        };
        let (ours, relayed) = tokio::io::duplex(2 * CHUNK_BYTES);
        let incoming = incoming.map(|chunk| chunk.map(|chunk| chunk.data));
        // When it ends, `ours` reads as closed.
        tokio::spawn(sealroom_rpc::pump(relayed, incoming, outgoing, |data| Chunk { data }));
        Ok(ours)
    }
}
