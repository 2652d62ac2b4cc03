//! Guests' requests to store, read and delete encrypted objects: saved workspaces and jobs' results.

use std::io;
use std::time::Duration;

use futures_util::StreamExt;
use sealroom_channel::storage::{MAX_OBJECT_BYTES, Request};
use sealroom_channel::{HostError, outcome, text};
use sealroom_proto::FILE_CHUNK_BYTES;
use tokio::fs::File;
use tokio::io::{AsyncBufRead, AsyncReadExt, AsyncSeekExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tonic::{Code, Status};

use super::objects::Storage;
use crate::vms::Vms;

/// One upload can stay open for a long time if little of a large workspace has changed.
const DEADLINE: Duration = Duration::from_secs(3600);

impl Storage {
    pub(crate) async fn serve_guest(&self, vms: &Vms, guest: UnixStream) -> io::Result<()> {
        let mut guest = BufReader::with_capacity(FILE_CHUNK_BYTES, guest);
        let serve = async {
            let tenant = vms
                .tenant_of(&text::read(&mut guest).await?)
                .ok_or(io::ErrorKind::PermissionDenied)?;
            let _permit = self.request_permit(&tenant).map_err(io::Error::other)?;
            let served = match Request::read(&mut guest).await? {
                (token, Request::Put(object)) => {
                    async { self.put(&tenant, token, object, self.spool(&mut guest).await?).await }
                        .await
                }
                (token, Request::Prune(version, kept)) => {
                    self.prune(&tenant, token, version, &kept).await
                }
                (token, Request::Get(object, offset)) => {
                    match self.get(&tenant, token.prefix(), object, offset).await {
                        Ok(mut chunks) => {
                            outcome::write(&mut guest, Ok(())).await?;
                            while let Some(bytes) = chunks.next().await {
                                // The guest sees only that the object is cut short.
                                let bytes = bytes
                                    .inspect_err(
                                        |status| tracing::warn!(%status, "cannot read an object"),
                                    )
                                    .map_err(io::Error::other)?;
                                guest.write_all(&bytes).await?;
                            }
                            return Ok(());
                        }
                        Err(status) => Err(status),
                    }
                }
            };
            outcome::write(&mut guest, served.map_err(for_guest)).await
        };
        tokio::time::timeout(DEADLINE, serve).await?
    }

    /// Buffers an upload in a file, so that a slow guest holds neither memory nor a lock.
    async fn spool(&self, guest: &mut (impl AsyncBufRead + Unpin)) -> io::Result<File> {
        let mut file = File::from_std(tempfile::tempfile_in(&self.uploads)?);
        let mut size = 0;
        loop {
            let length = u64::from(guest.read_u32().await?);
            size += length;
            if size > MAX_OBJECT_BYTES {
                return Err(io::Error::other(format!(
                    "an object has at most {MAX_OBJECT_BYTES} bytes"
                )));
            }
            if length == 0 {
                file.flush().await?;
                return file.rewind().await.map(|_| file);
            }
            tokio::io::copy_buf(&mut (&mut *guest).take(length), &mut file).await?;
        }
    }
}

fn for_guest(status: Status) -> HostError {
    match status.code() {
        Code::NotFound => HostError::NoSuchObject,
        Code::ResourceExhausted => HostError::StorageFull,
        _ => {
            tracing::warn!(%status, "a guest's storage request failed");
            HostError::StorageFailed
        }
    }
}
