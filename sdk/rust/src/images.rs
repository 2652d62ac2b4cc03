//! Sending an image to the host.

use std::path::Path;

use bytes::BytesMut;
use sealroom_image::{INDEX_FILE, Image};
use sealroom_proto::v1::{Chunk, HasImageRequest, HoldImagesRequest};
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use crate::link::call;
use crate::{Client, Error, Party, Workload};

const UPLOAD_CHUNK_BYTES: usize = 1 << 20;

impl Client {
    /// Has the host keep each image that `workload` may launch, now or after a revocation.
    pub(crate) async fn hold_images(&self, workload: &Workload) -> Result<(), Error> {
        let image_ids = match &workload.series {
            Some(series) => {
                series.releases.iter().map(|release| release.image_id.to_string()).collect()
            }
            None => vec![workload.image_id.to_string()],
        };
        let request = HoldImagesRequest { workload: workload.name.to_string(), image_ids };
        call(Party::Host, self.host().await?.hold_images(request)).await.map(drop)
    }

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
                send_file(&path, &chunks)
                    .await
                    .map_err(|error| Error::input(format!("{}: {error}", path.display())))?;
            }
            Ok(())
        };
        let put = async {
            let stored = host.put_image(ReceiverStream::new(stream)).await;
            stored.map_err(|status| Error::from_status(Party::Host, &status))
        };
        tokio::try_join!(send, put).map(drop)
    }
}

/// Stops early if the host has, which the call then reports.
async fn send_file(path: &Path, chunks: &mpsc::Sender<Chunk>) -> std::io::Result<()> {
    let mut file = tokio::fs::File::open(path).await?;
    loop {
        let mut data = BytesMut::with_capacity(UPLOAD_CHUNK_BYTES);
        while data.len() < UPLOAD_CHUNK_BYTES && file.read_buf(&mut data).await? > 0 {}
        if data.is_empty() || chunks.send(Chunk { data: data.freeze() }).await.is_err() {
            return Ok(());
        }
    }
}
