//! Network namespaces, each with only a loopback. Numbers and layouts are those of `linux/rtnetlink.h`.

use std::fs::File;
use std::io;
use std::net::Ipv4Addr;

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use rustix::thread::UnshareFlags;

use crate::confinement::{join, unshare};

const NEW_LINK: u16 = 16;
const NEW_ROUTE: u16 = 24;
const REQUEST_AND_ACKNOWLEDGE: u16 = 0x5;
const CREATE_OR_REPLACE: u16 = 0x500;
const LOOPBACK: [u8; 4] = 1_u32.to_ne_bytes();
const UP: [u8; 4] = 1_u32.to_ne_bytes();

/// One network namespace.
#[derive(Debug)]
pub struct Network(pub(crate) File);

impl Network {
    /// The calling thread's namespace.
    pub fn current() -> io::Result<Self> {
        File::open("/proc/thread-self/ns/net").map(Self)
    }

    /// A new namespace, from which no other can be reached.
    pub fn create() -> io::Result<Self> {
        on_own_thread(|| {
            unshare(UnshareFlags::NEWNET)?;
            // `struct ifinfomsg`: its family and type, index, flags, and the flags to change.
            netlink_request(NEW_LINK, 0, &[[0; 4], LOOPBACK, UP, UP].concat())?;
            crate::settings::open_low_ports().and_then(|()| Self::current())
        })
    }

    /// The sockets that `work` makes belong to this network for good.
    pub fn within<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        on_own_thread(|| join(&self.0).and_then(|()| work()))
    }

    /// The processes that `work` starts are in this network and under the workload's system-call filter, and
    /// can gain no privilege.
    pub fn confined<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        self.within(|| {
            rustix::thread::set_no_new_privs(true)?;
            crate::seccomp::confine_thread(false).and_then(|()| work())
        })
    }
}

pub(crate) fn on_own_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    std::thread::scope(|scope| {
        std::thread::Builder::new()
            .spawn_scoped(scope, work)?
            .join()
            .map_err(|_| io::Error::other("a thread panicked"))?
    })
}

/// Makes a range of addresses the loopback's, in the calling thread's network.
pub fn add_local_route(address: Ipv4Addr, prefix: u8) -> io::Result<()> {
    // `struct rtmsg`: IPv4, the local table, set at boot, the host's scope, and the type `local`.
    let route = [2, prefix, 0, 0, 255, 3, 254, 2, 0, 0, 0, 0];
    let attribute = |kind: u16, value: [u8; 4]| {
        [&8_u16.to_ne_bytes()[..], &kind.to_ne_bytes(), &value].concat()
    };
    netlink_request(
        NEW_ROUTE,
        CREATE_OR_REPLACE,
        &[
            &route[..],
            &attribute(libc::RTA_DST, address.octets()),
            &attribute(libc::RTA_OIF, LOOPBACK),
        ]
        .concat(),
    )
}

fn netlink_request(kind: u16, flags: u16, body: &[u8]) -> io::Result<()> {
    let socket =
        net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    let mut answer = [0; 128];
    let length = u32::try_from(16 + body.len()).map_err(io::Error::other)?;
    let message = [
        &length.to_ne_bytes()[..],
        &kind.to_ne_bytes(),
        &(flags | REQUEST_AND_ACKNOWLEDGE).to_ne_bytes(),
        &[0; 8],
        body,
    ]
    .concat();
    net::send(&socket, &message, SendFlags::empty())?;
    net::recv(&socket, &mut answer[..], RecvFlags::empty())?;
    match i32::from_ne_bytes([answer[16], answer[17], answer[18], answer[19]]) {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(error.saturating_neg())),
    }
}
