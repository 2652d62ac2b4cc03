//! The host's answer to an egress or a storage request: one byte, which is 0 for success. No text of
//! the host's reaches a guest, where an agent might obey it.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::invalid;

/// Why the host did not do what a guest asked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HostError {
    /// The destination's name has no address.
    #[error("the host cannot resolve its name")]
    Unresolved = 1,
    /// The host's operator does not allow the destination's address.
    #[error(
        "its address is private or reserved; the host's operator can list it in allow_networks"
    )]
    PrivateAddress = 2,
    /// The destination refused the connection.
    #[error("it refused the host's connection")]
    Refused = 3,
    /// The destination did not answer in time.
    #[error("it did not answer the host")]
    TimedOut = 4,
    /// The connection failed in another way.
    #[error("the host could not connect")]
    Unreachable = 5,
    /// The object is not stored.
    #[error("it has no such object")]
    NoSuchObject = 6,
    /// The sandbox's owner, a tenant of the host, has used up its quota.
    #[error("this tenant's storage is full; the host's operator can raise max_stored_mib")]
    StorageFull = 7,
    /// The storage failed in another way.
    #[error("its storage failed; its log has the cause")]
    StorageFailed = 8,
}

impl HostError {
    const ALL: [Self; 8] = [
        Self::Unresolved,
        Self::PrivateAddress,
        Self::Refused,
        Self::TimedOut,
        Self::Unreachable,
        Self::NoSuchObject,
        Self::StorageFull,
        Self::StorageFailed,
    ];
}

impl From<HostError> for io::Error {
    fn from(error: HostError) -> Self {
        match error {
            HostError::NoSuchObject => Self::new(io::ErrorKind::NotFound, error),
            _ => Self::other(error),
        }
    }
}

/// Sends the answer.
pub async fn write(
    stream: &mut (impl AsyncWrite + Unpin),
    outcome: Result<(), HostError>,
) -> io::Result<()> {
    stream.write_u8(outcome.err().map_or(0, |error| error as u8)).await?;
    stream.flush().await
}

/// Reads the answer.
pub async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Result<(), HostError>> {
    match stream.read_u8().await? {
        0 => Ok(Ok(())),
        code => (HostError::ALL.into_iter())
            .find(|error| *error as u8 == code)
            .map(Err)
            .ok_or_else(|| invalid(format!("unknown answer {code}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn each_answer_reads_back_and_an_unknown_one_is_no_success() {
        for outcome in HostError::ALL.map(Err).into_iter().chain([Ok(())]) {
            let mut sent = Vec::new();
            write(&mut sent, outcome).await.unwrap();
            assert_eq!(read(&mut &sent[..]).await.unwrap(), outcome);
        }
        assert!(read(&mut &[9][..]).await.is_err());
    }
}
