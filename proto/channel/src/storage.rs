//! A guest's request to its host's store of ciphertext. Numbers are big-endian.
//!
//! The host answers with an [`crate::outcome`].

use std::collections::BTreeSet;
use std::io;

use sealroom_identity::{ObjectId, StorageToken};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::invalid;

/// The largest object.
pub const MAX_OBJECT_BYTES: u64 = 8 << 20;
const MAX_KEPT: u32 = 1 << 17;

/// A request. On the channel it follows one byte for its kind and the storage token, which selects the objects
/// of one workspace or job.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Request {
    /// Stores an object. Its bytes follow in frames, each after a 32-bit length, and an empty frame
    /// ends them. The answer comes once the object is durable.
    Put(ObjectId),
    /// Reads an object. Its bytes from this offset follow the answer.
    Get(ObjectId, u32),
    /// Deletes the objects of this version and of earlier ones, except for these.
    Prune(u64, BTreeSet<ObjectId>),
}

impl Request {
    /// Encodes the request for the channel.
    pub fn to_bytes(&self, token: StorageToken) -> Vec<u8> {
        let (kind, rest) = match self {
            Self::Put(object) => (1, object.as_bytes().to_vec()),
            Self::Get(object, offset) => {
                (2, [&object.as_bytes()[..], &offset.to_be_bytes()].concat())
            }
            Self::Prune(version, kept) => {
                let count = u32::try_from(kept.len()).unwrap_or(u32::MAX).to_be_bytes();
                let kept = kept.iter().flat_map(|object| *object.as_bytes());
                (3, version.to_be_bytes().into_iter().chain(count).chain(kept).collect())
            }
        };
        [&[kind], &token.as_bytes()[..], &rest].concat()
    }

    /// Reads what [`Self::to_bytes`] wrote.
    pub async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<(StorageToken, Self)> {
        let kind = stream.read_u8().await?;
        let token = StorageToken::from_bytes(array(stream).await?);
        let request = match kind {
            1 => Self::Put(ObjectId::from_bytes(array(stream).await?)),
            2 => Self::Get(ObjectId::from_bytes(array(stream).await?), stream.read_u32().await?),
            3 => {
                let version = stream.read_u64().await?;
                let count = stream.read_u32().await?;
                let mut kept = BTreeSet::new();
                if count > MAX_KEPT {
                    return Err(invalid(format!(
                        "expected at most {MAX_KEPT} objects, found {count}"
                    )));
                }
                for _ in 0..count {
                    kept.insert(ObjectId::from_bytes(array(stream).await?));
                }
                Self::Prune(version, kept)
            }
            _ => return Err(invalid(format!("unknown storage request {kind}"))),
        };
        Ok((token, request))
    }
}

async fn array<const N: usize>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).await.map(|_| bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_request_reads_back_only_whole_and_within_its_limit() {
        let token = StorageToken::from_bytes([1; 16]);
        let object = ObjectId::from_bytes([2; 24]);
        for request in
            [Request::Put(object), Request::Get(object, 3), Request::Prune(4, [object].into())]
        {
            let bytes = request.to_bytes(token);
            assert_eq!(Request::read(&mut &bytes[..]).await.unwrap(), (token, request));
            for length in 0..bytes.len() {
                Request::read(&mut &bytes[..length]).await.unwrap_err();
            }
        }
        for (kind, cause) in [(3, "at most"), (4, "unknown")] {
            let error =
                Request::read(&mut (&[kind][..]).chain(tokio::io::repeat(1))).await.unwrap_err();
            assert!(error.to_string().contains(cause));
        }
    }
}
