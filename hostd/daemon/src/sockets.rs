//! The Unix sockets between hostd and its keepers, in a folder that only their user can enter.

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, copy_buf, split};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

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
        if let Ok(Ok(purpose)) = timeout(CLOSE_DEADLINE, stream.read_u8()).await {
            tokio::spawn(handle(purpose, stream));
        }
    }
}

/// For a stream whose ends never close one direction alone.
pub(crate) const AT_ONCE: Duration = Duration::ZERO;
/// For a TCP connection of a workload's.
pub(crate) const HALF_OPEN: Duration = Duration::from_secs(60);

/// Copies both ways. Once a direction has ended, the other gets `linger` more. Each side notices a
/// broken connection for itself.
pub(crate) async fn join(
    one: impl AsyncRead + AsyncWrite,
    other: impl AsyncRead + AsyncWrite,
    linger: Duration,
) {
    let ((from_one, to_one), (from_other, to_other)) = (split(one), split(other));
    let (mut forth, mut back) = (pin!(copy(from_one, to_other)), pin!(copy(from_other, to_one)));
    tokio::select! {
        ended = &mut forth => drop(timeout(ended.map_or(AT_ONCE, |()| linger), back).await),
        ended = &mut back => drop(timeout(ended.map_or(AT_ONCE, |()| linger), forth).await),
    }
}

async fn copy(from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let copied = copy_buf(&mut BufReader::with_capacity(BUFFER_BYTES, from), &mut to).await;
    timeout(CLOSE_DEADLINE, to.shutdown()).await?.and(copied.map(drop))
}
