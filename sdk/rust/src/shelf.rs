//! What guests have stored on hosts.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::stream::{BoxStream, StreamExt};
use sealroom_identity::{ObjectId, StoragePrefix, StorageToken};
use sealroom_proto::v1::host_client::HostClient;
use sealroom_proto::v1::{ReadObjectRequest, RemovePrefixRequest};
use sealroom_rpc::Transport;
use sealroom_sealed::Source;
use tokio::runtime::Handle;
use tokio::time::Instant;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::hosts::Failures;
use crate::link::{Link, call, call_within};
use crate::{Client, Error, ErrorKind, Party};

/// For all the waits on one object, which has at most 8 MiB.
const OBJECT_PATIENCE: Duration = Duration::from_secs(300);
const REMOVAL_DEADLINE: Duration = Duration::from_secs(600);

/// One shelf on one host, for a thread that may block.
pub(crate) struct Shelf {
    host: HostClient<Transport>,
    id: StoragePrefix,
    runtime: Handle,
}

impl Shelf {
    async fn read(
        &mut self,
        object: ObjectId,
        offset: u32,
    ) -> Result<BoxStream<'static, io::Result<Bytes>>, Error> {
        let request = ReadObjectRequest {
            storage_prefix: self.id.to_string(),
            object: object.to_string(),
            offset,
        };
        let chunks = call(Party::Host, self.host.read_object(request)).await?.map(|chunk| {
            chunk
                .map(|chunk| chunk.data)
                .map_err(|status| io::Error::other(Error::from_status(Party::Host, &status)))
        });
        Ok(impatient(chunks.boxed()))
    }
}

/// A deadline for each chunk would let a host dribble for ever.
fn impatient(
    chunks: BoxStream<'static, io::Result<Bytes>>,
) -> BoxStream<'static, io::Result<Bytes>> {
    let next = async |(mut chunks, patience): (BoxStream<'static, _>, Duration)| {
        let start = Instant::now();
        let chunk = tokio::time::timeout(patience, chunks.next()).await.unwrap_or_else(|_| {
            let cause = format!("an object took more than {} s", OBJECT_PATIENCE.as_secs());
            Some(Err(io::Error::other(Error::lost(Party::Host, cause))))
        });
        Some((chunk?, (chunks, patience.saturating_sub(start.elapsed()))))
    };
    futures_util::stream::unfold((chunks, OBJECT_PATIENCE), next).boxed()
}

impl Source for Shelf {
    type Object = SyncIoBridge<StreamReader<BoxStream<'static, io::Result<Bytes>>, Bytes>>;

    fn open(&mut self, object: ObjectId, offset: u32) -> io::Result<Self::Object> {
        match self.runtime.clone().block_on(self.read(object, offset)) {
            Ok(chunks) => {
                Ok(SyncIoBridge::new_with_handle(StreamReader::new(chunks), self.runtime.clone()))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Err(io::ErrorKind::NotFound.into())
            }
            Err(error) => Err(io::Error::other(error)),
        }
    }
}

impl Client {
    /// The hosts that say they have `object`. Fails if none does, and one did not answer.
    pub(crate) async fn shelves_with(
        &self,
        id: StoragePrefix,
        object: ObjectId,
    ) -> Result<Vec<(&Link, Shelf)>, Error> {
        let answers = join_all(self.hosts.iter().map(|host| async move {
            let mut shelf = Shelf { host: host.host().await?, id, runtime: Handle::current() };
            shelf.read(object, 0).await.map(|_| shelf)
        }));
        let mut found = Vec::new();
        let mut failures = Failures::default();
        for (host, answer) in self.hosts.iter().zip(answers.await) {
            match answer {
                Ok(shelf) => found.push((host, shelf)),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => failures.0.push((host, error)),
            }
        }
        if found.is_empty() && !failures.0.is_empty() {
            Err(failures.into_error())
        } else {
            Ok(found)
        }
    }

    /// Fails unless every host says that it has done so.
    pub(crate) async fn remove_prefix(&self, token: StorageToken) -> Result<(), Error> {
        let answers = join_all(self.hosts.iter().map(|host| async move {
            let request = RemovePrefixRequest { storage_token: token.to_string() };
            call_within(REMOVAL_DEADLINE, Party::Host, host.host().await?.remove_prefix(request))
                .await
        }));
        answers.await.into_iter().try_for_each(|answer| answer.map(drop))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_host_cannot_dribble_for_ever() {
        let dribble = futures_util::stream::repeat(()).then(async |()| {
            tokio::time::sleep(OBJECT_PATIENCE / 3 + Duration::from_secs(1)).await;
            Ok(Bytes::new())
        });
        let outcomes = impatient(dribble.boxed()).map(|chunk| chunk.is_ok()).take(3);
        assert_eq!(outcomes.collect::<Vec<_>>().await, [true, true, false]);
    }
}
