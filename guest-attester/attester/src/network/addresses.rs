//! The addresses that stand for names, for programs that use no proxy.

use std::net::Ipv4Addr;

use sealroom_rules::Host;

/// 198.18.0.0/16, from the range that RFC 2544 keeps off the internet.
pub(super) const RANGE: (Ipv4Addr, u8) = (Ipv4Addr::new(198, 18, 0, 0), 16);
/// The proxy itself, on any port.
pub(super) const PROXY: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const FIRST: u32 = Ipv4Addr::new(198, 18, 1, 0).to_bits();
/// Past this, the oldest address gets a new name. Each connection is judged by the name that it has then.
const MAX_NAMES: u32 = 2048;

#[derive(Default)]
pub(super) struct Addresses {
    hosts: Vec<Host>,
    next: u32,
}

impl Addresses {
    pub(super) fn of(&mut self, host: Host) -> Ipv4Addr {
        let index = (0..)
            .zip(&self.hosts)
            .find_map(|(index, known)| (*known == host).then_some(index))
            .unwrap_or_else(|| {
                let index = self.next;
                self.next = (index + 1) % MAX_NAMES;
                match self.hosts.get_mut(index as usize) {
                    Some(oldest) => *oldest = host,
                    None => self.hosts.push(host),
                }
                index
            });
        Ipv4Addr::from_bits(FIRST + index)
    }

    /// An address that stands for no name stands for itself.
    pub(super) fn host(&self, address: Ipv4Addr) -> Host {
        let named =
            address.to_bits().checked_sub(FIRST).and_then(|index| self.hosts.get(index as usize));
        named.cloned().unwrap_or_else(|| std::net::IpAddr::V4(address).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_address_until_the_table_is_full() {
        let (mut addresses, host) = (Addresses::default(), |number: u32| {
            format!("n{number}.test").parse::<Host>().unwrap()
        });
        let given: Vec<_> =
            [0].into_iter().chain(0..=MAX_NAMES).map(|number| addresses.of(host(number))).collect();
        assert_eq!([given[1], *given.last().unwrap()], [given[0]; 2]);
        assert_eq!(
            [given[0], given[2], PROXY].map(|address| addresses.host(address).to_string()),
            ["n2048.test", "n1.test", "198.18.0.1"]
        );
    }
}
