//! Copying files in and out, with no more right to them than the workload has.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags};
use rustix::thread::{Gid, Uid, set_thread_res_gid, set_thread_res_uid};
use sealroom_guest_boot::{WORKLOAD_UID, WORKSPACE};
use sealroom_proto::CHUNK_BYTES;
use sealroom_proto::v1::{
    ReadFileFinish, ReadFileResponse, WriteFileRequest, WriteFileStart, read_file_response,
    write_file_request,
};
use tokio::sync::{mpsc, oneshot};
use tonic::{Code, Status, Streaming};

use super::{QUEUE_LENGTH, Replies};

pub(super) fn read(path: String) -> Replies<ReadFileResponse> {
    let (replies, receiver) = mpsc::channel(QUEUE_LENGTH);
    let chunks = replies.clone();
    let send = move |step| {
        let sent = chunks.blocking_send(Ok(ReadFileResponse { step: Some(step) }));
        sent.map_err(|_| io::Error::from(io::ErrorKind::BrokenPipe))
    };
    tokio::spawn(async move {
        let copy = as_workload(path, move |path| {
            let mut file = open_regular(&path)?;
            loop {
                let mut chunk = Vec::with_capacity(CHUNK_BYTES);
                if (&mut file).take(CHUNK_BYTES as u64).read_to_end(&mut chunk)? == 0 {
                    let executable = file.metadata()?.permissions().mode() & 0o100 != 0;
                    return send(read_file_response::Step::Finish(ReadFileFinish { executable }));
                }
                send(read_file_response::Step::Data(chunk))?;
            }
        });
        if let Err(status) = copy.await {
            drop(replies.send(Err(status)).await);
        }
    });
    receiver.into()
}

/// This thread is still part of the attester, and `/proc` shows a process more of itself than of
/// others. A link planted by the workload must not lead there.
fn open_regular(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat2(
        CWD,
        path,
        flags,
        Mode::empty(),
        ResolveFlags::NO_MAGICLINKS,
    )?);
    if !file.metadata()?.is_file() || rustix::fs::fstatfs(&file)?.f_type == PROC_SUPER_MAGIC {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
    }
    Ok(file)
}

pub(super) async fn write(mut requests: Streaming<WriteFileRequest>) -> Result<(), Status> {
    use write_file_request::Step;

    let Some(WriteFileRequest { step: Some(Step::Start(start)) }) = requests.message().await?
    else {
        return Err(Status::invalid_argument("the first request must name the file"));
    };
    let WriteFileStart { path, name, executable } = start;
    let runtime = tokio::runtime::Handle::current();
    let names_folder = path.ends_with('/');
    as_workload(path, move |mut path| {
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

/// Runs `work` on a thread of its own that the kernel takes for the workload.
///
/// Only the effective IDs change. That drops every capability, yet the workload may not signal it.
async fn as_workload(
    path: String,
    work: impl FnOnce(PathBuf) -> io::Result<()> + Send + 'static,
) -> Result<(), Status> {
    let resolved = Path::new(WORKSPACE).join(&path);
    let (done, outcome) = oneshot::channel();
    std::thread::Builder::new().spawn(move || {
        let run = || {
            set_thread_res_gid(None, Gid::from_raw(WORKLOAD_UID), None)?;
            set_thread_res_uid(None, Uid::from_raw(WORKLOAD_UID), None)?;
            work(resolved)
        };
        drop(done.send(run()));
    })?;
    outcome.await.map_err(|_| Status::internal("the copy was cut short"))?.map_err(|error| {
        let code = match error.kind() {
            io::ErrorKind::NotFound => Code::NotFound,
            io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
                Code::PermissionDenied
            }
            io::ErrorKind::StorageFull => Code::ResourceExhausted,
            _ => Code::FailedPrecondition,
        };
        Status::new(code, format!("{path}: {error}"))
    })
}
