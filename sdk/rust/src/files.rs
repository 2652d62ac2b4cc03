//! Copying files into and out of a sandbox.

use std::io;

use sealroom_proto::v1::{
    FolderParts, ReadFileRequest, WriteFileFinish, WriteFileRequest, WriteFileStart,
    read_file_response, write_file_request,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use crate::link::call;
use crate::streams::{from_sandbox, next, read_chunk, write};
use crate::{Error, Party, Sandbox};

pub(crate) const QUEUE_LENGTH: usize = 2;

pub(crate) type SendParts<'a> = &'a mut dyn FnMut(FolderParts) -> io::Result<()>;

/// A file's metadata in a copy.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct FileInfo {
    /// The name that it takes when its destination is a folder.
    pub name: String,
    /// Whether it may be run.
    pub executable: bool,
}

impl Sandbox {
    /// Adds data-classification labels, which mark kinds of sensitive data. Call it before giving the sandbox such
    /// data. From then on the sandbox reaches only destinations whose rule lists all its labels in
    /// `cleared_for`, and its open connections are closed.
    pub async fn add_data_labels(&self, labels: &[sealroom_rules::Label]) -> Result<(), Error> {
        if labels.is_empty() {
            return Ok(());
        }
        let request = sealroom_proto::v1::AddDataLabelsRequest {
            data_labels: labels.iter().map(ToString::to_string).collect(),
        };
        call(Party::Sandbox, self.guest().add_data_labels(request)).await.map(drop)
    }

    /// Writes `content` to `path`, making missing folders. Nothing changes until all has arrived.
    /// A link is followed, and a file that exists keeps its identity and its mode.
    pub async fn write_file(
        &self,
        path: &str,
        info: FileInfo,
        mut content: impl AsyncRead + Unpin,
    ) -> Result<(), Error> {
        use write_file_request::Step;

        let _turn = self.uploads.acquire().await;
        let (sender, requests) = mpsc::channel(QUEUE_LENGTH);
        let send = async move {
            // If the guest has stopped listening, its answer says why.
            let send = |step| sender.send(WriteFileRequest { step: Some(step) });
            let start = WriteFileStart {
                path: path.to_owned(),
                name: info.name,
                executable: info.executable,
            };
            let mut listening = send(Step::Start(start)).await.is_ok();
            while listening
                && let Some(bytes) =
                    read_chunk(&mut content, sealroom_proto::FILE_CHUNK_BYTES).await?
            {
                listening = send(Step::Data(bytes.into())).await.is_ok();
            }
            drop(send(Step::Finish(WriteFileFinish {})).await);
            Ok(())
        };
        let written = async {
            let written = self.guest().write_file(ReceiverStream::new(requests)).await;
            written.map_err(from_sandbox)
        };
        tokio::try_join!(send, written).map(drop)
    }

    /// Fills the folder `path` in one call. `read` runs on a thread, and queues the messages.
    pub(crate) async fn write_parts<T: Send + 'static>(
        &self,
        path: &str,
        read: impl FnOnce(SendParts<'_>) -> Result<T, Error> + Send + 'static,
        mut on_send: impl FnMut(&FolderParts),
    ) -> Result<T, Error> {
        let _turn = self.uploads.acquire().await;
        let (sender, mut queued) = mpsc::channel(QUEUE_LENGTH);
        let (requests, sent) = mpsc::channel(QUEUE_LENGTH);
        let reader = tokio::task::spawn_blocking(move || {
            read(&mut |parts| {
                sender.blocking_send(parts).map_err(|_| io::ErrorKind::BrokenPipe.into())
            })
        });
        let send = async move {
            let mut path = path.to_owned();
            while let Some(parts) = queued.recv().await {
                on_send(&parts);
                let parts = FolderParts { path: std::mem::take(&mut path), ..parts };
                // If the guest has stopped listening, its answer says why.
                if requests.send(parts).await.is_err() {
                    return Ok(None);
                }
            }
            reader.await.map_err(Error::input)?.map(Some)
        };
        let written = async {
            self.guest().write_folder(ReceiverStream::new(sent)).await.map_err(from_sandbox)
        };
        let (outcome, _) = tokio::try_join!(send, written)?;
        outcome.ok_or_else(|| Error::malformed(Party::Sandbox, "it accepted a part of a folder"))
    }

    /// Copies the regular file at `path` to `output`. After an error, `output` may hold a part.
    pub async fn read_file(
        &self,
        path: &str,
        output: impl AsyncWrite + Unpin,
    ) -> Result<FileInfo, Error> {
        self.read_range(path, 0, None, output).await
    }

    /// Like [`Self::read_file`], from `offset` and for at most `length` bytes. Only those bytes
    /// leave the sandbox. An offset past the end gives none.
    pub async fn read_range(
        &self,
        path: &str,
        offset: u64,
        length: Option<u64>,
        mut output: impl AsyncWrite + Unpin,
    ) -> Result<FileInfo, Error> {
        use read_file_response::Step;

        let request = ReadFileRequest { path: path.to_owned(), offset, length };
        let mut replies = call(Party::Sandbox, self.guest().read_file(request)).await?;
        loop {
            match next(&mut replies).await?.step {
                Some(Step::Data(bytes)) => write(&mut output, &bytes).await?,
                Some(Step::Finish(finish)) => {
                    let name = path.rsplit('/').next().unwrap_or(path).to_owned();
                    return Ok(FileInfo { name, executable: finish.executable });
                }
                None => {}
            }
        }
    }
}
