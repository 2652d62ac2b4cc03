//! The only way into a guest: an attested handshake that the verifier approves.

use std::sync::Arc;

use sealroom_channel::{Incoming, MAX_CLIENT_STREAMS, Purpose, Unlabelled};
use sealroom_handshake::{Presented, Rejection};
use sealroom_identity::Role;
use sealroom_proto::v1::sandbox_server::SandboxServer;
use tokio::sync::Semaphore;

use crate::identity::Identity;
use crate::verifier::Verifier;
use crate::workload::Service;

/// Serves until the channel closes.
pub(crate) async fn serve(
    mut incoming: Incoming,
    identity: Arc<Identity>,
    verifier: Arc<Verifier>,
    service: Arc<Service>,
) {
    // An honest host keeps to half of this; the rest covers connections that are still closing.
    let places = Arc::new(Semaphore::new(2 * MAX_CLIENT_STREAMS));
    while let Some(stream) = incoming.next().await {
        let Ok(place) = Arc::clone(&places).try_acquire_owned() else {
            continue;
        };
        let (identity, verifier, service) =
            (Arc::clone(&identity), Arc::clone(&verifier), service.clone());
        tokio::spawn(async move {
            if let Some(connection) = authenticate(stream, &identity, &verifier, &service).await {
                sealroom_rpc::serve(connection, SandboxServer::from_arc(service), ()).await;
            }
            drop(place);
        });
    }
}

async fn authenticate(
    stream: Unlabelled,
    identity: &Identity,
    verifier: &Verifier,
    service: &Service,
) -> Option<sealroom_handshake::Connection<sealroom_channel::Stream>> {
    let Ok((Purpose::Client, stream)) = stream.label().await else {
        return None;
    };
    let check = async |presented: Presented| {
        // This ties the chain to the key in the handshake, and keeps strangers from the verifier.
        presented
            .certified(verifier.anchor(), Role::Client)
            .map_err(|error| Rejection::telling((), error.to_string()))?;
        let admitted = verifier.admit(presented.certificates().to_vec()).await;
        admitted.map_err(|error| Rejection::telling((), error.to_string()))?;
        service.start_entry().map_err(|error| {
            Rejection::telling((), format!("cannot start the entry command: {error}"))
        })
    };
    sealroom_handshake::respond(stream, identity, check)
        .await
        .ok()
        .map(|(connection, ())| connection)
}
