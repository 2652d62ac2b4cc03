//! Fuzzes the framing on the host-to-guest serial channel, on a connection between sandboxes, and
//! on the pipe from a sandbox's Python interpreter.

use futures_executor::block_on;
use sealroom_channel::storage::Request;
use sealroom_channel::{greet_guest, greet_host, simulator, text};
use sealroom_identity::{ObjectId, StorageToken};
use tokio::io::{join, sink};

use crate::borrowed::{read_code_frames, read_peer_frames};
use crate::{Target, split_selector, with_selector};

async fn read(kind: u8, mut bytes: &[u8]) -> bool {
    match kind {
        0 => {
            let whole = read_peer_frames(bytes, usize::MAX).ok();
            assert_eq!(read_peer_frames(bytes, 3).ok(), whole);
            whole.is_some()
        }
        1 => read_code_frames(bytes).await.is_ok(),
        2 => greet_host(&mut join(bytes, sink()), &[0; 16]).await.is_ok(),
        3 => greet_guest(&mut join(bytes, sink()), b"").await.is_ok(),
        4 => text::read(&mut bytes)
            .await
            .inspect(|text| assert!(!text.contains(char::is_control)))
            .is_ok(),
        5 => {
            let Ok((token, request)) = Request::read(&mut bytes).await else { return false };
            let again = Request::read(&mut &request.to_bytes(token)[..]).await.unwrap();
            assert_eq!(again, (token, request));
            true
        }
        // The request overwrites the first bytes.
        _ => {
            simulator::ask(&mut std::io::Cursor::new([&[0; 65], bytes].concat()), &[0; 64]).is_ok()
        }
    }
}

pub(crate) const FRAMES: Target = Target {
    name: "frames",
    run: |input| {
        let (kind, bytes) = split_selector(input, 7);
        block_on(read(kind, bytes))
    },
    seeds: || {
        let prune = Request::Prune(4, [ObjectId::from_bytes([2; 24])].into());
        vec![
            with_selector(0, b"\0\0\0\x02hi\x03\0\0\x01p\x01\0\0\0"),
            with_selector(1, b"b\0\0\0\0f\0\0\0\x03t\nxv\0\0\0\0.\0\0\0\x0a[\"\",\"\",\"\"]"),
            with_selector(2, b"\0\x02{}"),
            with_selector(3, b"sealroom-chan/1\n0123456789abcdef"),
            with_selector(4, b"\0\x03a:1"),
            with_selector(5, prune.to_bytes(StorageToken::from_bytes([1; 16]))),
            with_selector(6, b"\0\x01r\0\x01t"),
        ]
    },
};
