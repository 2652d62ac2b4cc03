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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_port_that_leads_to_the_host_is_not_the_workloads() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        connect_to_workload(port).await.unwrap();
        reserve(port);
        let error = connect_to_workload(port).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::ConnectionRefused);
    }
}
