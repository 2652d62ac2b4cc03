//! The Unix sockets between hostd and its keepers, in a folder that only their user can enter.

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, copy_buf, split};
use tokio::net::{UnixListener, UnixStream};

const BUFFER_BYTES: usize = 64 << 10;
const CLOSE_DEADLINE: Duration = Duration::from_secs(10);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// A socket's address has at most 107 bytes, and a folder's path may be longer. It holds while the file is open.
fn shortened(path: &Path) -> io::Result<(PathBuf, File)> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let folder = File::open(folder)?;
    Ok((Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name), folder))
}

/// Replaces a socket that is there.
pub(crate) fn bind(path: &Path) -> io::Result<UnixListener> {
    let (address, _folder) = shortened(path)?;
    drop(std::fs::remove_file(path));
    UnixListener::bind(address)
}

pub(crate) async fn connect(path: &Path, purpose: u8) -> io::Result<UnixStream> {
    let (address, _folder) = shortened(path)?;
    let mut stream = UnixStream::connect(address).await?;
    stream.write_u8(purpose).await.map(|()| stream)
}

/// Hands on each connection with its first byte, which [`connect`] sends at once.
pub(crate) async fn serve<F>(
    listener: UnixListener,
    handle: impl Fn(u8, UnixStream) -> F,
) -> Infallible
where
    F: Future<Output = ()> + Send + 'static,
{
    loop {
        let Ok((mut stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        if let Ok(Ok(purpose)) = tokio::time::timeout(CLOSE_DEADLINE, stream.read_u8()).await {
            tokio::spawn(handle(purpose, stream));
        }
    }
}

/// Copies both ways. Nobody closes one direction alone, so the first end is the end of both, and
/// each side notices a broken connection for itself.
pub(crate) async fn join(one: impl AsyncRead + AsyncWrite, other: impl AsyncRead + AsyncWrite) {
    let ((from_one, mut to_one), (from_other, mut to_other)) = (split(one), split(other));
    let (mut from_one, mut from_other) = (
        BufReader::with_capacity(BUFFER_BYTES, from_one),
        BufReader::with_capacity(BUFFER_BYTES, from_other),
    );
    tokio::select! {
        _ = copy_buf(&mut from_one, &mut to_other) => {}
        _ = copy_buf(&mut from_other, &mut to_one) => {}
    }
    let closed = async { tokio::join!(to_one.shutdown(), to_other.shutdown()) };
    drop(tokio::time::timeout(CLOSE_DEADLINE, closed).await);
}
