//! Blocking access to the encrypted objects of one workspace or job in the host's storage.

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, Read};
use std::time::Duration;

use sealroom_channel::storage::Request;
use sealroom_channel::{Opener, Purpose, Stream, outcome};
use sealroom_identity::{ObjectId, StorageToken};
use sealroom_sealed::{Sink, Source};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Handle;

const DEADLINE: Duration = Duration::from_secs(120);
/// How many uploads may still await the host's confirmation when the next one starts.
const MAX_UNCONFIRMED: usize = 2;
/// Smaller pieces are sent together.
const FRAME_BYTES: usize = 64 << 10;

pub(crate) struct Storage {
    token: StorageToken,
    opener: Opener,
    runtime: Handle,
    open: Option<Stream>,
    unsent: Vec<u8>,
    unconfirmed: VecDeque<Stream>,
    /// Whether the host was at fault for an error.
    pub(crate) has_failed: bool,
}

pub(crate) struct Download(Handle, Stream);

fn wait<T>(runtime: &Handle, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let outcome = runtime.block_on(async { tokio::time::timeout(DEADLINE, work).await? });
    outcome.map_err(|error| io::Error::new(error.kind(), format!("the host's storage: {error}")))
}

async fn read_outcome(stream: &mut Stream) -> io::Result<()> {
    Ok(outcome::read(stream).await??)
}

impl Storage {
    pub(crate) fn new(token: StorageToken, opener: Opener) -> Self {
        Self {
            token,
            opener,
            runtime: Handle::current(),
            open: None,
            unsent: Vec::new(),
            unconfirmed: VecDeque::new(),
            has_failed: false,
        }
    }

    /// Returns once the object is durable.
    pub(crate) fn put(&mut self, object: ObjectId, bytes: &[u8]) -> io::Result<()> {
        self.begin(object).and_then(|()| self.append(bytes)).and_then(|()| self.sync())
    }

    /// Deletes the objects of `version` and of earlier ones, except for `kept`.
    pub(crate) fn prune(&mut self, version: u64, kept: BTreeSet<ObjectId>) -> io::Result<()> {
        let mut stream = self.request(&Request::Prune(version, kept))?;
        self.wait(read_outcome(&mut stream))
    }

    fn wait<T>(&mut self, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        wait(&self.runtime, work).inspect_err(|_| self.has_failed = true)
    }

    fn request(&mut self, request: &Request) -> io::Result<Stream> {
        let opener = self.opener.clone();
        let bytes = request.to_bytes(self.token);
        self.wait(async move {
            let mut stream = opener.open(Purpose::Storage).await?;
            stream.write_all(&bytes).await.map(|()| stream)
        })
    }

    /// Sends the buffered bytes and `more` as one frame. An empty frame ends the object.
    fn send(&mut self, more: &[u8]) -> io::Result<()> {
        let mut stream = self.open.take().ok_or(io::ErrorKind::NotConnected)?;
        let unsent = std::mem::take(&mut self.unsent);
        let length = u32::try_from(unsent.len() + more.len()).map_err(io::Error::other)?;
        self.wait(async {
            let sent = async {
                stream.write_all(&[&length.to_be_bytes()[..], &unsent].concat()).await?;
                stream.write_all(more).await
            };
            match sent.await {
                // The host may have sent an error before it closed the stream.
                Err(error) => read_outcome(&mut stream).await.and(Err(error)),
                sent => sent,
            }
        })?;
        self.open = Some(stream);
        Ok(())
    }

    fn await_confirmations(&mut self, unconfirmed: usize) -> io::Result<()> {
        if self.open.is_some() {
            if !self.unsent.is_empty() {
                self.send(&[])?;
            }
            self.send(&[])?;
            self.unconfirmed.extend(self.open.take());
        }
        while self.unconfirmed.len() > unconfirmed
            && let Some(mut stream) = self.unconfirmed.pop_front()
        {
            self.wait(read_outcome(&mut stream))?;
        }
        Ok(())
    }
}

impl Sink for Storage {
    fn begin(&mut self, object: ObjectId) -> io::Result<()> {
        self.await_confirmations(MAX_UNCONFIRMED)?;
        self.open = Some(self.request(&Request::Put(object))?);
        Ok(())
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        // Buffer the remainder, or each encrypted piece's authentication tag would cost a write of its own.
        let (whole, rest) = bytes.split_at(bytes.len() / FRAME_BYTES * FRAME_BYTES);
        if !whole.is_empty() || self.unsent.len() >= FRAME_BYTES {
            self.send(whole)?;
        }
        self.unsent.extend_from_slice(rest);
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        self.await_confirmations(0)
    }
}

impl Source for Storage {
    type Object = Download;

    fn open(&mut self, object: ObjectId, offset: u32) -> io::Result<Download> {
        let mut stream = self.request(&Request::Get(object, offset))?;
        self.wait(read_outcome(&mut stream)).map(|()| Download(self.runtime.clone(), stream))
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        wait(&self.0, self.1.read(buffer))
    }
}
