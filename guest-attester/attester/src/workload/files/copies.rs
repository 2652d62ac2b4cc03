//! Copying one file in or out.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use sealroom_proto::FILE_CHUNK_BYTES;
use sealroom_proto::v1::{
    ReadFileFinish, ReadFileResponse, WriteFileRequest, WriteFileStart, read_file_response,
    write_file_request,
};
use tonic::{Status, Streaming};

use super::{Access, Files, Replies};

/// Opening a pipe must not wait for its writer.
fn open_regular(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    file.metadata()?
        .is_file()
        .then_some(file)
        .ok_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"))
}

impl Files {
    pub(in crate::workload) fn read(&self, path: String) -> Replies<ReadFileResponse> {
        use read_file_response::Step;

        let disk = self.disk.clone();
        self.stream(path, move |path, sink| {
            let (mut file, send) =
                (open_regular(&path)?, |step| sink.send(ReadFileResponse { step: Some(step) }));
            loop {
                let mut chunk = Vec::with_capacity(FILE_CHUNK_BYTES);
                if (&mut file).take(FILE_CHUNK_BYTES as u64).read_to_end(&mut chunk)? == 0 {
                    disk.check()?;
                    return send(Step::Finish(ReadFileFinish {
                        executable: file.metadata()?.permissions().mode() & 0o100 != 0,
                    }));
                }
                send(Step::Data(chunk.into()))?;
            }
        })
    }

    pub(in crate::workload) async fn write(
        &self,
        mut requests: Streaming<WriteFileRequest>,
    ) -> Result<(), Status> {
        use write_file_request::Step;

        let Some(WriteFileRequest { step: Some(Step::Start(start)) }) = requests.message().await?
        else {
            return Err(Status::invalid_argument("the first request must name the file"));
        };
        let WriteFileStart { path, name, executable } = start;
        let runtime = tokio::runtime::Handle::current();
        let names_folder = path.ends_with('/');
        self.as_workload(Access::Change, path, move |mut path| {
            if names_folder || path.is_dir() {
                path.push(Path::new(&name).file_name().ok_or(io::ErrorKind::IsADirectory)?);
            }
            let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
            std::fs::create_dir_all(folder)?;
            let mut staged = tempfile::Builder::new()
                .prefix(".sealroom-")
                .permissions(Permissions::from_mode(if executable { 0o755 } else { 0o644 }))
                .tempfile_in(folder)
                // Its message would name the temporary file.
                .map_err(|error| error.kind())?;
            loop {
                match runtime
                    .block_on(requests.message())
                    .ok()
                    .flatten()
                    .and_then(|request| request.step)
                {
                    Some(Step::Data(bytes)) => staged.as_file_mut().write_all(&bytes)?,
                    Some(Step::Finish(_)) => return Ok(staged.persist(&path).map(drop)?),
                    Some(Step::Start(_)) | None => return Err(io::ErrorKind::UnexpectedEof.into()),
                }
            }
        })
        .await
    }
}
