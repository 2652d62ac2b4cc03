//! gRPC over a connection that is already authenticated, with the limits that all services share.
#![forbid(unsafe_code)]

mod client;
mod listen;
#[cfg(feature = "http1")]
pub mod plain;
mod pump;
mod resetting;
mod server;
mod shutdown;
mod unauthenticated;

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

pub use client::Transport;
pub use listen::{bind, listen, listen_up_to};
pub use pump::{pump, splice};
pub use resetting::ResetOnDrop;
pub use server::{GRACE, Grpc, Router, peer, serve, serve_until};
pub use shutdown::shutdown_signal;
use tonic::Status;

/// A silent peer is pinged after this long, and disconnected [`PING_DEADLINE`] later.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_DEADLINE: Duration = Duration::from_secs(15);
const STREAM_WINDOW_BYTES: u32 = 1 << 20;
const MAX_CONCURRENT_CALLS: u32 = 256;
/// Streams whose readers have paused must not starve the rest.
const CONNECTION_WINDOW_BYTES: u32 = MAX_CONCURRENT_CALLS * STREAM_WINDOW_BYTES;
/// The default of 16 KiB would cost an emulated guest four times the frames.
const MAX_FRAME_BYTES: u32 = 128 << 10;
const MAX_HEADER_BYTES: u32 = 16 << 10;

/// Parses a repeated field.
pub fn fields<T: FromStr<Err: Display>>(name: &str, texts: &[String]) -> Result<Vec<T>, Status> {
    texts.iter().map(|text| field(name, text)).collect()
}

/// Parses a field that may be empty.
pub fn optional_field<T: FromStr<Err: Display>>(
    name: &str,
    text: &str,
) -> Result<Option<T>, Status> {
    (!text.is_empty()).then(|| field(name, text)).transpose()
}

/// Parses a field of a request, and names the field if that fails.
pub fn field<T: FromStr<Err: Display>>(name: &str, text: &str) -> Result<T, Status> {
    text.parse().map_err(|error| Status::invalid_argument(format!("{name}: {error}")))
}
