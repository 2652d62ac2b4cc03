//! The only way into a guest: an attested handshake, with a client or a peer (another sandbox), that the
//! verifier approves.

use std::sync::Arc;

use sealroom_channel::{Incoming, MAX_CLIENT_STREAMS, MAX_PEER_STREAMS, Purpose, Stream};
use sealroom_handshake::{Rejection, UnverifiedProof};
use sealroom_prover::Identity;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::proxy::Proxy;
use crate::verifier::Verifier;
use crate::warm_up;
use crate::workload::Service;

/// Serves until the channel to the host closes. Dropping this ends every connection.
pub(crate) async fn serve(
    incoming: &mut Incoming,
    identity: Arc<Identity>,
    verifier: Arc<Verifier>,
    service: Arc<Service>,
    proxy: Proxy,
) {
    // An honest host uses at most half of these permits; the rest covers connections that are still closing.
    let permits = Arc::new(Semaphore::new(2 * (MAX_CLIENT_STREAMS + MAX_PEER_STREAMS)));
    let warm_up = tokio::spawn(warm_up::when_idle(
        Arc::clone(&identity),
        Arc::clone(&verifier),
        Arc::clone(&service),
        proxy.clone(),
    ));
    let mut connections = JoinSet::new();
    while let Some(stream) = incoming.next().await {
        warm_up.abort();
        while connections.try_join_next().is_some() {}
        let Ok(permit) = Arc::clone(&permits).try_acquire_owned() else {
            continue;
        };
        let identity = Arc::clone(&identity);
        let verifier = Arc::clone(&verifier);
        let service = Arc::clone(&service);
        let proxy = proxy.clone();
        connections.spawn(async move {
            match stream.label().await {
                Ok((Purpose::Client, stream)) => {
                    if let Some(connection) =
                        authenticate(stream, &identity, &verifier, &service).await
                    {
                        sealroom_rpc::serve(connection, service.with_access_checks(), ()).await;
                    }
                }
                Ok((Purpose::FromPeer, stream)) => proxy.answer_peer(stream).await,
                Ok(_) | Err(_) => {}
            }
            drop(permit);
        });
    }
}

async fn authenticate(
    stream: Stream,
    identity: &Identity,
    verifier: &Verifier,
    service: &Arc<Service>,
) -> Option<sealroom_handshake::Connection<Stream>> {
    let check = async |presented: UnverifiedProof| {
        // This checks that the client's certificate is for the key in the handshake and chains to the anchor
        // (the owner's root key), and keeps unauthenticated clients from reaching the verifier.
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
