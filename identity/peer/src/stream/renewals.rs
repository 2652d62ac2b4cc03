//! Both sides prove themselves again at the agreed interval, each on its own timer.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::task::{Poll, ready};

use sealroom_handshake::{DEADLINE, Prover};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::Terms;
use super::frames::Kind;
use super::wire::{Shared, User, Wire};
use crate::{Endpoint, Error, Judge, Refusal};

/// Returns once it has closed the connection.
pub(super) async fn run<S>(
    wire: &Shared<S>,
    terms: &Terms,
    endpoint: Endpoint<impl Judge, impl Prover>,
) where
    S: AsyncRead + AsyncWrite + Unpin,
{
    let (kind, cause) = loop {
        sleep(terms.interval).await;
        let deadline = Instant::now() + terms.interval.max(DEADLINE);
        // Boxed, so that an idle connection does not hold the memory that a round needs.
        match timeout_at(deadline, Box::pin(round(wire, terms, &endpoint))).await {
            Ok(Ok(())) => {}
            Ok(Err(Error::Connection(error))) => {
                // A peer that has finished and gone may have left data that is still to be read.
                sleep_until(deadline).await;
                break (error.kind(), error.to_string());
            }
            Ok(Err(error)) => break (io::ErrorKind::PermissionDenied, error.to_string()),
            Err(_) => break (io::ErrorKind::TimedOut, "the peer is late".to_owned()),
        }
    };
    wire.fail(kind, format!("attesting again failed: {cause}"));
}

async fn round<S>(
    wire: &Shared<S>,
    terms: &Terms,
    endpoint: &Endpoint<impl Judge, impl Prover>,
) -> Result<(), Error>
where
    S: AsyncRead + AsyncWrite + Unpin,
{
    let renewal = terms.binding.renew().map_err(Error::Prover)?;
    let nonce = swap(wire, Kind::Nonce, renewal.nonce()).await?;
    let (challenge, awaited) =
        renewal.challenges(nonce.try_into().map_err(|_| io::Error::other("a short nonce"))?);
    let proof = endpoint.identity.prove(challenge).await.map_err(Error::Prover)?;
    let presented = awaited.receive(&swap(wire, Kind::Proof, &proof.to_bytes()).await?);
    let presented =
        presented.map_err(|error| Error::Rejected(Refusal::Declined(error.to_string())))?;
    let peer = endpoint.judge.judge(presented).await.map_err(Error::Rejected)?;
    terms.peer.facts.require_same_vm(&peer.facts).map_err(Error::Rejected)
}

/// Sends one frame and receives the peer's. Both go on at once, or two full buffers would deadlock.
async fn swap<S>(wire: &Shared<S>, kind: Kind, content: &[u8]) -> io::Result<Vec<u8>>
where
    S: AsyncRead + AsyncWrite + Unpin,
{
    let mut queued_after = None;
    let mut received = None;
    poll_fn(|context| {
        wire.poll(User::Renewer, context, |wire: &mut Wire<S>, context| {
            if queued_after.is_none() {
                wire.queue(kind, &[IoSlice::new(content)], content.len())?;
                queued_after = Some(wire.flushes);
            }
            // A busy writer refills the queue each time, so its own flush counts too.
            let is_sent =
                queued_after != Some(wire.flushes) || wire.poll_flush(context)?.is_ready();
            if received.is_none() {
                received = Some(ready!(wire.poll_control(context, kind))?);
            }
            received.take_if(|_| is_sent).map_or(Poll::Pending, |content| Poll::Ready(Ok(content)))
        })
    })
    .await
}
