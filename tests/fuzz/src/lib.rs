//! Each parser, fed with a fuzzer's bytes. A target panics if the parser does, or accepts a forgery.
#![forbid(unsafe_code)]
#![allow(clippy::unwrap_used, reason = "a panic here is a finding")]

mod audit;
mod borrowed;
mod credentials;
mod documents;
mod evidence;
mod frames;
mod handshake;
mod images;
mod layers;
mod signatures;
mod virtio;

use std::path::{Path, PathBuf};

use sealroom_identity::TrustBundle;

/// One parser, or a few that share an input format.
pub struct Target {
    /// For `make fuzz TARGETS=…`.
    pub name: &'static str,
    /// Returns whether the input was accepted, as each seed must be.
    pub run: fn(&[u8]) -> bool,
    /// Valid inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// Every target.
pub const TARGETS: [Target; 13] = [
    evidence::REPORTS,
    evidence::TABLES,
    images::FIRMWARE,
    images::IGVM,
    images::LZ4,
    frames::FRAMES,
    handshake::HANDSHAKE,
    credentials::CREDENTIALS,
    signatures::SIGNATURES,
    audit::EXPORTS,
    layers::LAYERS,
    virtio::QUEUES,
    documents::DOCUMENTS,
];

/// A first byte chooses among a target's parsers. Modes past the last wrap around.
fn split_selector(input: &[u8], modes: u8) -> (u8, &[u8]) {
    input.split_first().map_or((0, input), |(first, rest)| (first % modes, rest))
}

/// Builds a seed that [`split_selector`] splits into `mode` and `bytes`.
fn with_selector(mode: u8, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&[mode], bytes.as_ref()].concat()
}

fn fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/v1").join(name)
}

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(fixture_path(name)).unwrap()
}

fn fixtures_trust() -> TrustBundle {
    TrustBundle::load(&fixture_path("state/verifier/trust.pem")).unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, bytes).and_then(|()| encoder.finish()).unwrap()
}
