//! The attester's answers to the proxy's requests. Each request is checked as if the workload had taken the
//! proxy over.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use sealroom_channel::{
    MAX_EGRESS_STREAMS, MAX_PEER_STREAMS, Opener, PEER_FOUND, Purpose, Stream, outcome, text,
};
use sealroom_credentials::{Holder, HolderError};
use sealroom_handshake::{PeerChallenge, Prover};
use sealroom_identity::SandboxId;
use sealroom_ipc::{
    Bytes, CallError, Cancellable, Connection, IssuedIdentity, Policy, Presentation,
    PresentationForm, Request, Secret,
};
use sealroom_prover::Identity;
use sealroom_rules::Destination;
use sealroom_util::Timestamp;
use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixListener};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{sleep, timeout};

use super::{ACCEPT_RETRY, close_shared, relay};
use crate::verifier::{LinkError, Verifier};
use crate::{log, network};

/// More than the proxy's own limits allow.
const MAX_AT_ONCE: usize = 1024;
/// For all requests under way. The attester's memory has no other limit, and the VM ends if it runs out.
const MAX_REQUEST_BYTES: usize = 8 << 20;
/// The multiplexed channel to the host closes if it has too many streams. The host serves at most half of this;
/// the rest covers streams that are still closing.
const MAX_STREAMS: usize = 2 * (MAX_EGRESS_STREAMS + MAX_PEER_STREAMS);
const DIAL_TIMEOUT: Duration = Duration::from_secs(30);

static REQUEST_BYTES: Semaphore = Semaphore::const_new(MAX_REQUEST_BYTES);
static STREAMS: Semaphore = Semaphore::const_new(MAX_STREAMS);
/// Reports are slow. The proxy's requests for them queue here, so that a handshake with the verifier or
/// a client waits for at most one of them.
static PEER_REPORTS: Mutex<()> = Mutex::const_new(());

type Reply<T> = Result<T, CallError>;

pub(super) struct Requests {
    pub(super) identity: Arc<Identity>,
    pub(super) verifier: Arc<Verifier>,
    pub(super) opener: Opener,
}

impl Requests {
    pub(super) async fn serve(self: Arc<Self>, listener: UnixListener) {
        let permits = Arc::new(Semaphore::new(MAX_AT_ONCE));
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                sleep(ACCEPT_RETRY).await;
                continue;
            };
            if let Ok(permit) = Arc::clone(&permits).try_acquire_owned() {
                let requests = Arc::clone(&self);
                tokio::spawn(async move {
                    drop(requests.answer(Connection(socket)).await);
                    drop(permit);
                });
            }
        }
    }

    async fn answer(&self, mut connection: Connection) -> io::Result<()> {
        let verifier = &self.verifier;
        let (request, _memory) = connection.receive_within(&REQUEST_BYTES).await?;
        match request {
            Request::Dial { destination, generation } => {
                dial_and_relay(connection, self.dial(destination, generation)).await
            }
            Request::DialPeer(id) => dial_and_relay(connection, self.dial_peer(id)).await,
            Request::DialWorkload(port) => {
                let socket = network::connect_to_workload(port).await.and_then(TcpStream::into_std);
                let reply = socket.as_ref().map(drop).map_err(CallError::unavailable);
                let sent =
                    connection.send_with(&reply, socket.as_ref().ok().map(AsFd::as_fd)).await;
                if let Ok(socket) = socket {
                    close_shared(socket.into()).await;
                }
                sent
            }
            // By asking about a command, the proxy could use up the approval of a client's command, or put a
            // command in the audit log.
            Request::Consult(question) if question.subject.destination().is_none() => {
                let denied = CallError::denied("the proxy may ask only about egress");
                connection.send(&Reply::<()>::Err(denied)).await
            }
            Request::Consult(question) => reply(connection, verifier.consult(question)).await,
            Request::IssueJwtSvid(audiences) => {
                reply(connection, async { verifier.jwt_svid(audiences).await.map(Secret) }).await
            }
            Request::GetDate => reply(connection, verifier.fresh_date()).await,
            Request::AdmitPeer { key, credential } => {
                reply(connection, verifier.admit_peer(&key, &credential.0)).await
            }
            Request::SignTlsHandshake(message) => connection.send(&self.sign_tls(&message.0)).await,
            Request::ProveToPeer(challenge) => reply(connection, self.prove(challenge)).await,
            Request::Present(Presentation { challenge, audience, form }) => {
                let presentation = self.with_did_key(|holder, identity| {
                    let credential = match form {
                        PresentationForm::Jwt => &identity.credential_jwt,
                        PresentationForm::DataIntegrity => &identity.credential_json,
                    };
                    holder.present(credential, &challenge, &audience, Timestamp::now())
                });
                connection.send(&presentation).await
            }
            Request::SignHttpRequest(request) => {
                let headers = self.with_did_key(|holder, identity| {
                    holder.sign_request(&identity.subject.did_wba, &request, Timestamp::now())
                });
                connection.send(&headers).await
            }
            Request::SignCard(card) => {
                let signature = self
                    .with_did_key(|holder, identity| holder.sign_card(&card, &identity.subject));
                connection.send(&signature).await
            }
        }
    }

    async fn dial(&self, destination: Destination, generation: u64) -> Reply<Cancellable<Stream>> {
        let policy = Arc::clone(&self.verifier.policy().borrow());
        check_dial(&policy, &destination, generation)?;
        let dial = async {
            let mut stream = policy.cancellable(self.opener.open(Purpose::Egress).await?);
            text::write(&mut stream, &destination.to_string()).await?;
            let outcome = outcome::read(&mut stream).await.map_err(|_| {
                io::Error::other("hostd is away, or this sandbox has too many connections")
            })?;
            io::Result::Ok(outcome.map(|()| stream)?)
        };
        let dialled = timeout(DIAL_TIMEOUT, dial).await.unwrap_or_else(|late| Err(late.into()));
        Ok(dialled.inspect_err(|error| {
            let shown = policy.rules.egress.with_wildcard_masked(&destination);
            log::write(format_args!("cannot reach {shown}: {error}"));
        })?)
    }

    async fn dial_peer(&self, id: SandboxId) -> Reply<Cancellable<Stream>> {
        let policy = self.verifier.policy_for_peers()?;
        // Until the verifier agrees, the ID is only 16 bytes of the workload's choice.
        self.verifier.confirm_peer(id).await?;
        let mut stream = policy.cancellable(self.opener.open(Purpose::ToPeer).await?);
        stream.write_all(id.as_bytes()).await?;
        stream.flush().await?;
        if stream.read_u8().await? != PEER_FOUND {
            return Err(CallError::unavailable("the host finds no such sandbox with a free slot"));
        }
        Ok(stream)
    }

    /// No verifier or client accepts the signature without evidence, and the proxy's evidence is valid only for
    /// peers (other sandboxes).
    fn sign_tls(&self, message: &[u8]) -> Reply<Bytes> {
        self.verifier.policy_for_peers()?;
        self.identity.sign_tls_handshake(message).map(Bytes).map_err(CallError::denied)
    }

    async fn prove(&self, challenge: PeerChallenge) -> Reply<Bytes> {
        self.verifier.policy_for_peers()?;
        let challenge = challenge.for_key(self.identity.public_key());
        let challenge =
            challenge.ok_or_else(|| CallError::denied("the challenge names another key"))?;
        let _one_at_a_time = PEER_REPORTS.lock().await;
        Ok(Bytes(self.identity.prove(challenge).await?.to_bytes()))
    }

    fn with_did_key<T>(
        &self,
        sign: impl FnOnce(&Holder, &IssuedIdentity) -> Result<T, HolderError>,
    ) -> Reply<T> {
        let issued = self.verifier.issued_identity().borrow().clone();
        let issued = issued.ok_or_else(|| CallError::denied("this sandbox has no identity"))?;
        sign(self.identity.holder(), &issued).map_err(|error| match error {
            HolderError::Refused(refusal) => CallError::Invalid(refusal.to_string()),
            error => CallError::unavailable(error),
        })
    }
}

/// `generation` identifies the version of the policy under which the proxy allowed the connection.
fn check_dial(policy: &Policy, destination: &Destination, generation: u64) -> Reply<()> {
    if generation != policy.generation {
        return Err(CallError::unavailable(
            "the sandbox's rules or labels changed meanwhile; try again",
        ));
    }
    if !policy.may_dial(destination) {
        return Err(CallError::denied("no rule allows this destination"));
    }
    Ok(())
}

impl From<LinkError> for CallError {
    fn from(error: LinkError) -> Self {
        match error {
            LinkError::NoAnswer(_) => Self::unavailable(error),
            LinkError::Refused(_) | LinkError::GuestRefused(_) => Self::denied(error),
        }
    }
}

/// Stops the work if the proxy gives up on it.
async fn unless_abandoned<T>(
    connection: &mut Connection,
    work: impl Future<Output = T>,
) -> io::Result<T> {
    tokio::select! {
        done = work => Ok(done),
        () = connection.abandoned() => Err(io::ErrorKind::ConnectionAborted.into()),
    }
}

async fn reply<T: Serialize, E: Into<CallError>>(
    mut connection: Connection,
    work: impl Future<Output = Result<T, E>>,
) -> io::Result<()> {
    let outcome: Reply<T> = unless_abandoned(&mut connection, work).await?.map_err(Into::into);
    connection.send(&outcome).await
}

async fn dial_and_relay(
    mut connection: Connection,
    dial: impl Future<Output = Reply<Cancellable<Stream>>>,
) -> io::Result<()> {
    let Ok(_permit) = STREAMS.try_acquire() else {
        let full = CallError::unavailable("this sandbox has too many connections");
        return connection.send(&Reply::<()>::Err(full)).await;
    };
    let dialled = unless_abandoned(&mut connection, dial).await?;
    connection.send(&dialled.as_ref().map(drop)).await?;
    if let Ok(stream) = dialled {
        relay::run(connection, stream).await;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use sealroom_rules::Rules;

    use super::*;

    #[test]
    fn a_dial_needs_a_rule_and_a_decision_under_the_current_policy() {
        let mut policy = Policy::default();
        let rules = Rules::from_toml(b"version = 1\negress = [{ host = 'a.test' }]").unwrap();
        policy.update(Some(rules), Default::default());
        let check =
            |host: &str, generation| check_dial(&policy, &host.parse().unwrap(), generation);
        assert_eq!(check("a.test", 1), Ok(()));
        assert!(matches!(check("a.test", 0), Err(CallError::Unavailable(_))));
        assert!(matches!(check("b.test", 1), Err(CallError::Denied(_))));
    }
}
