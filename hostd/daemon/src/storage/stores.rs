//! Where objects are stored: a folder, or an S3-compatible bucket.

use std::fs;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{GetResult, GetResultPayload, ObjectStore, RetryConfig};
use sealroom_proto::FILE_CHUNK_BYTES;
use sealroom_util::file;
use serde::Deserialize;
use tokio::io::AsyncSeekExt;
use tokio_util::io::ReaderStream;

use crate::config::Bucket;

/// Shorter than the guest's own timeout.
const RETRY_DEADLINE: Duration = Duration::from_secs(20);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Credentials {
    access_key_id: String,
    secret_access_key: String,
}

pub(super) fn open_bucket(bucket: &Bucket, state: &Path) -> anyhow::Result<Arc<dyn ObjectStore>> {
    let path = state.join(&bucket.credentials);
    // A parser's message could quote the key.
    let credentials: Option<Credentials> =
        sealroom_util::text::parse_toml(&file::read(&path, file::MAX_TOML_BYTES)?).ok();
    let credentials = credentials.with_context(|| {
        format!("{}: expected access_key_id and secret_access_key, in TOML", path.display())
    })?;
    let builder = AmazonS3Builder::new()
        .with_bucket_name(&bucket.bucket)
        .with_region(&bucket.region)
        .with_access_key_id(credentials.access_key_id)
        .with_secret_access_key(credentials.secret_access_key)
        // Google's and Alibaba's stores lack DeleteObjects.
        .with_disable_bulk_delete(true)
        .with_retry(RetryConfig { retry_timeout: RETRY_DEADLINE, ..RetryConfig::default() });
    let builder = match &bucket.endpoint {
        Some(endpoint) => {
            builder.with_endpoint(endpoint).with_allow_http(endpoint.starts_with("http://"))
        }
        None => builder,
    };
    Ok(Arc::new(PrefixStore::new(builder.build().context("[s3]")?, bucket.prefix.as_str())))
}

pub(super) fn open_folder(folder: &Path) -> anyhow::Result<Arc<dyn ObjectStore>> {
    fs::create_dir_all(folder)
        .and_then(|()| remove_unfinished(folder))
        .with_context(|| folder.display().to_string())?;
    Ok(Arc::new(LocalFileSystem::new_with_prefix(folder)?.with_fsync(true)))
}

/// The store writes an object as `NAME#1` first, and never lists such a file that a crash left
/// behind.
fn remove_unfinished(folder: &Path) -> io::Result<()> {
    fs::read_dir(folder)?.try_for_each(|entry| {
        let entry = entry?;
        match entry.file_type()?.is_dir() {
            true => remove_unfinished(&entry.path()),
            false if entry.file_name().as_encoded_bytes().contains(&b'#') => {
                fs::remove_file(entry.path())
            }
            false => Ok(()),
        }
    })
}

/// The store's own stream would read a file 8 KiB at a time.
pub(super) fn chunks(found: GetResult) -> BoxStream<'static, object_store::Result<Bytes>> {
    let (file, start) = match found.payload {
        GetResultPayload::File(file, _) => (file, found.range.start),
        GetResultPayload::Stream(stream) => return stream,
    };
    let opened = stream::once(async move {
        let mut file = tokio::fs::File::from_std(file);
        file.seek(io::SeekFrom::Start(start))
            .await
            .map(|_| ReaderStream::with_capacity(file, FILE_CHUNK_BYTES))
    });
    opened
        .try_flatten()
        .map_err(|error| object_store::Error::Generic { store: "folder", source: error.into() })
        .boxed()
}
