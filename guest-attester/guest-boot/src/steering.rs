//! Sends every TCP port of some addresses to one listener, with a BPF program of the type
//! `SK_LOOKUP`. Numbers and layouts are those of `linux/bpf.h`.
//!
//! So a program reaches the proxy without proxy settings, and no packet filter need be loaded.

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use zerocopy::{Immutable, IntoBytes};

use crate::error::{BootError, Step};
use crate::require_init;

const MAP_CREATE: i32 = 0;
const MAP_UPDATE_ELEM: i32 = 2;
const PROG_LOAD: i32 = 5;
const LINK_CREATE: i32 = 28;
const MAP_TYPE_SOCKMAP: u32 = 15;
const PROG_TYPE_SK_LOOKUP: u32 = 30;
const ATTACH_SK_LOOKUP: u32 = 36;

/// Keeps the BPF program attached. Dropping it ends the redirection.
#[derive(Debug)]
pub struct Steering {
    _link: OwnedFd,
    _sockets: OwnedFd,
}

/// `struct bpf_insn`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    value: i32,
}

/// The addresses whose connections are taken.
#[derive(Debug, Clone, Copy)]
pub enum Steered {
    /// One of the loopback's.
    Only(Ipv4Addr),
    /// All that have a local route and are outside 127.0.0.0/8.
    BeyondLoopback,
}

fn program(steered: Steered, sockets: i32) -> [Instruction; 22] {
    const AND_32: u8 = 0x54;
    const SKIP_IF_32_EQUAL: u8 = 0x16;
    const MOVE: u8 = 0xbf;
    const SET: u8 = 0xb7;
    const ADD: u8 = 0x07;
    const LOAD_32: u8 = 0x61;
    const STORE_32: u8 = 0x62;
    const LOAD_MAP: u8 = 0x18;
    const SKIP_IF_32_DIFFERS: u8 = 0x56;
    const SKIP_IF_EQUAL: u8 = 0x15;
    const CALL: u8 = 0x85;
    const EXIT: u8 = 0x95;
    let (mask, skip, address) = match steered {
        Steered::Only(address) => ([255; 4], SKIP_IF_32_DIFFERS, address.octets()),
        Steered::BeyondLoopback => ([255, 0, 0, 0], SKIP_IF_32_EQUAL, [127, 0, 0, 0]),
    };
    [
        (MOVE, 6, 1, 0, 0),                                // r6 = the lookup
        (LOAD_32, 2, 6, 12, 0),                            // its protocol
        (SKIP_IF_32_DIFFERS, 2, 0, 17, libc::IPPROTO_TCP), // to the end
        (LOAD_32, 2, 6, 40, 0),                            // its local_ip4
        (AND_32, 2, 0, 0, i32::from_ne_bytes(mask)),
        (skip, 2, 0, 14, i32::from_ne_bytes(address)), // to the end
        (STORE_32, 10, 0, -4, 0),                      // the key, 0
        (MOVE, 2, 10, 0, 0),
        (ADD, 2, 0, 0, -4),
        (LOAD_MAP, 1, 1, 0, sockets),
        (0, 0, 0, 0, 0),
        (CALL, 0, 0, 0, 1),          // bpf_map_lookup_elem
        (SKIP_IF_EQUAL, 0, 0, 7, 0), // to the end
        (MOVE, 7, 0, 0, 0),          // r7 = the listener
        (MOVE, 1, 6, 0, 0),
        (MOVE, 2, 7, 0, 0),
        (SET, 3, 0, 0, 0),
        (CALL, 0, 0, 0, 124), // bpf_sk_assign
        (MOVE, 1, 7, 0, 0),
        (CALL, 0, 0, 0, 86), // bpf_sk_release
        (SET, 0, 0, 0, 1),   // SK_PASS
        (EXIT, 0, 0, 0, 0),
    ]
    .map(|(code, to, from, offset, value): (u8, u8, u8, i16, i32)| Instruction {
        code,
        registers: from << 4 | to,
        offset,
        value,
    })
}

/// Listens on every port of those addresses in this thread's network, ahead of any program that listens
/// on all addresses.
pub fn steer_every_port(steered: Steered) -> Result<(TcpListener, Steering), BootError> {
    require_init()?;
    let steer = || -> io::Result<_> {
        let address = match steered {
            Steered::Only(address) => address,
            Steered::BeyondLoopback => Ipv4Addr::new(127, 0, 0, 3),
        };
        // A port that only root may bind is in no workload's way.
        let listener = TcpListener::bind((address, 1))?;
        let sockets = create(MAP_CREATE, &[MAP_TYPE_SOCKMAP, 4, 8, 1])?;
        let key = 0_u32;
        let value = u64::from(number(&listener));
        let [key_low, key_high] = pointer(&key);
        let [value_low, value_high] = pointer(&value);
        bpf(MAP_UPDATE_ELEM, &[number(&sockets), 0, key_low, key_high, value_low, value_high])?;

        let code = program(steered, sockets.as_raw_fd());
        let mut load = [0; 18];
        load[..2].copy_from_slice(&[
            PROG_TYPE_SK_LOOKUP,
            code.len().try_into().map_err(io::Error::other)?,
        ]);
        load[2..6].copy_from_slice(&[pointer(&code), pointer(b"Apache-2.0\0")].concat());
        load[17] = ATTACH_SK_LOOKUP;
        let loaded = create(PROG_LOAD, &load)?;
        let namespace = File::open("/proc/thread-self/ns/net")?;
        let link = create(LINK_CREATE, &[number(&loaded), number(&namespace), ATTACH_SK_LOOKUP])?;
        Ok((listener, Steering { _link: link, _sockets: sockets }))
    };
    steer().step("steer connections to a proxy")
}

fn number(file: &impl AsRawFd) -> u32 {
    file.as_raw_fd().cast_unsigned()
}

fn pointer(target: &(impl IntoBytes + Immutable)) -> [u32; 2] {
    zerocopy::transmute!(target.as_bytes().as_ptr().expose_provenance())
}

/// `attributes` is the start of a `union bpf_attr`, whose rest the kernel takes as zero.
#[expect(unsafe_code, reason = "BPF has no interface but its system call")]
fn bpf(command: i32, attributes: &[u32]) -> io::Result<i32> {
    // SAFETY: the four commands of this module only read: the attributes, and what they point at,
    // which `steer_every_port` keeps alive. None is given a log or another buffer to write to.
    let result = unsafe {
        libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), size_of_val(attributes))
    };
    i32::try_from(result).ok().filter(|result| *result >= 0).ok_or_else(io::Error::last_os_error)
}

#[expect(unsafe_code, reason = "the system call returns a bare descriptor")]
fn create(command: i32, attributes: &[u32]) -> io::Result<OwnedFd> {
    let descriptor = bpf(command, attributes)?;
    // SAFETY: each command that creates returns a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
}
