//! Relaying bytes between the proxy and one stream of the multiplexed channel to the host, without parsing them.

use std::pin::pin;

use rustix::net::Shutdown;
use sealroom_ipc::Connection;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, copy_buf};

/// One frame of the channel.
const BUFFER_BYTES: usize = 64 << 10;

/// Returns once the proxy has hung up, or the host's side has failed and all that it sent is delivered.
pub(super) async fn run(Connection(mut proxy): Connection, host: impl AsyncRead + AsyncWrite) {
    let (from_host, mut to_host) = tokio::io::split(host);
    let (from_proxy, mut to_proxy) = proxy.split();
    let mut from_proxy = BufReader::with_capacity(BUFFER_BYTES, from_proxy);
    let mut inward = pin!(async {
        drop(copy_buf(&mut BufReader::with_capacity(BUFFER_BYTES, from_host), &mut to_proxy).await);
        drop(to_proxy.shutdown().await);
    });
    let mut is_delivered = false;
    let sent = {
        let mut outward = pin!(copy_buf(&mut from_proxy, &mut to_host));
        loop {
            tokio::select! {
                sent = &mut outward => break sent,
                () = &mut inward, if !is_delivered => is_delivered = true,
            }
        }
    };
    if sent.is_err() && !is_delivered {
        // The proxy's writes now fail, and it can still read what the upstream sent before it closed.
        let _ = rustix::net::shutdown(from_proxy.get_ref().as_ref(), Shutdown::Read);
        inward.await;
    }
}

#[cfg(test)]
mod tests {
    use sealroom_ipc::Policy;
    use tokio::io::AsyncReadExt;

    use super::*;

    fn relayed(policy: &Policy) -> (tokio::net::UnixStream, tokio::io::DuplexStream) {
        let (attester, proxy) = Connection::pair().unwrap();
        let (guest, host) = tokio::io::duplex(1 << 16);
        tokio::spawn(run(attester, policy.cancellable(guest)));
        (Connection::from_descriptor(proxy).unwrap().0, host)
    }

    async fn rest(mut stream: impl AsyncRead + Unpin) -> Vec<u8> {
        let mut bytes = Vec::new();
        drop(stream.read_to_end(&mut bytes).await);
        bytes
    }

    #[tokio::test]
    async fn what_either_side_sent_before_it_hung_up_arrives() {
        let (mut proxy, host) = relayed(&Policy::default());
        proxy.write_all(b"request").await.unwrap();
        drop(proxy);
        assert_eq!(rest(host).await, b"request");

        let (mut proxy, mut host) = relayed(&Policy::default());
        host.write_all(b"too large").await.unwrap();
        drop(host);
        while proxy.write_all(&[0; 4096]).await.is_ok() {}
        assert_eq!(rest(proxy).await, b"too large");
    }

    #[tokio::test]
    async fn no_byte_passes_after_a_new_label_whatever_the_proxy_does() {
        let mut policy = Policy::default();
        let (mut proxy, mut host) = relayed(&policy);
        proxy.write_all(b"a").await.unwrap();
        assert_eq!(host.read_u8().await.unwrap(), b'a');
        policy.update(None, ["phi".parse().unwrap()].into());
        drop(proxy.write_all(b"labelled").await);
        assert_eq!(rest(host).await, b"");
    }
}
