//! A byte stream carried in the messages of a two-way call.

use std::io;
use std::pin::pin;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_stream::{Stream, StreamExt};
use tonic::Status;

const READ_BYTES: usize = 64 << 10;

/// Copies `incoming` to `stream`, and `stream` to `outgoing`, until either direction ends.
pub async fn pump<T>(
    stream: impl AsyncRead + AsyncWrite,
    incoming: impl Stream<Item = Result<Bytes, Status>>,
    outgoing: mpsc::Sender<T>,
    wrap: fn(Bytes) -> T,
) -> io::Result<()> {
    let (mut reader, mut writer) = tokio::io::split(stream);
    let inward = async {
        let mut incoming = pin!(incoming);
        while let Some(bytes) = incoming.next().await {
            writer.write_all(&bytes.map_err(io::Error::other)?).await?;
            writer.flush().await?;
        }
        writer.shutdown().await
    };
    let outward = async {
        let mut buffer = BytesMut::new();
        loop {
            buffer.reserve(READ_BYTES);
            if reader.read_buf(&mut buffer).await? == 0
                || outgoing.send(wrap(buffer.split().freeze())).await.is_err()
            {
                return Ok(());
            }
        }
    };
    tokio::select! {
        ended = inward => ended,
        ended = outward => ended,
    }
}

/// Like [`pump`], but each direction ends separately, which `None` signals. A call that stops
/// without it counts as a reset.
pub async fn splice<T>(
    stream: impl AsyncRead + AsyncWrite,
    incoming: impl Stream<Item = Result<Option<Bytes>, Status>>,
    outgoing: mpsc::Sender<T>,
    wrap: fn(Option<Bytes>) -> T,
) -> io::Result<()> {
    let (mut reader, mut writer) = tokio::io::split(stream);
    let cut = || io::Error::from(io::ErrorKind::ConnectionReset);
    let inward = async {
        let mut incoming = pin!(incoming);
        while let Some(bytes) = incoming.next().await.ok_or_else(cut)?.map_err(io::Error::other)? {
            writer.write_all(&bytes).await?;
            writer.flush().await?;
        }
        writer.shutdown().await
    };
    let outward = async {
        let mut buffer = BytesMut::new();
        loop {
            buffer.reserve(READ_BYTES);
            let count = tokio::select! {
                count = reader.read_buf(&mut buffer) => count?,
                () = outgoing.closed() => return Err(cut()),
            };
            outgoing
                .send(wrap((count > 0).then(|| buffer.split().freeze())))
                .await
                .map_err(|_| cut())?;
            if count == 0 {
                return Ok(());
            }
        }
    };
    tokio::try_join!(inward, outward).map(drop)
}
