//! The ports of 127.0.0.1. They belong to the workload, unless a rule forwards them to the host's loopback.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Mutex;

use tokio::net::TcpStream;

use crate::lock;

/// A port stays here once the attester has listened on it.
static RESERVED: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());

pub(super) fn reserve(port: u16) {
    lock(&RESERVED).insert(port);
}

/// For clients and peers, who must not reach the network through the attester's own listeners.
pub(crate) async fn connect_to_workload(port: u16) -> io::Result<TcpStream> {
    if lock(&RESERVED).contains(&port) {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    let socket = TcpStream::connect(
        &[SocketAddr::from((Ipv4Addr::LOCALHOST, port)), (Ipv6Addr::LOCALHOST, port).into()][..],
    )
    .await?;
    socket.set_nodelay(true).map(|()| socket)
}
