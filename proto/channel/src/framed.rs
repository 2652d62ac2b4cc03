//! A TCP connection within a stream. A yamux stream looks the same whether it was closed or
//! aborted, so each piece has a length of 16 bits before it, and a length of 0 is the end of that
//! direction.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, BufReader, ReadBuf};

const LENGTH_BYTES: usize = 2;
/// With its length, a piece fills one frame of the channel.
const MAX_PIECE_BYTES: usize = (64 << 10) - LENGTH_BYTES;

/// Reading fails if the stream ends before the other side has shut this down.
#[derive(Debug)]
pub struct Framed<S> {
    stream: BufReader<S>,
    reading: Reading,
    unsent: Vec<u8>,
    sent: usize,
    is_shut_down: bool,
}

#[derive(Debug, Clone, Copy)]
enum Reading {
    /// Reading a length. Holds its first byte once that has arrived.
    Length(Option<u8>),
    Piece(usize),
    Ended,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Framed<S> {
    /// Both sides must start it at the same byte.
    pub fn new(stream: S) -> Self {
        let stream = BufReader::new(stream);
        let reading = Reading::Length(None);
        Self { stream, reading, unsent: Vec::new(), sent: 0, is_shut_down: false }
    }

    fn queue(&mut self, piece: &[u8]) -> io::Result<()> {
        let length = u16::try_from(piece.len()).map_err(io::Error::other)?;
        self.unsent.extend_from_slice(&length.to_be_bytes());
        self.unsent.extend_from_slice(piece);
        Ok(())
    }

    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.sent < self.unsent.len() {
            match ready!(Pin::new(&mut self.stream).poll_write(context, &self.unsent[self.sent..]))?
            {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.sent += count,
            }
        }
        self.unsent.clear();
        self.sent = 0;
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Framed<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, reading, .. } = &mut *self;
        let mut stream = Pin::new(stream);
        let cut = io::ErrorKind::ConnectionReset;
        while buffer.remaining() > 0 {
            match *reading {
                Reading::Ended => break,
                Reading::Length(high) => {
                    let byte =
                        *ready!(stream.as_mut().poll_fill_buf(context))?.first().ok_or(cut)?;
                    stream.as_mut().consume(1);
                    *reading = match high.map(|high| u16::from_be_bytes([high, byte])) {
                        None => Reading::Length(Some(byte)),
                        Some(0) => Reading::Ended,
                        Some(length) => Reading::Piece(length.into()),
                    };
                }
                Reading::Piece(left) => {
                    let mut part =
                        ReadBuf::new(buffer.initialize_unfilled_to(left.min(buffer.remaining())));
                    ready!(stream.as_mut().poll_read(context, &mut part))?;
                    let count = Some(part.filled().len()).filter(|count| *count > 0).ok_or(cut)?;
                    buffer.advance(count);
                    *reading = if count == left {
                        Reading::Length(None)
                    } else {
                        Reading::Piece(left - count)
                    };
                    break;
                }
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Framed<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_send(context))?;
        let piece = &bytes[..bytes.len().min(MAX_PIECE_BYTES)];
        if !piece.is_empty() {
            self.queue(piece)?;
            // Unsent bytes go out with the next write or flush.
            let _ = self.poll_send(context)?;
        }
        Poll::Ready(Ok(piece.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(context))?;
        Pin::new(&mut self.stream).poll_flush(context)
    }

    /// The stream stays open, so that dropping it still reaches a writer at the other end.
    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !std::mem::replace(&mut self.is_shut_down, true) {
            self.queue(&[])?;
        }
        self.poll_flush(context)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::main(flavor = "current_thread")]
    async fn round_trip(pieces: &[Vec<u8>], room: usize, shuts_down: bool) -> (bool, Vec<u8>) {
        let (near, far) = tokio::io::duplex(room);
        let write = async {
            let mut near = Framed::new(near);
            for piece in pieces {
                near.write_all(piece).await.unwrap();
            }
            if shuts_down { near.shutdown().await } else { near.flush().await }.unwrap();
        };
        let mut far = Framed::new(far);
        let mut bytes = Vec::new();
        (tokio::join!(write, far.read_to_end(&mut bytes)).1.is_ok(), bytes)
    }

    proptest! {
        #[test]
        fn every_byte_arrives_and_only_a_shutdown_is_an_end(
            pieces in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..300), 0..5),
            room in 1..400_usize,
            shuts_down: bool,
        ) {
            prop_assert_eq!(round_trip(&pieces, room, shuts_down), (shuts_down, pieces.concat()));
        }
    }

    #[test]
    fn a_large_write_is_split() {
        let large = [vec![7; 3 * MAX_PIECE_BYTES + 1]];
        assert_eq!(round_trip(&large, 1 << 16, true), (true, large.concat()));
    }
}
