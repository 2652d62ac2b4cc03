//! What guests have stored on hosts.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::stream::{BoxStream, StreamExt};
use sealroom_identity::{ObjectId, ShelfId, ShelfToken};
use sealroom_proto::v1::host_client::HostClient;
use sealroom_proto::v1::{ReadObjectRequest, RemoveShelfRequest};
use sealroom_rpc::Transport;
use sealroom_sealed::Source;
use tokio::runtime::Handle;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::hosts::Failures;
use crate::link::{Link, call, call_within};
use crate::{Client, Error, ErrorKind, Party};

const CHUNK_DEADLINE: Duration = Duration::from_secs(120);
const REMOVAL_DEADLINE: Duration = Duration::from_secs(600);

/// One shelf on one host, for a thread that may block.
pub(crate) struct Shelf {
    host: HostClient<Transport>,
    id: ShelfId,
    runtime: Handle,
}

impl Shelf {
    async fn read(
        &mut self,
        object: ObjectId,
        offset: u32,
    ) -> Result<BoxStream<'static, io::Result<Bytes>>, Error> {
        let request =
            ReadObjectRequest { shelf: self.id.to_string(), object: object.to_string(), offset };
        let chunks = tokio_stream::StreamExt::timeout(
            call(Party::Host, self.host.read_object(request)).await?,
            CHUNK_DEADLINE,
        );
        Ok(chunks
            .map(|chunk| {
                chunk?
                    .map(|chunk| chunk.data)
                    .map_err(|status| io::Error::other(Error::from_status(Party::Host, &status)))
            })
            .boxed())
    }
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
        id: ShelfId,
        object: ObjectId,
    ) -> Result<Vec<(&Link, Shelf)>, Error> {
        let answers = join_all(self.hosts.iter().map(|host| async move {
            let mut shelf = Shelf { host: host.host().await?, id, runtime: Handle::current() };
            shelf.read(object, 0).await.map(|_| shelf)
        }));
        let (mut found, mut failures) = (Vec::new(), Failures::default());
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
    pub(crate) async fn remove_shelf(&self, token: ShelfToken) -> Result<(), Error> {
        let answers = join_all(self.hosts.iter().map(|host| async move {
            let request = RemoveShelfRequest { shelf_token: token.to_string() };
            call_within(REMOVAL_DEADLINE, Party::Host, host.host().await?.remove_shelf(request))
                .await
        }));
        answers.await.into_iter().try_for_each(|answer| answer.map(drop))
    }
}
