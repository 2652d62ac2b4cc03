//! Bounded capture of a VM's console and of its VMM's standard error.

use std::collections::VecDeque;
use std::io::Write;

use sealroom_util::Printable;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

const MAX_LOG_BYTES: usize = 1 << 20;
const MAX_MESSAGE_BYTES: u64 = 16 << 10;
/// Enough for a panic and what led to it.
const TAIL_BYTES: usize = 16 << 10;

/// Copies the start of `console` to `log`, and returns its last lines once it closes.
pub(super) async fn capture(mut console: impl AsyncRead + Unpin, mut log: impl Write) -> String {
    let mut buffer = vec![0; 4096];
    let mut tail = VecDeque::new();
    let mut room = MAX_LOG_BYTES;
    while let Ok(count @ 1..) = console.read(&mut buffer).await {
        let logged = count.min(room);
        room -= logged;
        // A full disk must not stall the guest, which waits for its console.
        if log.write_all(&buffer[..logged]).is_err() {
            room = 0;
        }
        tail.extend(&buffer[..count]);
        tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
    }
    String::from_utf8_lossy(tail.make_contiguous()).into_owned()
}

/// Logs the first lines that the VMM or QEMU writes, and returns the last of them once the process
/// exits.
pub(super) async fn log_messages(mut stderr: impl AsyncRead + Unpin) -> Option<String> {
    let mut lines = BufReader::new((&mut stderr).take(MAX_MESSAGE_BYTES)).lines();
    let mut last = None;
    while let Ok(Some(line)) = lines.next_line().await {
        tracing::warn!("{}", Printable(&line));
        last = Some(line);
    }
    drop(tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await);
    last
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_flood_keeps_its_start_and_its_end() {
        let flood = format!("first{}last", "x".repeat(2 * MAX_LOG_BYTES));
        let mut log = Vec::new();
        let tail = capture(flood.as_bytes(), &mut log).await;
        assert!(log.starts_with(b"first") && tail.ends_with("last"));
        assert_eq!((log.len(), tail.len()), (MAX_LOG_BYTES, TAIL_BYTES));
    }
}
