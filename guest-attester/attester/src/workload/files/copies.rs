//! Copying a file or a folder in or out.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::buffer::spare_capacity;
use rustix::fs::{Mode, OFlags};
use sealroom_proto::FILE_CHUNK_BYTES;
use sealroom_proto::v1::{
    FileFault, FolderParts, ReadFileFinish, ReadFileRequest, ReadFileResponse, WriteFileRequest,
    WriteFileStart, read_file_response, write_file_request,
};
use sealroom_sealed::tree::{self, Fidelity};
use sealroom_util::file::{Cause, FileError, Staged};
use tonic::{Status, Streaming};

use super::{Files, Replies};

/// Opening a pipe must not wait for its writer.
fn open_regular(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    match file.metadata()?.file_type() {
        kind if kind.is_file() => Ok(file),
        kind if kind.is_dir() => {
            Err(io::Error::new(io::ErrorKind::IsADirectory, "not a regular file"))
        }
        _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file")),
    }
}

/// A file in `/proc` has more bytes than its size says, so what lies past the size is skipped by reading.
fn skip(mut file: &File, offset: u64) -> io::Result<()> {
    let within = offset.min(file.metadata()?.len());
    if within > 0 {
        file.seek(SeekFrom::Start(within))?;
    }
    io::copy(&mut file.take(offset - within), &mut io::sink()).map(drop)
}

impl Files {
    pub(in crate::workload) fn read(&self, request: ReadFileRequest) -> Replies<ReadFileResponse> {
        use read_file_response::Step;

        let ReadFileRequest { path, offset, length } = request;
        let disk = self.disk.clone();
        self.stream(path, move |path, sink| {
            let file = open_regular(&path)?;
            let send = |step| sink.send(ReadFileResponse { step: Some(step) });
            skip(&file, offset)?;
            let mut left = length.and_then(|it| it.try_into().ok()).unwrap_or(usize::MAX);
            while left > 0 {
                let mut chunk = Vec::with_capacity(left.min(FILE_CHUNK_BYTES));
                // One call for each chunk, where `read_to_end` would make six.
                let read = || rustix::io::read(&file, spare_capacity(&mut chunk));
                if rustix::io::retry_on_intr(read)? == 0 {
                    break;
                }
                chunk.truncate(left);
                left -= chunk.len();
                send(Step::Data(chunk.into()))?;
            }
            disk.check()?;
            let executable = file.metadata()?.permissions().mode() & 0o100 != 0;
            send(Step::Finish(ReadFileFinish { executable }))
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
        let inside = |name: &str| Path::new(&path).join(name).to_string_lossy().into_owned();
        // The rules apply to the file that is written, and not its folder.
        let path = if path.ends_with('/') || self.is_folder(&path).await {
            let name = Path::new(&name).file_name().and_then(|it| it.to_str());
            inside(name.ok_or_else(|| {
                FileFault::IsFolder.status(format!("{path:.4096}: is a directory"))
            })?)
        } else {
            path
        };
        self.take_in(path, requests, move |path, mut requests| {
            let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
            std::fs::create_dir_all(folder).map_err(|error| match error.kind() {
                io::ErrorKind::AlreadyExists => rustix::io::Errno::NOTDIR.into(),
                _ => error,
            })?;
            if Staged::is_stream(&path) {
                return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
            }
            let staged = Staged::replacing(&path, 0o644).map_err(without_path)?;
            loop {
                match requests.blocking_recv().and_then(|request| request.step) {
                    Some(Step::Data(bytes)) => staged.file().write_all(&bytes)?,
                    Some(Step::Finish(_)) => return staged.save(executable),
                    Some(Step::Start(_)) | None => return Err(io::ErrorKind::UnexpectedEof.into()),
                }
            }
        })
        .await
    }

    pub(in crate::workload) fn read_folder(&self, path: String) -> Replies<FolderParts> {
        let disk = self.disk.clone();
        self.stream(path, move |path, sink| {
            tree::send(&path, |parts| disk.check().and_then(|()| sink.send(parts)))
        })
    }

    pub(in crate::workload) async fn write_folder(
        &self,
        mut requests: Streaming<FolderParts>,
    ) -> Result<(), Status> {
        let first = requests.message().await?;
        let mut first =
            Some(first.ok_or_else(|| {
                Status::invalid_argument("the first request must name the folder")
            })?);
        let path = first.as_ref().map(|it| it.path.clone()).unwrap_or_default();
        // A link could lead a locked entry command to a secret, and a job receipt records no modes or times.
        let fidelity = if self.verifier.is_locked() { Fidelity::Plain } else { Fidelity::Copy };
        self.take_in(path, requests, move |path, mut requests| {
            std::fs::create_dir_all(&path)?;
            tree::receive(&path, fidelity, || Ok(first.take().or_else(|| requests.blocking_recv())))
        })
        .await
    }
}

fn without_path(error: FileError) -> io::Error {
    match error.cause {
        Cause::Io(error) => error,
        cause => io::Error::other(cause),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_counts_from_the_start_whatever_size_a_file_reports() {
        let mut regular = tempfile::NamedTempFile::new().unwrap();
        regular.write_all(b"Linux\n").unwrap();
        for path in [regular.path(), "/proc/sys/kernel/ostype".as_ref()] {
            for (offset, rest) in [(0, "Linux\n"), (2, "nux\n"), (6, ""), (7, ""), (u64::MAX, "")] {
                let file = open_regular(path).unwrap();
                skip(&file, offset).unwrap();
                assert_eq!(io::read_to_string(file).unwrap(), rest, "{path:?} at {offset}");
            }
        }
    }
}
