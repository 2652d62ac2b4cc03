//! As much of an output as a language model should be shown.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::AsyncWrite;

/// How much is kept of the start, and again of the end.
const KEPT_BYTES: usize = 16 << 10;

/// Collects output of any length in constant memory.
#[derive(Default)]
pub(super) struct Excerpt {
    kept: Vec<u8>,
    left_out: u64,
}

pub(super) fn of(bytes: &[u8]) -> String {
    let mut excerpt = Excerpt::default();
    excerpt.push(bytes);
    excerpt.into_text()
}

impl Excerpt {
    pub(super) fn push(&mut self, bytes: &[u8]) {
        for piece in bytes.chunks(KEPT_BYTES) {
            self.kept.extend_from_slice(piece);
            if self.kept.len() > 4 * KEPT_BYTES {
                self.trim();
            }
        }
    }

    fn trim(&mut self) {
        if self.kept.len() > 2 * KEPT_BYTES {
            self.left_out += self.kept.drain(KEPT_BYTES..self.kept.len() - KEPT_BYTES).len() as u64;
        }
    }

    pub(super) fn into_text(mut self) -> String {
        self.trim();
        if self.left_out > 0 {
            let gap = format!(
                "\n[{} bytes left out; write long output to a file, and read it in parts]\n",
                self.left_out
            );
            self.kept.splice(KEPT_BYTES..KEPT_BYTES, gap.bytes());
        }
        String::from_utf8_lossy(&self.kept).into_owned()
    }
}

impl AsyncWrite for Excerpt {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.push(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ends_are_kept_and_the_middle_is_counted() {
        let [start, end] = ["a", "z"].map(|letter| letter.repeat(KEPT_BYTES));
        assert_eq!(of(format!("{start}{end}").as_bytes()), format!("{start}{end}"));
        for middle in [1, 1_000_000] {
            let text = of(format!("{start}{}{end}", "#".repeat(middle)).as_bytes());
            assert!(text.starts_with(&format!("{start}\n[{middle} bytes left out")));
            assert!(text.ends_with(&format!("]\n{end}")) && !text.contains('#'));
        }
    }
}
