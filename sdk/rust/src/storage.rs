//! Reading and removing the objects that guests have stored on hosts.
//!
//! Each saved workspace or job has its own storage prefix, under which its encrypted objects lie.
//! Writing or removing them needs that prefix's storage token.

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

/// The total time to wait for one object, which has at most 8 MiB.
const OBJECT_TIMEOUT: Duration = Duration::from_secs(300);
const REMOVAL_DEADLINE: Duration = Duration::from_secs(600);

/// One storage prefix on one host. Reading blocks, so use it on a blocking thread.
pub(crate) struct Storage {
    host: HostClient<Transport>,
    prefix: StoragePrefix,
    runtime: Handle,
}

impl Storage {
    async fn read(
        &mut self,
        object: ObjectId,
        offset: u32,
    ) -> Result<BoxStream<'static, io::Result<Bytes>>, Error> {
        let request = ReadObjectRequest {
            storage_prefix: self.prefix.to_string(),
            object: object.to_string(),
            offset,
        };
        let chunks = call(Party::Host, self.host.read_object(request)).await?.map(|chunk| {
            chunk
                .map(|chunk| chunk.data)
                .map_err(|status| io::Error::other(Error::from_status(Party::Host, &status)))
        });
        Ok(with_total_timeout(chunks.boxed()))
    }
}

/// Limits the total wait. A deadline for each chunk would let a host trickle data for ever.
fn with_total_timeout(
    chunks: BoxStream<'static, io::Result<Bytes>>,
) -> BoxStream<'static, io::Result<Bytes>> {
    let next = async |(mut chunks, remaining): (BoxStream<'static, _>, Duration)| {
        let start = Instant::now();
        let chunk = tokio::time::timeout(remaining, chunks.next()).await.unwrap_or_else(|_| {
            let cause = format!("an object took more than {} s", OBJECT_TIMEOUT.as_secs());
            Some(Err(io::Error::other(Error::lost(Party::Host, cause))))
        });
        Some((chunk?, (chunks, remaining.saturating_sub(start.elapsed()))))
    };
    futures_util::stream::unfold((chunks, OBJECT_TIMEOUT), next).boxed()
}

impl Source for Storage {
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
    pub(crate) async fn hosts_with_object(
        &self,
        prefix: StoragePrefix,
        object: ObjectId,
    ) -> Result<Vec<(&Link, Storage)>, Error> {
        let answers = join_all(self.hosts.iter().map(|host| async move {
            let mut storage =
                Storage { host: host.host().await?, prefix, runtime: Handle::current() };
            storage.read(object, 0).await.map(|_| storage)
        }));
        let mut found = Vec::new();
        let mut failures = Failures::default();
        for (host, answer) in self.hosts.iter().zip(answers.await) {
            match answer {
                Ok(storage) => found.push((host, storage)),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => failures.add(&host.address, error),
            }
        }
        if found.is_empty() && !failures.is_empty() {
            Err(failures.into_error())
        } else {
            Ok(found)
        }
    }

    /// Removes a storage prefix from every host. Fails unless each one confirms it.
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
    async fn a_host_cannot_trickle_an_object_for_ever() {
        let trickle = futures_util::stream::repeat(()).then(async |()| {
            tokio::time::sleep(OBJECT_TIMEOUT / 3 + Duration::from_secs(1)).await;
            Ok(Bytes::new())
        });
        let outcomes = with_total_timeout(trickle.boxed()).map(|chunk| chunk.is_ok()).take(3);
        assert_eq!(outcomes.collect::<Vec<_>>().await, [true, true, false]);
    }
}
