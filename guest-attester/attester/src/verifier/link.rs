//! The guest's connection to the one verifier that its launch document (fixed at launch, and covered by its
//! report) names, and the trusted time that comes over it. The verifier's certificate must chain to the anchor:
//! the root key in that document.

use std::sync::Arc;
use std::time::Duration;

use sealroom_channel::{Opener, Purpose};
use sealroom_handshake::{HandshakeError, Rejection, UnverifiedProof};
use sealroom_identity::{Anchor, Role, Undated};
use sealroom_prover::Identity;
use sealroom_rpc::Transport;
use sealroom_util::{Printable, Timestamp};
use tokio::sync::{Mutex, Notify};
use tonic::{Code, Status};

use super::client::{Client, Dated};
use crate::{lock, log};

const CALL_TIMEOUT: Duration = Duration::from_secs(25);

#[derive(Debug, thiserror::Error)]
pub(crate) enum LinkError {
    /// The verifier refuses this guest, which must stop.
    #[error("the verifier refused this guest: {}", Printable(.0))]
    GuestRefused(String),
    /// Only this request is refused.
    #[error("{0}")]
    Refused(String),
    /// There is no answer, so nothing changes.
    #[error("no answer from the verifier: {0}")]
    NoAnswer(String),
}

pub(super) fn no_answer(cause: impl std::fmt::Display) -> LinkError {
    LinkError::NoAnswer(cause.to_string())
}

pub(super) struct Link {
    anchor: Anchor,
    identity: Arc<Identity>,
    opener: Opener,
    /// Held while a connection is made, so that one handshake runs at a time.
    connecting: Mutex<()>,
    state: std::sync::Mutex<State>,
    /// Notified when the verifier refuses this guest, so that no caller can overlook that.
    pub(super) refused: Notify,
}

struct State {
    cached: Option<Connection>,
    date: Timestamp,
    /// How many handshakes were completed.
    connections: u64,
    /// No connection up to this number is used again.
    retired: u64,
    is_reachable: bool,
}

#[derive(Clone)]
struct Connection {
    client: Client,
    certificate: Undated,
    number: u64,
}

impl Link {
    pub(super) fn new(anchor: Anchor, identity: Arc<Identity>, opener: Opener) -> Self {
        let state = State {
            cached: None,
            date: Timestamp::EPOCH,
            connections: 0,
            retired: 0,
            is_reachable: true,
        };
        Self {
            anchor,
            identity,
            opener,
            connecting: Mutex::new(()),
            state: state.into(),
            refused: Notify::new(),
        }
    }

    /// The date of the latest answer.
    pub(super) fn date(&self) -> Timestamp {
        lock(&self.state).date
    }

    /// How many handshakes were completed.
    pub(super) fn connections(&self) -> u64 {
        lock(&self.state).connections
    }

    /// Makes the next call attest afresh.
    pub(super) fn disconnect(&self) {
        self.retire(self.connections());
    }

    fn retire(&self, number: u64) {
        let mut state = lock(&self.state);
        state.retired = state.retired.max(number);
        state.cached.take_if(|cached| cached.number <= number);
    }

    /// Makes one call within a time limit, and takes the date from its answer.
    pub(super) async fn call<T: Dated, F>(&self, ask: impl Fn(Client) -> F) -> Result<T, LinkError>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let outcome = tokio::time::timeout(CALL_TIMEOUT, self.call_or_reconnect(ask)).await;
        let outcome = outcome.unwrap_or_else(|late| Err(no_answer(late)));
        let was_reachable = std::mem::replace(&mut lock(&self.state).is_reachable, outcome.is_ok());
        match &outcome {
            Err(LinkError::GuestRefused(_)) => self.refused.notify_one(),
            // The cause is not logged, since it may quote what the workload asked for.
            Err(_) if was_reachable => log::write("the verifier does not answer"),
            Ok(_) if !was_reachable => log::write("the verifier answers again"),
            _ => {}
        }
        outcome
    }

    async fn call_or_reconnect<T: Dated, F>(
        &self,
        ask: impl Fn(Client) -> F,
    ) -> Result<T, LinkError>
    where
        F: Future<Output = Result<T, Status>>,
    {
        loop {
            let (connection, is_fresh) = self.connection().await?;
            let status = match ask(connection.client.clone()).await {
                Ok(answer) => {
                    self.take_date(&connection, answer.date())?;
                    return Ok(answer);
                }
                Err(status) => status,
            };
            match status.code() {
                Code::PermissionDenied => {
                    return Err(LinkError::GuestRefused(status.message().to_owned()));
                }
                // A new handshake would only add to the load that the rate limit sheds, and would
                // not repair a request that the proxy has made malformed or too large.
                Code::ResourceExhausted | Code::InvalidArgument | Code::OutOfRange => {
                    return Err(no_answer(status.message()));
                }
                _ if is_fresh => return Err(no_answer(status.message())),
                // The cached connection may be too old, or the verifier may have restarted.
                _ => self.retire(connection.number),
            }
        }
    }

    /// The cached connection, or else a new one. The flag is true for a new one.
    async fn connection(&self) -> Result<(Connection, bool), LinkError> {
        let _connecting = self.connecting.lock().await;
        if let Some(cached) = lock(&self.state).cached.clone() {
            return Ok((cached, false));
        }
        let stream = self.opener.open(Purpose::Verifier).await.map_err(no_answer)?;
        let check = |presented: UnverifiedProof| {
            std::future::ready(
                presented.certified(&self.anchor, Role::Verifier).map_err(Rejection::from),
            )
        };
        let (stream, certificate) =
            match sealroom_handshake::initiate(stream, &*self.identity, check).await {
                Err(HandshakeError::Refused(reason)) => {
                    return Err(LinkError::GuestRefused(reason));
                }
                connected => connected.map_err(no_answer)?,
            };
        let client = Client(Transport::new(stream).await.map_err(no_answer)?);
        let mut state = lock(&self.state);
        state.connections += 1;
        Ok((Connection { client, certificate, number: state.connections }, true))
    }

    /// Takes the date from an answer, never backwards, and caches the connection if the verifier's
    /// own certificate is valid on that date.
    fn take_date(&self, connection: &Connection, date: i64) -> Result<(), LinkError> {
        let mut state = lock(&self.state);
        let date = Timestamp::from_unix(date).map_err(no_answer)?.max(state.date);
        connection.certificate.at(date).map_err(no_answer)?;
        state.date = date;
        // A slow answer must not bring back a connection that a renewal has replaced.
        if connection.number == state.connections && connection.number > state.retired {
            state.cached = Some(connection.clone());
        }
        // The date is rounded down to a second, so setting a clock that already shows it would step back.
        if Timestamp::now() < date || Timestamp::now().since(date) > CALL_TIMEOUT {
            sealroom_guest_boot::set_clock(date).map_err(no_answer)?;
        }
        Ok(())
    }
}
