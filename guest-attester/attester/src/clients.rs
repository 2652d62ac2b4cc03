//! The only way into a guest: an attested handshake, with a client or a peer, that the verifier
//! approves.

use std::sync::Arc;

use sealroom_channel::{Incoming, MAX_CLIENT_STREAMS, MAX_PEER_STREAMS, Purpose, Stream};
use sealroom_handshake::{Presented, Rejection};
use sealroom_peer::Identity;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::peers::Peers;
use crate::rehearsal;
use crate::verifier::Verifier;
use crate::workload::Service;

/// Serves until the channel closes. Dropping this ends every connection.
pub(crate) async fn serve(
    incoming: &mut Incoming,
    identity: Arc<Identity>,
    verifier: Arc<Verifier>,
    service: Arc<Service>,
    peers: Arc<Peers>,
) {
    // An honest host keeps to half of this; the rest covers connections that are still closing.
    let places = Arc::new(Semaphore::new(2 * (MAX_CLIENT_STREAMS + MAX_PEER_STREAMS)));
    let rehearsal = tokio::spawn(rehearsal::when_idle(
        Arc::clone(&identity),
        Arc::clone(&verifier),
        Arc::clone(&service),
    ));
    let mut connections = JoinSet::new();
    while let Some(stream) = incoming.next().await {
        rehearsal.abort();
        while connections.try_join_next().is_some() {}
        let Ok(place) = Arc::clone(&places).try_acquire_owned() else {
            continue;
        };
        let (identity, verifier) = (Arc::clone(&identity), Arc::clone(&verifier));
        let (service, peers) = (Arc::clone(&service), Arc::clone(&peers));
        connections.spawn(async move {
            match stream.label().await {
                Ok((Purpose::Client, stream)) => {
                    if let Some(connection) =
                        authenticate(stream, &identity, &verifier, &service).await
                    {
                        sealroom_rpc::serve(connection, service.behind_its_door(), ()).await;
                    }
                }
                Ok((Purpose::FromPeer, stream)) => peers.answer(stream).await,
                Ok(_) | Err(_) => {}
            }
            drop(place);
        });
    }
}

async fn authenticate(
    stream: Stream,
    identity: &Identity,
    verifier: &Verifier,
    service: &Arc<Service>,
) -> Option<sealroom_handshake::Connection<Stream>> {
    let check = async |presented: Presented| {
        // This ties the chain to the key in the handshake, and keeps strangers from the verifier.
        presented
            .certified_client(verifier.anchor())
            .map_err(|error| Rejection::telling((), error.to_string()))?;
        let admitted = verifier.admit(presented.certificates().to_vec()).await;
        admitted.map_err(|error| Rejection::telling((), error.to_string()))?;
        service.set_up_once();
        Ok::<_, Rejection<()>>(())
    };
    sealroom_handshake::respond(stream, identity, check)
        .await
        .ok()
        .map(|(connection, ())| connection)
}
