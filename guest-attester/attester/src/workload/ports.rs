//! A client's connections to the workload's ports.

use std::time::Duration;

use sealroom_proto::v1::Forwarded;
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::StreamExt;
use tonic::{Status, Streaming};

use super::{Authoriser, QUEUE_LENGTH, Replies};

const MAX_FORWARDS: usize = 64;
/// How long a further connection waits for one to close.
const PATIENCE: Duration = Duration::from_secs(60);
static PERMITS: Semaphore = Semaphore::const_new(MAX_FORWARDS);

pub(super) fn port(number: u32) -> Result<u16, Status> {
    number
        .try_into()
        .map_err(|_| Status::invalid_argument(format!("expected a port, found {number}")))
}

pub(super) async fn forward(
    authoriser: &Authoriser,
    mut requests: Streaming<Forwarded>,
) -> Result<Replies<Forwarded>, Status> {
    let first = requests
        .message()
        .await?
        .ok_or_else(|| Status::invalid_argument("the first request must name a port"))?;
    let port = port(first.port)?;
    let grant = authoriser.authorise_call("forward", &port.to_string()).await?;
    let grant = grant.ok_or_else(|| Status::permission_denied("a locked sandbox has no ports"))?;
    let permit = tokio::time::timeout(PATIENCE, PERMITS.acquire()).await.map_err(|_| {
        Status::failed_precondition(format!(
            "a sandbox forwards at most {MAX_FORWARDS} connections at a time"
        ))
    })?;
    grant.check()?;
    let socket = crate::network::connect_to_workload(port)
        .await
        .map_err(|_| Status::failed_precondition(format!("nothing listens on port {port}")))?;
    let (outgoing, replies) = mpsc::channel(QUEUE_LENGTH);
    tokio::spawn(async move {
        let incoming = tokio_stream::once(Ok(first))
            .chain(requests)
            .map(|message| message.map(Forwarded::into_data));
        let socket = sealroom_rpc::ResetOnDrop::from(socket);
        let wrap = |data| Ok(Forwarded::of(data));
        let ended = tokio::select! {
            biased;
            status = grant.revoked() => Err(status),
            ended = sealroom_rpc::splice(socket, incoming, outgoing.clone(), wrap) => {
                ended.map_err(|error| Status::aborted(format!("port {port}: {error}")))
            }
        };
        if let Err(status) = ended {
            drop(outgoing.send(Err(status)).await);
        }
        drop(permit);
    });
    Ok(replies.into())
}
