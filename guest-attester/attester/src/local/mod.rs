//! The sockets at which the workload uses its identity. Only its user can open them.

mod holder;
mod spiffe;

use std::convert::Infallible;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chown};
use std::sync::Arc;
use std::time::Duration;

use sealroom_guest_boot::WORKLOAD_UID;
use sealroom_proto::spiffe::spiffe_workload_api_server::SpiffeWorkloadApiServer;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;

use crate::identity::Identity;
use crate::verifier::Verifier;

const FOLDER: &str = "/run/sealroom";
/// grpcio sends the socket's path as the authority, which is valid HTTP only with this ending.
pub(crate) const SPIFFE_ENDPOINT: &str = "unix:///run/sealroom/spiffe@localhost";
pub(crate) const HOLDER_SOCKET: &str = "/run/sealroom/identity";

const MAX_CONNECTIONS: usize = 128;
const MAX_REQUEST_BYTES: usize = 128 << 10;
const HOLDER_DEADLINE: Duration = Duration::from_secs(30);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub(crate) fn start(identity: Arc<Identity>, verifier: &Arc<Verifier>) -> io::Result<()> {
    fs::create_dir(FOLDER)?;
    fs::set_permissions(FOLDER, Permissions::from_mode(0o755))?;

    let api = SpiffeWorkloadApiServer::new(spiffe::Api::new(Arc::clone(verifier)))
        .max_decoding_message_size(MAX_REQUEST_BYTES);
    let listener = bind(SPIFFE_ENDPOINT.trim_start_matches("unix://"))?;
    tokio::spawn(accept(listener, move |stream| sealroom_rpc::serve(stream, api.clone(), ())));

    let papers = verifier.papers();
    tokio::spawn(accept(bind(HOLDER_SOCKET)?, move |stream| {
        let (identity, papers) = (Arc::clone(&identity), papers.clone());
        async move {
            let respond = |request| {
                std::future::ready(holder::respond(
                    identity.holder(),
                    papers.borrow().as_deref(),
                    &request,
                ))
            };
            drop(
                tokio::time::timeout(HOLDER_DEADLINE, sealroom_rpc::plain::answer(stream, respond))
                    .await,
            );
        }
    }));
    Ok(())
}

fn bind(path: &str) -> io::Result<UnixListener> {
    let listener = UnixListener::bind(path)?;
    chown(path, None, Some(WORKLOAD_UID))?;
    fs::set_permissions(path, Permissions::from_mode(0o660))?;
    Ok(listener)
}

/// A connection past the limit is closed at once.
async fn accept<F>(listener: UnixListener, serve: impl Fn(UnixStream) -> F) -> Infallible
where
    F: Future<Output = ()> + Send + 'static,
{
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        if let Ok(place) = Arc::clone(&places).try_acquire_owned() {
            let served = serve(stream);
            tokio::spawn(async move {
                served.await;
                drop(place);
            });
        }
    }
}
