//! The sockets at which the workload uses its identity. Only its root and its user's group can open them.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chown};

use sealroom_guest_boot::{IDENTITY_FOLDER, WORKLOAD_ROOT, outer_id};
use sealroom_guest_contract::User;
use sealroom_ipc::Listener;
use tokio::net::UnixListener;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnixListenerStream;

use crate::proxy::Proxy;

/// grpcio sends the socket's path as the authority, which is valid HTTP only with this ending.
pub(crate) const SPIFFE_ENDPOINT: &str = "unix:///run/sealroom/spiffe@localhost";
pub(crate) const IDENTITY_SOCKET: &str = "/run/sealroom/identity";

pub(crate) fn open(proxy: &Proxy, user: &User) -> io::Result<()> {
    fs::create_dir(IDENTITY_FOLDER)?;
    fs::set_permissions(IDENTITY_FOLDER, Permissions::from_mode(0o755))?;
    let spiffe = SPIFFE_ENDPOINT.trim_start_matches("unix://");
    for (kind, path) in [(Listener::Spiffe, spiffe), (Listener::Identity, IDENTITY_SOCKET)] {
        let listener = UnixListenerStream::new(UnixListener::bind(path)?);
        chown(path, Some(WORKLOAD_ROOT), Some(outer_id(user.gid)))?;
        fs::set_permissions(path, Permissions::from_mode(0o660))?;
        tokio::spawn(proxy.clone().serve(kind, listener.map(|it| Ok(it?.into_std()?.into()))));
    }
    Ok(())
}
