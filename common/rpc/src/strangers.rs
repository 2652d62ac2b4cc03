//! The places of connections that have not authenticated yet.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};

use tokio::sync::oneshot;

pub(crate) const MAX_STRANGERS: usize = 128;

/// Oldest first, each with its source.
#[derive(Default)]
pub(crate) struct Strangers(Vec<(IpAddr, oneshot::Sender<()>)>);

impl Strangers {
    /// The answer ends when the connection must make way. The oldest of the source that has the most
    /// goes first, so a crowd that keeps coming back displaces only itself.
    pub(crate) fn admit(&mut self, address: IpAddr) -> oneshot::Receiver<()> {
        let (place, evicted) = oneshot::channel();
        self.0.retain(|(_, place)| !place.is_closed());
        self.0.push((source(address), place));
        if self.0.len() > MAX_STRANGERS {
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
    fn a_crowd_displaces_only_itself() {
        let crowds: [fn(u16) -> String; 2] =
            [|_| "::ffff:192.0.2.1".into(), |number| format!("2001:db8::{number:x}")];
        for address_of in crowds {
            let mut strangers = Strangers::default();
            let mut honest = strangers.admit("::ffff:192.0.2.2".parse().unwrap());
            let mut crowd =
                Vec::from_iter((0..1000).map(|n| strangers.admit(address_of(n).parse().unwrap())));
            crowd.retain_mut(|place| place.try_recv() == Err(TryRecvError::Empty));
            assert_eq!(
                (honest.try_recv(), crowd.len()),
                (Err(TryRecvError::Empty), MAX_STRANGERS - 1)
            );
        }
    }
}
