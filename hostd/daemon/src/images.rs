//! The image store, keyed by the digest of each image's index (`image.json`, which lists its files and their hashes).

use std::io;
use std::path::{Path, PathBuf};

use sealroom_image::{INDEX_FILE, Image, ImageId, Index};
use sealroom_proto::v1::Chunk;
use sealroom_util::Sha256Digest;
use sha2::{Digest, Sha256};
use tokio::fs::File;
use tokio::io::AsyncWriteExt;
use tokio_stream::{Stream, StreamExt};
use tonic::Status;

use crate::image_quota::Quota;

const MAX_IMAGE_BYTES: u64 = 32 << 30;

pub(crate) struct Images {
    stored: PathBuf,
    uploads: PathBuf,
    quota: Quota,
}

impl Images {
    pub(crate) fn new(stored: PathBuf, uploads: PathBuf) -> io::Result<Self> {
        std::fs::create_dir_all(&stored)?;
        Ok(Self { quota: Quota::new(stored.with_file_name("image-owners")), stored, uploads })
    }

    pub(crate) fn contains(&self, id: ImageId) -> io::Result<bool> {
        self.folder(id).try_exists()
    }

    pub(crate) fn open(&self, id: ImageId) -> Result<Image, Status> {
        if !self.contains(id)? {
            return Err(Status::not_found(format!("this host does not have image {id}")));
        }
        Image::open(&self.folder(id)).map_err(|error| Status::internal(error.to_string()))
    }

    /// Stores an upload, whole or not at all. Its hashes are checked, so that one tenant cannot
    /// store wrong content under an ID that another will use.
    pub(crate) async fn put(
        &self,
        (tenant, max_mib): (Sha256Digest, u64),
        mut chunks: impl Stream<Item = Result<Chunk, Status>> + Unpin,
    ) -> Result<ImageId, Status> {
        let index_bytes = chunks.next().await.transpose()?.unwrap_or_default().data;
        let index = Index::parse(&index_bytes)
            .map_err(|error| Status::invalid_argument(error.to_string()))?;
        let total = index.files().fold(0, |total: u64, (_, size, _)| total.saturating_add(size));
        if total > MAX_IMAGE_BYTES {
            return Err(Status::invalid_argument(format!(
                "expected an image of at most {MAX_IMAGE_BYTES} bytes, found {total}"
            )));
        }

        let reservation = self.quota.reserve(tenant, max_mib, total, &self.stored)?;
        let staging = tempfile::tempdir_in(&self.uploads)?;
        for (name, size, expected) in index.files() {
            let actual = receive(&mut chunks, size, &staging.path().join(name)).await?;
            if actual != expected {
                return Err(Status::invalid_argument(format!(
                    "{name}: expected SHA-256 {expected}, found {actual}"
                )));
            }
        }
        if chunks.next().await.transpose()?.is_some() {
            return Err(Status::invalid_argument("the upload goes on after its last file"));
        }
        let mut index_chunk = tokio_stream::once(Ok(Chunk { data: index_bytes.clone() }));
        let id =
            receive(&mut index_chunk, index_bytes.len() as u64, &staging.path().join(INDEX_FILE))
                .await?;
        reservation.commit(id)?;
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
    let mut file = File::create_new(path).await?;
    let mut hasher = Sha256::new();
    let mut missing = size;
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

#[cfg(test)]
mod tests {
    use sealroom_image::Platform;
    use serde_json::json;
    use tonic::Code;

    use super::*;

    const FILES: usize = 7;

    /// The chunks of an image whose files each hold `data`, though its index says `size` bytes.
    fn upload(size: u64) -> Vec<Vec<u8>> {
        let igvm = Platform::ALL.map(|platform| platform.igvm_file(1));
        let files: [_; FILES] =
            ["kernel", "initrd", "root.img", "inputs.json", "sbom.json", &igvm[0], &igvm[1]].map(
                |name| json!({ "name": name, "size": size, "sha256": Sha256Digest::of(b"data") }),
            );
        let variants = Platform::ALL.map(
            |platform| json!({ "platform": platform, "vcpus": 1, "measurement": "00".repeat(48) }),
        );
        let index = json!({ "version": 1, "files": files, "variants": variants });
        let mut chunks = vec![index.to_string().into_bytes()];
        chunks.extend([b"da", b"ta"].repeat(files.len()).iter().map(|part| part.to_vec()));
        chunks
    }

    fn stream(chunks: Vec<Vec<u8>>) -> impl Stream<Item = Result<Chunk, Status>> + Unpin {
        tokio_stream::iter(chunks).map(|data| Ok(Chunk { data: data.into() }))
    }

    fn tenant(max_mib: u64) -> (Sha256Digest, u64) {
        (Sha256Digest::of(b"tenant"), max_mib)
    }

    #[tokio::test]
    async fn an_image_counts_against_its_tenant_until_it_is_removed() {
        let (images, _folder) = store();
        let id = images.put(tenant(1), stream(upload(4))).await.unwrap();
        let nearly_all = upload(((1 << 20) - 1) / FILES as u64);
        let code =
            async |tenant| images.put(tenant, stream(nearly_all.clone())).await.unwrap_err().code();
        assert_eq!(code(tenant(1)).await, Code::ResourceExhausted);
        // These fit, and then turn out to be cut short.
        assert_eq!(code((Sha256Digest::of(b"other"), 1)).await, Code::InvalidArgument);
        std::fs::remove_dir_all(images.folder(id)).unwrap();
        assert_eq!(code(tenant(1)).await, Code::InvalidArgument);
    }

    fn store() -> (Images, tempfile::TempDir) {
        let folder = tempfile::tempdir().unwrap();
        let uploads = folder.path().join("uploads");
        std::fs::create_dir(&uploads).unwrap();
        (Images::new(folder.path().join("images"), uploads).unwrap(), folder)
    }

    /// How many images are stored, and how many uploads are left over.
    fn entries(images: &Images) -> [usize; 2] {
        [&images.stored, &images.uploads].map(|folder| folder.read_dir().unwrap().count())
    }

    #[tokio::test]
    async fn an_image_is_stored_once_under_the_digest_of_its_index() {
        let (images, _folder) = store();
        let id = Sha256Digest::of(&upload(4)[0]);
        assert_eq!(images.open(id).map(drop).unwrap_err().code(), Code::NotFound);
        for _ in 0..2 {
            assert_eq!(images.put(tenant(1), stream(upload(4))).await.unwrap(), id);
            assert_eq!(entries(&images), [1, 0]);
        }
        assert!(images.contains(id).unwrap());
        assert_eq!(std::fs::read(images.folder(id).join("root.img")).unwrap(), b"data");
    }

    #[tokio::test]
    async fn a_faulty_upload_is_refused_and_leaves_nothing() {
        let (images, _folder) = store();
        let ending = |last: &[&[u8]]| {
            let mut chunks = upload(4);
            chunks.pop();
            chunks.extend(last.iter().map(|part| part.to_vec()));
            chunks
        };
        for (chunks, cause) in [
            (vec![], "EOF"),
            (vec![b"{\"version\": 2}".to_vec()], "version"),
            (ending(&[b"TA"]), "expected SHA-256"),
            (ending(&[b"t"]), "ended early"),
            (ending(&[b"ta!"]), "larger than the index says"),
            (ending(&[b"ta", b"!"]), "goes on after its last file"),
            (upload(MAX_IMAGE_BYTES / FILES as u64), "ended early"),
            (upload(MAX_IMAGE_BYTES / FILES as u64 + 1), "an image of at most"),
        ] {
            let status = images.put(tenant(u64::MAX), stream(chunks)).await.unwrap_err();
            assert_eq!(status.code(), Code::InvalidArgument);
            assert!(status.message().contains(cause), "{cause}: {status}");
            assert_eq!(entries(&images), [0, 0], "{cause}");
        }
        let broken = stream(ending(&[])).chain(tokio_stream::once(Err(Status::cancelled(""))));
        assert_eq!(images.put(tenant(1), broken).await.unwrap_err().code(), Code::Cancelled);
        assert_eq!(entries(&images), [0, 0]);
    }
}
