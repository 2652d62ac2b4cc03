//! Where a workload's output goes when it cannot simply be passed on.

use std::io::{self, IsTerminal, Write};
use std::pin::Pin;
use std::task::{Context, Poll};

use sealroom_util::Printable;
use tokio::io::AsyncWrite;

const MAX_KEPT_BYTES: usize = 64 << 20;

/// Collects output for a JSON result.
#[derive(Default)]
pub(crate) struct OutputBuffer(Vec<u8>);

impl OutputBuffer {
    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.0).into_owned()
    }
}

impl Write for OutputBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_KEPT_BYTES {
            return Err(io::Error::other(format!(
                "--json holds at most {} MiB; leave it out",
                MAX_KEPT_BYTES >> 20
            )));
        }
        Write::write(&mut self.0, bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AsyncWrite for OutputBuffer {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Poll::Ready(self.get_mut().write(bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// Standard error, for workload output that must not hide or redraw our own messages.
pub(crate) struct SafeStderr;

impl Write for SafeStderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !io::stderr().is_terminal() {
            return io::stderr().write(bytes);
        }
        io::stderr().write_all(replace_control_characters(bytes).as_bytes()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}

fn replace_control_characters(bytes: &[u8]) -> String {
    let is_obeyed = |c| Printable::escapes(c) && !matches!(c, '\n' | '\t');
    String::from_utf8_lossy(bytes).replace("\r\n", "\n").replace(is_obeyed, "\u{fffd}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_kept_is_bounded_and_what_is_shown_is_inert() {
        let mut kept = OutputBuffer::default();
        kept.write_all(&vec![0; MAX_KEPT_BYTES]).unwrap();
        assert!(kept.write_all(b"x").unwrap_err().to_string().contains("64 MiB"));
        assert_eq!(replace_control_characters(b"a\tb\x1b[8m\r\n\r"), "a\tb\u{fffd}[8m\n\u{fffd}");
    }
}
