//! Guests' connections to the network. The attester, inside the guest, enforces the workload's
//! egress rules. This module guards the host's own network, whatever a guest asks for.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use ipnet::IpNet;
use rustix::net::sockopt;
use sealroom_channel::{Framed, HostError, outcome, text};
use sealroom_rpc::ResetOnDrop;
use sealroom_rules::{Destination, Protocol};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;

use crate::sockets;

const DEADLINE: Duration = Duration::from_secs(25);
const ATTEMPT_DEADLINE: Duration = Duration::from_secs(8);
/// How long one direction may go on after the other has ended.
const HALF_OPEN: Duration = Duration::from_secs(60);
/// How long an upstream may go without accepting a byte or answering a keep-alive probe.
const STALL_MILLIS: u32 = 300_000;

fn networks<const N: usize>(texts: [&str; N]) -> [IpNet; N] {
    texts.map(|text| text.parse().expect("it is a constant"))
}

/// What IANA's special-purpose registries do not mark as globally reachable, multicast, the IPv6
/// tunnels that lead to any IPv4 address, and Azure's platform address.
static GUARDED: LazyLock<[IpNet; 22]> = LazyLock::new(|| {
    networks([
        "0.0.0.0/8",
        "10.0.0.0/8",
        "100.64.0.0/10",
        "127.0.0.0/8",
        "168.63.129.16/32",
        "169.254.0.0/16",
        "172.16.0.0/12",
        "192.0.0.0/24",
        "192.0.2.0/24",
        "192.88.99.0/24",
        "192.168.0.0/16",
        "198.18.0.0/15",
        "198.51.100.0/24",
        "203.0.113.0/24",
        "224.0.0.0/3",
        "::/3",
        "2001::/23",
        "2001:db8::/32",
        "2002::/16",
        "3fff::/20",
        "4000::/2",
        "8000::/1",
    ])
});
static NAT64: LazyLock<[IpNet; 1]> = LazyLock::new(|| networks(["64:ff9b::/96"]));

pub(crate) struct Guard {
    /// The operator's exceptions.
    pub(crate) allowed: Vec<IpNet>,
}

impl Guard {
    fn permits(&self, address: IpAddr) -> bool {
        let address = match address.to_canonical() {
            IpAddr::V6(translated) if NAT64[0].contains(&address) => {
                let [.., a, b, c, d] = translated.octets();
                Ipv4Addr::new(a, b, c, d).into()
            }
            address => address,
        };
        let contains = |network: &IpNet| network.contains(&address);
        self.allowed.iter().any(contains) || !GUARDED.iter().any(contains)
    }

    /// Resolves the name once and dials only addresses that passed the check, which defeats DNS
    /// rebinding.
    async fn connect<S, R, D>(
        &self,
        destination: Destination,
        resolve: impl FnOnce(Destination) -> R,
        dial: impl Fn(SocketAddr) -> D,
    ) -> Result<S, HostError>
    where
        R: Future<Output = io::Result<Vec<SocketAddr>>>,
        D: Future<Output = io::Result<S>>,
    {
        let addresses = resolve(destination).await.map_err(|_| HostError::Unresolved)?;
        let mut cause = HostError::PrivateAddress;
        for address in addresses.into_iter().filter(|address| self.permits(address.ip())) {
            match timeout(ATTEMPT_DEADLINE, dial(address))
                .await
                .unwrap_or_else(|late| Err(late.into()))
            {
                Ok(stream) => return Ok(stream),
                Err(error) => {
                    cause = match error.kind() {
                        io::ErrorKind::ConnectionRefused => HostError::Refused,
                        io::ErrorKind::TimedOut => HostError::TimedOut,
                        _ => HostError::Unreachable,
                    }
                }
            }
        }
        Err(cause)
    }

    pub(crate) async fn relay(self: Arc<Self>, mut guest: UnixStream) {
        let connect = async {
            let destination = Destination::parse(
                &text::read(&mut guest).await.unwrap_or_default(),
                Protocol::Tcp,
            )
            .map_err(|_| HostError::Unresolved)?;
            self.connect(destination, resolve, TcpStream::connect).await
        };
        match timeout(DEADLINE, connect).await.unwrap_or(Err(HostError::TimedOut)) {
            Ok(upstream) if outcome::write(&mut guest, Ok(())).await.is_ok() => {
                let _ = sockopt::set_tcp_user_timeout(&upstream, STALL_MILLIS);
                let _ = sockopt::set_socket_keepalive(&upstream, true);
                let _ = sockopt::set_tcp_keepidle(
                    &upstream,
                    Duration::from_millis(STALL_MILLIS.into()),
                );
                sockets::join(Framed::new(guest), ResetOnDrop::from(upstream), HALF_OPEN).await;
            }
            Ok(_) => {}
            Err(cause) => drop(outcome::write(&mut guest, Err(cause)).await),
        }
    }
}

async fn resolve(Destination { host, port }: Destination) -> io::Result<Vec<SocketAddr>> {
    Ok(tokio::net::lookup_host((host.as_str(), port)).await?.collect())
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    /// The addresses that a fake dialer is given, for a name that a fake resolver maps to `addresses`.
    async fn dialled(allowed: &[&str], addresses: &str) -> String {
        let guard = Guard { allowed: allowed.iter().map(|it| it.parse().unwrap()).collect() };
        let tried = RefCell::new(Vec::new());
        let resolve = async |_| {
            Ok(addresses.split(' ').map(|it| SocketAddr::new(it.parse().unwrap(), 443)).collect())
        };
        let dial = |address: SocketAddr| {
            tried.borrow_mut().push(address.ip().to_string());
            std::future::ready(io::Result::<()>::Err(io::ErrorKind::ConnectionRefused.into()))
        };
        let cause =
            guard.connect("harmless.example".parse().unwrap(), resolve, dial).await.unwrap_err();
        assert_eq!(cause == HostError::PrivateAddress, tried.borrow().is_empty(), "{cause}");
        tried.into_inner().join(" ")
    }

    #[tokio::test]
    async fn only_public_and_listed_addresses_are_dialled() {
        let guarded = "169.254.169.254 100.100.100.200 168.63.129.16 192.0.0.192 127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.31.0.1 192.168.1.1 198.19.0.1 224.0.0.1 255.255.255.255 \
            :: ::1 fe80::1 fd00:ec2::254 ff02::1 ::ffff:169.254.169.254 ::10.0.0.1 64:ff9b::a9fe:a9fe 64:ff9b:1::1 2002:a00:1:: 2001::1";
        assert_eq!(dialled(&[], guarded).await, "");
        let public = "172.32.0.1 100.128.0.1 2606:4700::1 64:ff9b::101:101";
        assert_eq!(dialled(&[], &format!("{guarded} {public}")).await, public);
        assert_eq!(dialled(&["127.0.0.1/32", "10.0.0.0/8"], guarded).await, "127.0.0.1 10.1.2.3");
    }
}
