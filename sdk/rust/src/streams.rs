//! Helpers for streaming calls to a sandbox.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tonic::{Response, Status, Streaming};

use crate::{Error, ErrorKind, Party};

pub(crate) fn from_sandbox(status: Status) -> Error {
    Error::from_status(Party::Sandbox, &status)
}

/// Awaits a call that may wait for its turn or for an approval, and so has no deadline. Pings still
/// notice a dead connection.
pub(crate) async fn queued<T>(
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, Error> {
    call.await.map(Response::into_inner).map_err(from_sandbox)
}

/// Every stream from a guest has a final message, so an early end means a lost connection.
pub(crate) async fn next<T>(stream: &mut Streaming<T>) -> Result<T, Error> {
    let message = stream.message().await.map_err(from_sandbox)?;
    message.ok_or_else(|| Error::lost(Party::Sandbox, "it ended without warning"))
}

pub(crate) async fn read_chunk(
    input: &mut (impl AsyncRead + Unpin),
    most: usize,
) -> Result<Option<Vec<u8>>, Error> {
    let mut bytes = Vec::with_capacity(most);
    let count = input
        .read_buf(&mut bytes)
        .await
        .map_err(|error| Error::input(format!("cannot read the input: {error}")))?;
    Ok((count > 0).then_some(bytes))
}

pub(crate) async fn write(
    output: &mut (impl AsyncWrite + Unpin),
    bytes: &[u8],
) -> Result<(), Error> {
    let written = async {
        output.write_all(bytes).await?;
        output.flush().await
    };
    written.await.map_err(|error: io::Error| {
        let closed = error.kind() == io::ErrorKind::BrokenPipe;
        Error::new(
            if closed { ErrorKind::OutputClosed } else { ErrorKind::Input },
            format!("cannot write the output: {error}"),
        )
    })
}
