//! Opens and accepts attested connections.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use sealroom_handshake::{Challenge, HandshakeError, Proof, Protocol, Prover, Rejection};
use sealroom_identity::tls::TlsKey;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::stream::Terms;
use crate::{Identity, Peer, Policy, Refusal, SandboxId, Stream, UnverifiedProof};

const DEFAULT_INTERVAL_SECONDS: u32 = 300;
/// A peer cannot make this side's security processor sign more often.
const MIN_INTERVAL_SECONDS: u32 = 5;

/// Why there is no connection.
pub type Error = HandshakeError<Refusal>;

/// Authorises a peer, at the handshake and each time that it attests again. [`Policy`] is the
/// usual one.
pub trait Judge: Send + Sync + 'static {
    /// Returns what [`Policy::check`] makes of `presented`, or a refusal.
    fn judge(
        &self,
        presented: UnverifiedProof,
    ) -> impl Future<Output = Result<Peer, Refusal>> + Send;
}

/// The peer that a caller expects. It is checked, because the network decides who answers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// This one VM.
    Sandbox(SandboxId),
    /// Any peer that the [`Judge`] accepts.
    AnyAllowed,
}

/// An identity, and the [`Judge`] that authorises its peers. Clones share both.
pub struct Endpoint<J = Policy, P = Identity> {
    pub(crate) identity: Arc<P>,
    pub(crate) judge: Arc<J>,
    interval_seconds: u32,
}

impl<J, P> Clone for Endpoint<J, P> {
    fn clone(&self) -> Self {
        Self { identity: Arc::clone(&self.identity), judge: Arc::clone(&self.judge), ..*self }
    }
}

impl<J: Judge> Endpoint<J> {
    /// Its connections attest again every 5 minutes, or sooner if the peer asks.
    pub fn new(identity: impl Into<Arc<Identity>>, judge: J) -> Self {
        Self::with_prover(identity.into(), judge)
    }
}

impl<J: Judge, P: Prover + Send + 'static> Endpoint<J, P> {
    /// Like [`Endpoint::new`], for keys that something else holds, such as another process.
    pub fn with_prover(identity: Arc<P>, judge: J) -> Self {
        Self { identity, judge: Arc::new(judge), interval_seconds: DEFAULT_INTERVAL_SECONDS }
    }

    /// Attests again at this interval, which counts as at least 5 seconds.
    #[must_use]
    pub fn renewing_every(self, interval: Duration) -> Self {
        Self { interval_seconds: interval.as_secs().try_into().unwrap_or(u32::MAX), ..self }
    }

    /// Attests with the peer at the other end of `stream`. Until it is accepted, the peer learns
    /// only this side's public key.
    pub async fn connect<S>(&self, stream: S, target: Target) -> Result<Stream<S>, Error>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let check = |presented| self.check(presented, target);
        let (connection, terms) = Protocol::Peer.initiate(stream, &Proving(self), check).await?;
        Ok(Stream::start(connection, terms, self.clone()))
    }

    /// Accepts a peer. This can take up to 30 s, so give each connection a task of its own.
    pub async fn accept<S>(&self, stream: S) -> Result<Stream<S>, Error>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let check = |presented| self.check(presented, Target::AnyAllowed);
        let (connection, terms) = Protocol::Peer.respond(stream, &Proving(self), check).await?;
        Ok(Stream::start(connection, terms, self.clone()))
    }

    async fn check(
        &self,
        presented: UnverifiedProof,
        target: Target,
    ) -> Result<Terms, Rejection<Refusal>> {
        let seconds =
            presented.renew_after_seconds().min(self.interval_seconds).max(MIN_INTERVAL_SECONDS);
        let binding = presented.binding();
        let peer = self.judge.judge(presented).await.map_err(Refusal::into_rejection)?;
        if let Target::Sandbox(id) = target {
            Refusal::unless_equal("sandbox_id", id, peer.sandbox_id())
                .map_err(Refusal::into_rejection)?;
        }
        Ok(Terms { peer: Arc::new(peer), binding, interval: Duration::from_secs(seconds.into()) })
    }
}

/// The endpoint's prover, with its renewal interval added to each proof.
struct Proving<'a, J, P>(&'a Endpoint<J, P>);

impl<J: Judge, P: Prover + Send> Prover for Proving<'_, J, P> {
    fn key(&self) -> &dyn TlsKey {
        self.0.identity.key()
    }

    async fn prove(&self, challenge: Challenge) -> io::Result<Proof> {
        Ok(self.0.identity.prove(challenge).await?.renewing_after(self.0.interval_seconds))
    }
}
