//! Limits the number of connections that have not authenticated yet.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};

use tokio::sync::oneshot;

pub(crate) const MAX_UNAUTHENTICATED: usize = 128;

/// Each connection's source address and eviction signal, oldest first.
#[derive(Default)]
pub(crate) struct UnauthenticatedConnections(Vec<(IpAddr, oneshot::Sender<()>)>);

impl UnauthenticatedConnections {
    /// Registers a connection. The returned receiver completes when the connection is evicted. At
    /// the limit, the source with the most connections loses its oldest, so a flood evicts only
    /// itself.
    pub(crate) fn admit(&mut self, address: IpAddr) -> oneshot::Receiver<()> {
        let (signal, evicted) = oneshot::channel();
        self.0.retain(|(_, signal)| !signal.is_closed());
        self.0.push((source(address), signal));
        if self.0.len() > MAX_UNAUTHENTICATED {
            let mut counts = HashMap::<_, usize>::new();
            self.0.iter().for_each(|(source, _)| *counts.entry(*source).or_default() += 1);
            let most = counts.values().max();
            let oldest = self.0.iter().position(|(source, _)| counts.get(source) == most);
            self.0.remove(oldest.unwrap_or(0));
        }
        evicted
    }
}

/// One machine commonly has a whole /64.
fn source(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot::error::TryRecvError;

    use super::*;

    #[test]
    fn a_flood_evicts_only_its_own_connections() {
        let floods: [fn(u16) -> String; 2] =
            [|_| "::ffff:192.0.2.1".into(), |number| format!("2001:db8::{number:x}")];
        for address_of in floods {
            let mut pending = UnauthenticatedConnections::default();
            let mut honest = pending.admit("::ffff:192.0.2.2".parse().unwrap());
            let mut flood =
                Vec::from_iter((0..1000).map(|n| pending.admit(address_of(n).parse().unwrap())));
            flood.retain_mut(|signal| signal.try_recv() == Err(TryRecvError::Empty));
            assert_eq!(
                (honest.try_recv(), flood.len()),
                (Err(TryRecvError::Empty), MAX_UNAUTHENTICATED - 1)
            );
        }
    }
}
