//! What crosses the virtio-serial ports between a guest and its host.
//!
//! Neither side trusts the other. The channel carries a greeting, then multiplexed streams whose
//! contents are protected end to end.
#![forbid(unsafe_code)]

mod batching;
mod framed;
mod greeting;
mod mux;
pub mod outcome;
pub mod simulator;
pub mod storage;
pub mod text;

use std::io;

pub use framed::Framed;
pub use greeting::{MAX_LAUNCH_DOCUMENT_BYTES, greet_guest, greet_host};
pub use mux::{
    Incoming, MAX_CLIENT_STREAMS, MAX_EGRESS_STREAMS, MAX_PEER_STREAMS, MAX_STORAGE_STREAMS,
    Opener, PEER_FOUND, Purpose, Side, Stream, Unlabelled, multiplex,
};
pub use outcome::HostError;

fn invalid(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}

/// Checks a length before anything is allocated for it or sent under it.
fn bounded(what: &str, length: usize, limit: u16) -> io::Result<u16> {
    u16::try_from(length)
        .ok()
        .filter(|length| *length <= limit)
        .ok_or_else(|| invalid(format!("expected {what} of at most {limit} bytes, found {length}")))
}
