//! Copying files into and out of a sandbox.

use sealroom_proto::CHUNK_BYTES;
use sealroom_proto::v1::{
    ReadFileRequest, WriteFileFinish, WriteFileRequest, WriteFileStart, read_file_response,
    write_file_request,
};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use crate::exec::write;
use crate::link::call;
use crate::{Error, Party, Sandbox};

/// What travels with a file besides its bytes.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct FileInfo {
    /// The name that it takes when its destination is a folder.
    pub name: String,
    /// Whether it may be run.
    pub executable: bool,
}

impl Sandbox {
    /// Writes `content` to `path`, making missing folders. The file appears whole or not at all.
    pub async fn write_file(
        &self,
        path: &str,
        info: FileInfo,
        mut content: impl AsyncRead + Unpin,
    ) -> Result<(), Error> {
        use write_file_request::Step;

        let (steps, requests) = mpsc::channel(2);
        let send = async move {
            // If the guest has stopped listening, its answer says why.
            let send = async |step| steps.send(WriteFileRequest { step: Some(step) }).await.is_ok();
            let start = WriteFileStart {
                path: path.to_owned(),
                name: info.name,
                executable: info.executable,
            };
            let mut listening = send(Step::Start(start)).await;
            while listening && let Some(bytes) = read_chunk(&mut content).await? {
                listening = send(Step::Data(bytes)).await;
            }
            send(Step::Finish(WriteFileFinish {})).await;
            Ok(())
        };
        let written = async {
            let written = self.guest.clone().write_file(ReceiverStream::new(requests)).await;
            written.map_err(|status| Error::from_status(Party::Sandbox, &status))
        };
        tokio::try_join!(send, written).map(drop)
    }

    /// Copies the regular file at `path` to `output`. After an error, `output` may hold a part.
    pub async fn read_file(
        &self,
        path: &str,
        mut output: impl AsyncWrite + Unpin,
    ) -> Result<FileInfo, Error> {
        use read_file_response::Step;

        let request = ReadFileRequest { path: path.to_owned() };
        let mut steps = call(Party::Sandbox, self.guest.clone().read_file(request)).await?;
        loop {
            match next(&mut steps).await?.step {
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

/// Every stream from a guest has a last message, so one that just ends was cut.
pub(crate) async fn next<T>(stream: &mut Streaming<T>) -> Result<T, Error> {
    let message =
        stream.message().await.map_err(|status| Error::from_status(Party::Sandbox, &status))?;
    message.ok_or_else(|| Error::lost(Party::Sandbox, "it ended without warning"))
}

pub(crate) async fn read_chunk(
    input: &mut (impl AsyncRead + Unpin),
) -> Result<Option<Vec<u8>>, Error> {
    let mut bytes = Vec::with_capacity(CHUNK_BYTES);
    let count = input
        .read_buf(&mut bytes)
        .await
        .map_err(|error| Error::input(format!("cannot read the input: {error}")))?;
    Ok((count > 0).then_some(bytes))
}
