//! Private modules of other crates, compiled again here so that they need not be public.
#![allow(dead_code, unused_imports, reason = "their own crates use the rest")]

#[path = "../../../igvm/ovmf/tests/blueprint/mod.rs"]
pub(crate) mod blueprint;
#[path = "../../../guest-attester/attester/src/workload/code/frames.rs"]
mod code_frames;
#[path = "../../../identity/credentials/tests/credentials/scene.rs"]
pub(crate) mod issuer;
#[path = "../../../identity/peer/src/stream/frames.rs"]
mod peer_frames;
#[path = "../../../hostd/vmm/src/virtio/mod.rs"]
pub(crate) mod virtio;

use std::io;

pub(crate) async fn read_code_frames(mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        code_frames::next(&mut bytes).await?;
    }
    Ok(())
}

/// Feeds the frames to the parser `step` bytes at a time, and returns their payload.
pub(crate) fn read_peer_frames(bytes: &[u8], step: usize) -> io::Result<Vec<u8>> {
    let mut parser = peer_frames::Parser::default();
    let mut data = Vec::new();
    for mut piece in bytes.chunks(step) {
        while !piece.is_empty() {
            let mut taken = parser.data_ahead.min(piece.len());
            data.extend(&piece[..taken]);
            parser.data_ahead -= taken;
            if taken == 0 {
                taken = parser.feed(piece)?;
            }
            assert!(taken > 0 && parser.data_ahead <= peer_frames::MAX_LENGTH);
            piece = &piece[taken..];
        }
    }
    Ok(data)
}
