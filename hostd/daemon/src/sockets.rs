//! The Unix sockets between hostd and its supervisors (one process for each VM), in a folder that
//! only their user can enter.

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

const BUFFER_BYTES: usize = 64 << 10;
const CLOSE_DEADLINE: Duration = Duration::from_secs(10);
/// After an error in one direction, how long the other may still deliver the reason.
const ERROR_LINGER: Duration = Duration::from_millis(200);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// A short alias of `path`, since a socket's address has at most 107 bytes. The alias is valid
/// while the returned file is open.
fn shortened(path: &Path) -> io::Result<(PathBuf, File)> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let folder = File::open(folder)?;
    Ok((Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name), folder))
}

/// Replaces any existing socket at `path`.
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

/// Passes each connection to `handle` with its first byte, which [`connect`] sends at once.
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

/// Copies both ways, and forwards each clean shutdown. The other direction then gets `linger` to
/// finish.
pub(crate) async fn join(
    one: impl AsyncRead + AsyncWrite,
    other: impl AsyncRead + AsyncWrite,
    linger: Duration,
) {
    let (from_one, to_one) = split(one);
    let (from_other, to_other) = split(other);
    both_ways(copy_and_close(from_one, to_other), copy_and_close(from_other, to_one), linger).await;
}

/// Copies both ways until either side ends, and then drops both. Dropping resets a stream of the
/// channel (the multiplexed link to the guest). If the stream were closed first, its writer would
/// not be told and would wait for ever.
pub(crate) async fn relay(one: impl AsyncRead + AsyncWrite, other: impl AsyncRead + AsyncWrite) {
    let (from_one, mut to_one) = split(one);
    let (from_other, mut to_other) = split(other);
    both_ways(copy(from_one, &mut to_other), copy(from_other, &mut to_one), Duration::ZERO).await;
}

async fn both_ways(
    forth: impl Future<Output = io::Result<()>>,
    back: impl Future<Output = io::Result<()>>,
    linger: Duration,
) {
    let mut forth = pin!(forth);
    let mut back = pin!(back);
    tokio::select! {
        ended = &mut forth => drop(timeout(ended.map_or(ERROR_LINGER, |()| linger), back).await),
        ended = &mut back => drop(timeout(ended.map_or(ERROR_LINGER, |()| linger), forth).await),
    }
}

async fn copy(from: impl AsyncRead + Unpin, to: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
    let mut from = from;
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    while from.read_buf(&mut buffer).await? > 0 {
        to.write_all(&buffer).await?;
        to.flush().await?;
        buffer.clear();
    }
    Ok(())
}

async fn copy_and_close(
    from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    copy(from, &mut to).await?;
    timeout(CLOSE_DEADLINE, to.shutdown()).await?
}
