//! Messages on a Unix socket: JSON behind a length of 32 bits, with which a descriptor may come.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::sync::{Semaphore, SemaphorePermit};

/// Room for the largest body of a client's call to an agent.
const MAX_MESSAGE_BYTES: u32 = 10 << 20;
/// Two bytes of JSON can take hundreds once parsed, so each value counts as this many bytes too.
const BYTES_PER_VALUE: u32 = 256;

/// One end of a socket between the two programs.
pub struct Connection(pub UnixStream);

fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; 4];
    serde_json::to_writer(&mut bytes, message)?;
    let length = u32::try_from(bytes.len() - 4).map_err(io::Error::other)?.to_be_bytes();
    bytes[..4].copy_from_slice(&length);
    bounded(length).map(|_| bytes)
}

fn bounded(length: [u8; 4]) -> io::Result<u32> {
    match u32::from_be_bytes(length) {
        length @ ..=MAX_MESSAGE_BYTES => Ok(length),
        length => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            format!("expected a message of at most {MAX_MESSAGE_BYTES} bytes, found {length}"),
        )),
    }
}

/// An upper bound on the number of array elements and object members in `json`.
fn count_values(json: &[u8]) -> u32 {
    let mut count = 0;
    let mut is_in_string = false;
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' if is_in_string => _ = bytes.next(),
            b',' | b'[' | b'{' if !is_in_string => count += 1,
            _ => {}
        }
    }
    count
}

/// Sends one message and reads the reply, for a caller that cannot await.
pub(crate) fn exchange_blocking<T: DeserializeOwned>(
    mut socket: std::os::unix::net::UnixStream,
    message: &impl Serialize,
) -> io::Result<T> {
    socket.write_all(&encode(message)?)?;
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut bytes = Vec::new();
    socket.take(bounded(length)?.into()).read_to_end(&mut bytes)?;
    Ok(serde_json::from_slice(&bytes)?)
}

impl Connection {
    /// A new connection, and its other end. The two share no flags, so the process that gets that end cannot
    /// make this one block.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (own, other) = std::os::unix::net::UnixStream::pair()?;
        Ok((Self::from_descriptor(own.into())?, other.into()))
    }

    /// Takes over a Unix stream socket.
    pub fn from_descriptor(socket: OwnedFd) -> io::Result<Self> {
        let socket = std::os::unix::net::UnixStream::from(socket);
        socket.set_nonblocking(true)?;
        UnixStream::from_std(socket).map(Self)
    }

    /// Sends one message. If this is cancelled, the connection is of no further use.
    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.0.write_all(&encode(message)?).await
    }

    /// Sends one message, and a copy of `descriptor`. The proxy's seccomp filter refuses this.
    pub async fn send_with(
        &mut self,
        message: &impl Serialize,
        descriptor: Option<BorrowedFd<'_>>,
    ) -> io::Result<()> {
        let bytes = encode(message)?;
        let send = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if descriptor.is_some() {
                control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
            }
            let parts = [IoSlice::new(&bytes)];
            Ok(rustix::net::sendmsg(&self.0, &parts, &mut control, SendFlags::NOSIGNAL)?)
        };
        let sent = self.0.async_io(Interest::WRITABLE, send).await?;
        self.0.write_all(&bytes[sent..]).await
    }

    /// Reads one message, and no byte after it. The kernel closes any descriptor that came with it.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        self.receive_rest([0; 4], 0).await
    }

    /// Like [`Self::receive`], for a sender that is not trusted. `budget` has one permit for each byte
    /// that such messages may take in all. The caller keeps the permit while it holds the message.
    pub async fn receive_within<'a, T: DeserializeOwned>(
        &mut self,
        budget: &'a Semaphore,
    ) -> io::Result<(T, SemaphorePermit<'a>)> {
        let reserve = |bytes| budget.try_acquire_many(bytes).or(Err(io::ErrorKind::OutOfMemory));
        let length = bounded(self.0.read_u32().await?.to_be_bytes())?;
        let mut permit = reserve(length)?;
        let mut bytes = vec![0; length as usize];
        self.0.read_exact(&mut bytes).await?;
        permit.merge(reserve(count_values(&bytes).saturating_mul(BYTES_PER_VALUE))?);
        Ok((serde_json::from_slice(&bytes)?, permit))
    }

    /// Like [`Self::receive_within`], but waits for room in `budget`, and holds it only while reading.
    /// `T` must take no more memory than its JSON.
    pub async fn receive_queued<T: DeserializeOwned>(
        &mut self,
        budget: &Semaphore,
    ) -> io::Result<T> {
        let length = self.0.read_u32().await?.to_be_bytes();
        let _permit = budget.acquire_many(bounded(length)?).await;
        self.receive_rest(length, length.len()).await
    }

    /// Reads one message, and the descriptor that came with it. The attester never calls this.
    pub async fn receive_with<T: DeserializeOwned>(&mut self) -> io::Result<(T, Option<OwnedFd>)> {
        let mut length = [0; 4];
        let receive = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let parts = &mut [IoSliceMut::new(&mut length)];
            let received =
                rustix::net::recvmsg(self.0.as_fd(), parts, &mut control, RecvFlags::CMSG_CLOEXEC)?;
            let descriptor = control.drain().find_map(|message| match message {
                RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
                _ => None,
            });
            Ok((received.bytes, descriptor))
        };
        let (filled, descriptor) = self.0.async_io(Interest::READABLE, receive).await?;
        Ok((self.receive_rest(length, filled).await?, descriptor))
    }

    async fn receive_rest<T: DeserializeOwned>(
        &mut self,
        mut length: [u8; 4],
        filled: usize,
    ) -> io::Result<T> {
        self.0.read_exact(&mut length[filled..]).await?;
        // The buffer grows with what arrives, and not with what the sender claims.
        let mut bytes = Vec::new();
        (&mut self.0).take(bounded(length)?.into()).read_to_end(&mut bytes).await?;
        Ok(serde_json::from_slice(&bytes)?)
    }

    /// Ends once the other side has hung up, or has sent what it should not.
    pub async fn abandoned(&mut self) {
        drop(self.0.read_u8().await);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Request;

    fn pair() -> (Connection, Connection) {
        let (one, other) = Connection::pair().unwrap();
        (one, Connection::from_descriptor(other).unwrap())
    }

    #[tokio::test]
    async fn each_descriptor_comes_with_its_own_message() {
        let (mut sender, mut receiver) = pair();
        let (mut kept, passed) = Connection::pair().unwrap();
        let long = "a".repeat(1 << 20);
        let send = async {
            sender.send(&"before").await.unwrap();
            sender.send_with(&long, Some(passed.as_fd())).await.unwrap();
            sender.send(&"after").await.unwrap();
        };
        let receive = async {
            let mut all = Vec::new();
            for _ in 0..3 {
                all.push(receiver.receive_with::<String>().await.unwrap());
            }
            all
        };
        let ((), mut all) = tokio::join!(send, receive);
        let seen = Vec::from_iter(all.iter().map(|(text, it)| (text.len(), it.is_some())));
        assert_eq!(seen, [(6, false), (1 << 20, true), (5, false)]);
        Connection::from_descriptor(all[1].1.take().unwrap()).unwrap().send(&7).await.unwrap();
        assert_eq!(kept.receive::<u8>().await.unwrap(), 7);
    }

    #[tokio::test]
    async fn a_message_past_the_limit_is_refused_before_it_is_read() {
        let (mut sender, mut receiver) = pair();
        sender.0.write_u32(MAX_MESSAGE_BYTES + 1).await.unwrap();
        drop(sender);
        assert_eq!(
            receiver.receive::<String>().await.unwrap_err().kind(),
            io::ErrorKind::InvalidData
        );
    }

    #[tokio::test]
    async fn untrusted_messages_share_a_budget_that_counts_their_parsed_size() {
        let budget = Semaphore::new(1000);
        let receive = async |message: serde_json::Value| {
            let (mut sender, mut receiver) = pair();
            sender.send(&message).await.unwrap();
            let received = receiver.receive_within::<serde_json::Value>(&budget).await;
            received.map(|(_, permit)| permit).map_err(|error| error.kind())
        };
        let text = "\",[{".repeat(120);
        let held = receive(text.as_str().into()).await.unwrap();
        assert_eq!(receive(text.as_str().into()).await.err(), Some(io::ErrorKind::OutOfMemory));
        drop(held);
        assert_eq!(receive([0; 4].into()).await.err(), Some(io::ErrorKind::OutOfMemory));
        assert!(receive([0; 3].into()).await.is_ok());
    }

    proptest! {
        #[test]
        fn a_cut_or_changed_request_is_an_error_or_another_request(at: prop::sample::Index, byte: u8) {
            let request = Request::Dial { destination: "a.test:443".parse().unwrap(), generation: 1 };
            let mut bytes = encode(&request).unwrap();
            let at = at.index(bytes.len());
            let read = |bytes: &[u8]| {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
                runtime.block_on(async {
                    let (mut sender, mut receiver) = pair();
                    sender.0.write_all(bytes).await.unwrap();
                    drop(sender);
                    receiver.receive::<Request>().await
                })
            };
            prop_assert!(read(&bytes[..at]).is_err());
            bytes[at] = byte;
            let read = read(&bytes);
            prop_assert!(matches!(read, Err(_) | Ok(Request::Dial { .. })), "another kind of request");
        }
    }
}
