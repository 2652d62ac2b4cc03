//! The image store, keyed by the digest of each image's index.

use std::io;
use std::path::{Path, PathBuf};

use sealroom_formats::Sha256Digest;
use sealroom_image::{INDEX_FILE, Image, ImageId, Index};
use sealroom_proto::v1::Chunk;
use sha2::{Digest, Sha256};
use tokio::fs::File;
use tokio::io::AsyncWriteExt;
use tokio_stream::{Stream, StreamExt};
use tonic::Status;

const MAX_IMAGE_BYTES: u64 = 32 << 30;

pub(crate) struct Images {
    stored: PathBuf,
    uploads: PathBuf,
}

impl Images {
    pub(crate) fn new(stored: PathBuf, uploads: PathBuf) -> io::Result<Self> {
        std::fs::create_dir_all(&stored)?;
        Ok(Self { stored, uploads })
    }

    pub(crate) fn contains(&self, id: ImageId) -> io::Result<bool> {
        self.folder(id).try_exists()
    }

    pub(crate) fn open(&self, id: ImageId) -> Result<Image, Status> {
        if !self.contains(id)? {
            return Err(Status::not_found(format!(
                "this host does not have image {id}"
            )));
        }
        Image::open(&self.folder(id)).map_err(|error| Status::internal(error.to_string()))
    }

    /// Stores an upload, whole or not at all. Checking it keeps one tenant from spoiling an ID that
    /// another will use.
    pub(crate) async fn put(
        &self,
        mut chunks: impl Stream<Item = Result<Chunk, Status>> + Unpin,
    ) -> Result<ImageId, Status> {
        let index_bytes = chunks.next().await.transpose()?.unwrap_or_default().data;
        let index = Index::parse(&index_bytes)
            .map_err(|error| Status::invalid_argument(error.to_string()))?;
        let total = index
            .files()
            .fold(0, |total: u64, (_, size, _)| total.saturating_add(size));
        if total > MAX_IMAGE_BYTES {
            return Err(Status::invalid_argument(format!(
                "expected an image of at most {MAX_IMAGE_BYTES} bytes, found {total}"
            )));
        }

        let staging = tempfile::tempdir_in(&self.uploads)?;
        for (name, size, expected) in index.files() {
            let actual = receive(&mut chunks, size, &staging.path().join(name)).await?;
            if actual != expected {
                return Err(Status::invalid_argument(format!(
                    "{name}: expected SHA-256 {expected}, found {actual}"
                )));
            }
        }
        let mut index_chunk = tokio_stream::once(Ok(Chunk {
            data: index_bytes.clone(),
        }));
        let id = receive(
            &mut index_chunk,
            index_bytes.len() as u64,
            &staging.path().join(INDEX_FILE),
        )
        .await?;
        match tokio::fs::rename(staging.path(), self.folder(id)).await {
            // Another upload of the same image came first.
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(id),
            renamed => Ok(renamed.map(|()| id)?),
        }
    }

    fn folder(&self, id: ImageId) -> PathBuf {
        self.stored.join(id.to_string())
    }
}

async fn receive(
    chunks: &mut (impl Stream<Item = Result<Chunk, Status>> + Unpin),
    size: u64,
    path: &Path,
) -> Result<Sha256Digest, Status> {
    let (mut file, mut hasher, mut missing) = (File::create_new(path).await?, Sha256::new(), size);
    while missing > 0 {
        let Chunk { data } = chunks
            .next()
            .await
            .ok_or_else(|| Status::invalid_argument("the upload ended early"))??;
        missing = missing
            .checked_sub(data.len() as u64)
            .ok_or_else(|| Status::invalid_argument("a file is larger than the index says"))?;
        hasher.update(&data);
        file.write_all(&data).await?;
    }
    file.flush().await?;
    file.sync_all().await?;
    Ok(Sha256Digest::from_bytes(hasher.finalize().into()))
}
