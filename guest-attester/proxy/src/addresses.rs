//! Synthetic IP addresses for host names. They lead programs that ignore proxy settings to the proxy.

use std::net::Ipv4Addr;

use sealroom_rules::Host;

const FIRST: u32 = Ipv4Addr::new(198, 18, 1, 0).to_bits();
/// Past this, the oldest address gets a new name. The rules see each connection under the name that
/// its address has then.
const MAX_NAMES: u32 = 2048;
/// How many such tables fit in [`sealroom_ipc::NAME_RANGE`].
const TABLES: u32 = 31;

pub(super) struct Addresses {
    first: u32,
    hosts: Vec<Host>,
    next: u32,
}

impl Addresses {
    /// The workload may have kept addresses of an earlier proxy process, which must not lead to other names.
    pub(super) fn new(restarts: u32) -> Self {
        Self { first: FIRST + restarts % TABLES * MAX_NAMES, hosts: Vec::new(), next: 0 }
    }

    pub(super) fn address_of(&mut self, host: Host) -> Ipv4Addr {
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
        Ipv4Addr::from_bits(self.first + index)
    }

    /// The name that `address` was given for, or else the address itself.
    pub(super) fn host(&self, address: Ipv4Addr) -> Host {
        let named = address
            .to_bits()
            .checked_sub(self.first)
            .and_then(|index| self.hosts.get(index as usize));
        named.cloned().unwrap_or_else(|| std::net::IpAddr::V4(address).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_address_until_the_table_is_full() {
        let mut addresses = Addresses::new(0);
        let host = |number: u32| format!("n{number}.test").parse::<Host>().unwrap();
        let given: Vec<_> = [0]
            .into_iter()
            .chain(0..=MAX_NAMES)
            .map(|number| addresses.address_of(host(number)))
            .collect();
        assert_eq!([given[1], *given.last().unwrap()], [given[0]; 2]);
        assert_eq!(
            [given[0], given[2], sealroom_ipc::EGRESS_PROXY]
                .map(|address| addresses.host(address).to_string()),
            ["n2048.test", "n1.test", "198.18.0.1"]
        );
        let mut restarted = Addresses::new(1);
        restarted.address_of(host(7));
        assert_eq!(restarted.host(given[0]).address(), Some(given[0].into()));
    }
}
