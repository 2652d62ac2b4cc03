//! The guest's connection to the one verifier that its launch document pins.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use sealroom_channel::{Opener, Purpose};
use sealroom_formats::{Printable, Timestamp};
use sealroom_handshake::{HandshakeError, Presented, Rejection};
use sealroom_identity::{Anchor, Chain, Role, Undated};
use sealroom_proto::v1::admit_response::Decision;
use sealroom_proto::v1::attestation_client::AttestationClient;
use sealroom_proto::v1::{AdmitRequest, EnrolRequest};
use sealroom_rpc::Transport;
use tokio::sync::{Mutex, Notify};
use tonic::{Code, Status};

use crate::identity::{Enrolment, Identity};
use crate::secrets;

const CALL_DEADLINE: Duration = Duration::from_secs(25);
const RENEWAL_RETRY: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub(crate) enum LinkError {
    /// The verifier refuses this guest, which must stop.
    #[error("the verifier refused this guest: {}", Printable(.0))]
    GuestRefused(String),
    #[error("{0}")]
    ClientRefused(String),
    /// There is no answer, so nothing changes.
    #[error("no answer from the verifier: {0}")]
    NoAnswer(String),
}

fn no_answer(cause: impl std::fmt::Display) -> LinkError {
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

pub(crate) struct VerifierLink {
    anchor: Anchor,
    identity: Arc<Identity>,
    opener: Opener,
    /// Held for a whole call, so that answers take effect in the order they were given.
    state: Mutex<State>,
    refused: Notify,
}

struct State {
    connection: Option<Connection>,
    date: Timestamp,
    secrets_revision: u64,
}

struct Connection {
    client: AttestationClient<Transport>,
    certificate: Undated,
}

impl VerifierLink {
    pub(crate) fn new(anchor: Anchor, identity: Arc<Identity>, opener: Opener) -> Self {
        let state = State { connection: None, date: Timestamp::EPOCH, secrets_revision: 0 };
        Self { anchor, identity, opener, state: Mutex::new(state), refused: Notify::new() }
    }

    pub(crate) fn anchor(&self) -> &Anchor {
        &self.anchor
    }

    /// Ends once the verifier has refused this guest.
    pub(crate) async fn refused(&self) {
        self.refused.notified().await;
    }

    /// Attests afresh and takes a new certificate. Returns the time until the next renewal.
    pub(crate) async fn enrol(&self) -> Result<Duration, LinkError> {
        let mut state = self.state.lock().await;
        self.guarded(async {
            let mut connection = self.connect().await?;
            let answer = connection.client.enrol(EnrolRequest {}).await?.into_inner();
            state.take_date(connection, answer.date)?;
            let enrolment =
                Enrolment { certificates: answer.certificates, endorsements: answer.endorsements };
            self.identity.set_enrolment(enrolment).await;
            Ok(Duration::from_secs(answer.renew_after_seconds.into()))
        })
        .await
    }

    pub(crate) async fn renew_for_ever(&self, mut pause: Duration) -> Infallible {
        loop {
            tokio::time::sleep(pause).await;
            pause = self.enrol().await.unwrap_or(RENEWAL_RETRY);
        }
    }

    /// Asks whether the holder of `client_certificates` may enter, and installs the secrets if so.
    pub(crate) async fn admit(&self, client_certificates: Chain) -> Result<(), LinkError> {
        let mut state = self.state.lock().await;
        let request =
            AdmitRequest { client_certificates, secrets_revision: state.secrets_revision };
        self.guarded(async {
            let ask = async |mut connection: Connection| {
                let answer = connection.client.admit(request.clone()).await?;
                Ok::<_, LinkError>((connection, answer.into_inner()))
            };
            let kept = match state.connection.take() {
                Some(connection) => Some(ask(connection).await),
                None => None,
            };
            let (connection, answer) = match kept {
                // The kept connection may be too old, or the verifier may have restarted.
                None | Some(Err(LinkError::NoAnswer(_))) => ask(self.connect().await?).await?,
                Some(outcome) => outcome?,
            };
            state.take_date(connection, answer.date)?;
            match answer.decision {
                Some(Decision::Admitted(admission)) => {
                    secrets::install(&admission.secrets).map_err(|error| {
                        LinkError::ClientRefused(format!("cannot install the secrets: {error}"))
                    })?;
                    state.secrets_revision = admission.secrets_revision;
                    Ok(())
                }
                Some(Decision::Refused(reason)) => Err(LinkError::ClientRefused(reason)),
                None => Err(no_answer("it made no decision")),
            }
        })
        .await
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

    async fn connect(&self) -> Result<Connection, LinkError> {
        let stream = self.opener.open(Purpose::Verifier).await.map_err(no_answer)?;
        let check = |presented: Presented| {
            std::future::ready(
                presented.certified(&self.anchor, Role::Verifier).map_err(Rejection::from),
            )
        };
        match sealroom_handshake::initiate(stream, &*self.identity, check).await {
            Ok((stream, certificate)) => {
                let client =
                    AttestationClient::new(Transport::new(stream).await.map_err(no_answer)?);
                Ok(Connection { client, certificate })
            }
            Err(HandshakeError::Refused(reason)) => Err(LinkError::GuestRefused(reason)),
            Err(error) => Err(no_answer(error)),
        }
    }
}

impl State {
    /// Takes the date from an answer, never backwards, and keeps the connection if the verifier's
    /// own certificate is valid on that date.
    fn take_date(&mut self, connection: Connection, date: i64) -> Result<(), LinkError> {
        let date = Timestamp::from_unix(date).map_err(no_answer)?.max(self.date);
        connection.certificate.at(date).map_err(no_answer)?;
        self.date = date;
        self.connection = Some(connection);
        // The date is cut to the second, so setting a clock that already shows it would step back.
        if Timestamp::now() < date || Timestamp::now().since(date) > CALL_DEADLINE {
            sealroom_guest_boot::set_clock(date).map_err(no_answer)?;
        }
        Ok(())
    }
}
