//! The sockets at which the workload uses its identity. Only its user can open them.

mod holder;
mod spiffe;

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chown};
use std::sync::Arc;
use std::time::Duration;

use sealroom_guest_boot::WORKLOAD_UID;
use sealroom_peer::Identity;
use sealroom_proto::spiffe::spiffe_workload_api_server::SpiffeWorkloadApiServer;
use tokio::net::UnixListener;
use tokio_stream::wrappers::UnixListenerStream;

use crate::accept::accept;
use crate::verifier::Verifier;

pub(crate) const FOLDER: &str = "/run/sealroom";
/// grpcio sends the socket's path as the authority, which is valid HTTP only with this ending.
pub(crate) const SPIFFE_ENDPOINT: &str = "unix:///run/sealroom/spiffe@localhost";
pub(crate) const HOLDER_SOCKET: &str = "/run/sealroom/identity";

const MAX_CONNECTIONS: usize = 128;
const MAX_REQUEST_BYTES: usize = 128 << 10;
const HOLDER_DEADLINE: Duration = Duration::from_secs(30);

pub(crate) fn start(identity: Arc<Identity>, verifier: &Arc<Verifier>) -> io::Result<()> {
    fs::create_dir(FOLDER)?;
    fs::set_permissions(FOLDER, Permissions::from_mode(0o755))?;

    let api = SpiffeWorkloadApiServer::new(spiffe::Api::new(Arc::clone(verifier)))
        .max_decoding_message_size(MAX_REQUEST_BYTES);
    let listener = bind(SPIFFE_ENDPOINT.trim_start_matches("unix://"))?;
    tokio::spawn(accept(UnixListenerStream::new(listener), MAX_CONNECTIONS, move |stream| {
        sealroom_rpc::serve(stream, api.clone(), ())
    }));

    let papers = verifier.papers();
    tokio::spawn(accept(
        UnixListenerStream::new(bind(HOLDER_SOCKET)?),
        MAX_CONNECTIONS,
        move |stream| {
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
                    tokio::time::timeout(
                        HOLDER_DEADLINE,
                        sealroom_rpc::plain::answer(stream, respond),
                    )
                    .await,
                );
            }
        },
    ));
    Ok(())
}

fn bind(path: &str) -> io::Result<UnixListener> {
    let listener = UnixListener::bind(path)?;
    chown(path, None, Some(WORKLOAD_UID))?;
    fs::set_permissions(path, Permissions::from_mode(0o660))?;
    Ok(listener)
}
