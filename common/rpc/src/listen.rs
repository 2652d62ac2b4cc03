//! Accepts connections, and limits how many are unauthenticated and for how long.

use std::convert::Infallible;
use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;

use crate::unauthenticated::UnauthenticatedConnections;

const MAX_AUTHENTICATED: usize = 4096;
const AUTHENTICATION_DEADLINE: Duration = Duration::from_secs(30);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// The listen backlog. With the default of 128, a flood would make the kernel drop real clients'
/// connection attempts.
const MAX_QUEUED: u32 = 4096;

/// Binds a listener with a large backlog.
pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // For a quick restart. On Windows it would let another program take the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(MAX_QUEUED)
}

/// Accepts for ever. `authenticate` runs under the limits for unauthenticated connections, and
/// returns the future that serves the connection.
pub async fn listen<A, S, E>(
    listener: TcpListener,
    authenticate: impl Fn(TcpStream) -> A,
) -> Infallible
where
    A: Future<Output = Result<S, E>> + Send + 'static,
    S: Future<Output = ()> + Send + 'static,
    E: Display + Send + 'static,
{
    listen_up_to(MAX_AUTHENTICATED, listener, authenticate).await
}

/// Like [`listen`], with another limit on the connections that are served at a time.
pub async fn listen_up_to<A, S, E>(
    max_authenticated: usize,
    listener: TcpListener,
    authenticate: impl Fn(TcpStream) -> A,
) -> Infallible
where
    A: Future<Output = Result<S, E>> + Send + 'static,
    S: Future<Output = ()> + Send + 'static,
    E: Display + Send + 'static,
{
    let mut pending = UnauthenticatedConnections::default();
    let permits = Arc::new(Semaphore::new(max_authenticated));
    loop {
        let (stream, address) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_RETRY).await;
                continue;
            }
        };
        // A failure affects only latency.
        drop(stream.set_nodelay(true));
        let evicted = pending.admit(address.ip());

        let authentication = tokio::time::timeout(AUTHENTICATION_DEADLINE, authenticate(stream));
        let permits = Arc::clone(&permits);
        tokio::spawn(async move {
            let outcome = tokio::select! {
                outcome = authentication => outcome,
                _ = evicted => return,
            };
            match (outcome, permits.try_acquire()) {
                (Ok(Ok(serve)), Ok(_permit)) => serve.await,
                (Ok(Ok(_)), Err(_)) => tracing::warn!(%address, "too many connections"),
                (Ok(Err(error)), _) => tracing::info!(%address, %error, "connection refused"),
                (Err(_), _) => tracing::info!(%address, "connection did not authenticate in time"),
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use crate::unauthenticated::MAX_UNAUTHENTICATED;

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn the_backlog_holds_a_flood_of_connections() {
        let listener = bind(([127, 0, 0, 1], 0).into()).unwrap();
        let allowed = std::fs::read_to_string("/proc/sys/net/core/somaxconn").unwrap();
        // A connection keeps its place in the queue after it is closed.
        for _ in 0..allowed.trim().parse::<u32>().unwrap().min(1000) {
            let connect = TcpStream::connect(listener.local_addr().unwrap());
            tokio::time::timeout(Duration::from_secs(60), connect).await.unwrap().unwrap();
        }
    }

    #[tokio::test]
    async fn a_connection_past_the_limit_is_closed() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(listen_up_to(2, listener, |mut stream| async move {
            Ok::<_, std::io::Error>(async move {
                stream.write_u8(7).await.unwrap();
                std::future::pending().await
            })
        }));
        for expected in [Some(7), Some(7), None] {
            let mut client = TcpStream::connect(address).await.unwrap();
            assert_eq!(client.read_u8().await.ok(), expected);
        }
    }

    #[tokio::test]
    async fn idle_connections_are_evicted_for_a_client() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(listen(listener, |mut stream| async move {
            let byte = stream.read_u8().await?;
            Ok::<_, std::io::Error>(async move { stream.write_u8(byte).await.unwrap() })
        }));
        let mut idle = Vec::new();
        for _ in 0..MAX_UNAUTHENTICATED {
            idle.push(TcpStream::connect(address).await.unwrap());
        }
        let mut client = TcpStream::connect(address).await.unwrap();
        client.write_u8(7).await.unwrap();
        assert_eq!(client.read_u8().await.unwrap(), 7);

        assert_eq!(idle[0].read(&mut [0]).await.unwrap(), 0, "the oldest is dropped");
        idle[1].write_u8(8).await.unwrap();
        assert_eq!(idle[1].read_u8().await.unwrap(), 8, "and only the oldest");
    }
}
