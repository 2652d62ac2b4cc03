//! Sending an image to hosts.
//!
//! A *series* is the signed versions of one image, which a workload accepts by trusting their signers.

use std::path::Path;
use std::time::Duration;

use bytes::BytesMut;
use sealroom_image::{INDEX_FILE, Image};
use sealroom_proto::v1::{Chunk, HasImageRequest, HoldImagesRequest};
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use crate::link::{Link, call};
use crate::{Client, Error, Party, Workload};

const UPLOAD_CHUNK_BYTES: usize = 1 << 20;
/// How long a host may take to accept each chunk, and to answer after the last.
const STEP_DEADLINE: Duration = Duration::from_secs(120);

impl Client {
    /// Asks each host to keep every image that `workload` may launch, now or after one of its
    /// signed versions is revoked.
    pub(crate) async fn hold_images(&self, workload: &Workload) -> Result<(), Error> {
        let image_ids = match &workload.series {
            Some(series) => {
                series.releases.iter().map(|release| release.image_id.to_string()).collect()
            }
            None => vec![workload.image_id.to_string()],
        };
        let request = &HoldImagesRequest {
            workload: workload.name.to_string(),
            image_ids,
            launch_document: workload.launch_document.clone(),
            workload_version: workload.version,
        };
        self.on_each_host(|host| async move {
            call(Party::Host, host.host().await?.hold_images(request.clone())).await.map(drop)
        })
        .await
    }

    pub(crate) async fn upload_image(&self, image: &Image) -> Result<(), Error> {
        self.on_each_host(|host| host.upload_image(image)).await
    }
}

impl Link {
    pub(crate) async fn upload_image(&self, image: &Image) -> Result<(), Error> {
        let mut host = self.host().await?;
        if call(Party::Host, host.has_image(HasImageRequest { image_id: image.id().to_string() }))
            .await?
            .present
        {
            return Ok(());
        }
        let (chunks, stream) = mpsc::channel(2);
        let send = async move {
            for name in std::iter::once(INDEX_FILE).chain(image.files().map(|(name, ..)| name)) {
                let path = image.folder().join(name);
                send_file(&path, &chunks).await?;
            }
            drop(chunks);
            tokio::time::sleep(STEP_DEADLINE).await;
            Err(stalled())
        };
        let put = async {
            let stored = host.put_image(ReceiverStream::new(stream)).await;
            stored.map_err(|status| Error::from_status(Party::Host, &status))
        };
        tokio::select! {
            stored = put => stored.map(drop),
            failed = send => failed,
        }
    }
}

/// Stops early if the host has closed the stream. The upload call then reports why.
async fn send_file(path: &Path, chunks: &mpsc::Sender<Chunk>) -> Result<(), Error> {
    let unreadable = |error| Error::input(format!("{}: {error}", path.display()));
    let mut file = tokio::fs::File::open(path).await.map_err(unreadable)?;
    loop {
        let mut data = BytesMut::with_capacity(UPLOAD_CHUNK_BYTES);
        while data.len() < UPLOAD_CHUNK_BYTES
            && file.read_buf(&mut data).await.map_err(unreadable)? > 0
        {}
        if data.is_empty() {
            return Ok(());
        }
        let sent = tokio::time::timeout(STEP_DEADLINE, chunks.send(Chunk { data: data.freeze() }));
        if sent.await.map_err(|_| stalled())?.is_err() {
            return Ok(());
        }
    }
}

fn stalled() -> Error {
    Error::lost(
        Party::Host,
        format!("the image's upload stalled for {} s", STEP_DEADLINE.as_secs()),
    )
}
