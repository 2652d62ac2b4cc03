//! Accepting connections from strangers, within bounds.

use std::convert::Infallible;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use crate::strangers::Strangers;

const MAX_AUTHENTICATED: usize = 4096;
const AUTHENTICATION_DEADLINE: Duration = Duration::from_secs(30);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Accepts for ever. `authenticate` runs under the bounds for strangers, and returns the future
/// that serves the connection.
pub async fn listen<A, S, E>(
    listener: TcpListener,
    authenticate: impl Fn(TcpStream) -> A,
) -> Infallible
where
    A: Future<Output = Result<S, E>> + Send + 'static,
    S: Future<Output = ()> + Send + 'static,
    E: Display + Send + 'static,
{
    let mut strangers = Strangers::default();
    let places = Arc::new(Semaphore::new(MAX_AUTHENTICATED));
    loop {
        let (stream, address) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_RETRY).await;
                continue;
            }
        };
        // Only latency depends on it.
        drop(stream.set_nodelay(true));
        let evicted = strangers.admit(address.ip());

        let authentication = tokio::time::timeout(AUTHENTICATION_DEADLINE, authenticate(stream));
        let places = Arc::clone(&places);
        tokio::spawn(async move {
            let outcome = tokio::select! {
                outcome = authentication => outcome,
                _ = evicted => return,
            };
            match (outcome, places.try_acquire()) {
                (Ok(Ok(serve)), Ok(_place)) => serve.await,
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
    use crate::strangers::MAX_STRANGERS;

    #[tokio::test]
    async fn idle_strangers_make_way_for_a_client() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(listen(listener, |mut stream| async move {
            let byte = stream.read_u8().await?;
            Ok::<_, std::io::Error>(async move { stream.write_u8(byte).await.unwrap() })
        }));
        let mut idle = Vec::new();
        for _ in 0..MAX_STRANGERS {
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
