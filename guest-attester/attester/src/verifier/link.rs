//! The guest's connection to the one verifier that its launch document pins, and the date that
//! comes over it.

use std::sync::Arc;
use std::time::Duration;

use sealroom_channel::{Opener, Purpose};
use sealroom_handshake::{HandshakeError, Presented, Rejection};
use sealroom_identity::{Anchor, Role, Undated};
use sealroom_peer::Identity;
use sealroom_proto::v1::attestation_client::AttestationClient;
use sealroom_rpc::Transport;
use sealroom_util::{Printable, Timestamp};
use tonic::{Code, Response, Status};

pub(super) const CALL_DEADLINE: Duration = Duration::from_secs(25);

/// The most secrets of the largest size, and the largest rules.
const MAX_ANSWER_BYTES: usize = 5 << 20;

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

impl From<Status> for LinkError {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::PermissionDenied => Self::GuestRefused(status.message().to_owned()),
            _ => no_answer(status.message()),
        }
    }
}

pub(super) struct Link {
    anchor: Anchor,
    identity: Arc<Identity>,
    opener: Opener,
    kept: Option<Connection>,
    date: Timestamp,
    /// How many it has made.
    connections: u64,
}

#[derive(Clone)]
pub(super) struct Connection {
    pub(super) client: AttestationClient<Transport>,
    certificate: Undated,
    number: u64,
}

impl Link {
    pub(super) fn new(anchor: Anchor, identity: Arc<Identity>, opener: Opener) -> Self {
        Self { anchor, identity, opener, kept: None, date: Timestamp::EPOCH, connections: 0 }
    }

    /// The date of the latest answer.
    pub(super) fn date(&self) -> Timestamp {
        self.date
    }

    /// Makes the next call attest afresh.
    pub(super) fn hang_up(&mut self) {
        self.kept = None;
    }

    /// The same, unless a later connection has taken the place of that one.
    pub(super) fn hang_up_on(&mut self, connection: &Connection) {
        self.kept.take_if(|kept| kept.number == connection.number);
    }

    pub(super) fn connections(&self) -> u64 {
        self.connections
    }

    /// Makes one call, and takes the date that `date_of` finds in its answer.
    pub(super) async fn call<T, F>(
        &mut self,
        ask: impl Fn(AttestationClient<Transport>) -> F,
        date_of: fn(&T) -> i64,
    ) -> Result<T, LinkError>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        loop {
            // A caller that gives up must not cost a new handshake, so the connection stays kept.
            let (connection, is_fresh) = self.connection().await?;
            match ask(connection.client.clone()).await.map_err(LinkError::from) {
                Ok(answer) => {
                    self.take_date(connection, date_of(answer.get_ref()))?;
                    return Ok(answer.into_inner());
                }
                // The kept connection may be too old, or the verifier may have restarted.
                Err(LinkError::NoAnswer(_)) if !is_fresh => self.hang_up(),
                Err(error) => return Err(error),
            }
        }
    }

    /// The kept connection, or else a new one, which the second value tells.
    pub(super) async fn connection(&mut self) -> Result<(Connection, bool), LinkError> {
        Ok(match self.kept.clone() {
            Some(connection) => (connection, false),
            None => (self.connect().await?, true),
        })
    }

    async fn connect(&mut self) -> Result<Connection, LinkError> {
        let stream = self.opener.open(Purpose::Verifier).await.map_err(no_answer)?;
        let check = |presented: Presented| {
            std::future::ready(
                presented.certified(&self.anchor, Role::Verifier).map_err(Rejection::from),
            )
        };
        match sealroom_handshake::initiate(stream, &*self.identity, check).await {
            Ok((stream, certificate)) => {
                let client =
                    AttestationClient::new(Transport::new(stream).await.map_err(no_answer)?)
                        .max_decoding_message_size(MAX_ANSWER_BYTES);
                self.connections += 1;
                Ok(Connection { client, certificate, number: self.connections })
            }
            Err(HandshakeError::Refused(reason)) => Err(LinkError::GuestRefused(reason)),
            Err(error) => Err(no_answer(error)),
        }
    }

    /// Takes the date from an answer, never backwards, and keeps the connection if the verifier's
    /// own certificate is valid on that date.
    pub(super) fn take_date(&mut self, connection: Connection, date: i64) -> Result<(), LinkError> {
        let date = Timestamp::from_unix(date).map_err(no_answer)?.max(self.date);
        connection.certificate.at(date).map_err(no_answer)?;
        self.date = date;
        // A slow answer must not bring back a connection that a renewal has left behind.
        if connection.number == self.connections {
            self.kept = Some(connection);
        }
        // The date is cut to the second, so setting a clock that already shows it would step back.
        if Timestamp::now() < date || Timestamp::now().since(date) > CALL_DEADLINE {
            sealroom_guest_boot::set_clock(date).map_err(no_answer)?;
        }
        Ok(())
    }
}
