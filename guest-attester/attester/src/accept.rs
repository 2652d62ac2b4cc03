//! Accepting the workload's connections, within a limit.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio_stream::{Stream, StreamExt};

const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// A connection past `limit` is closed at once.
pub(crate) async fn accept<S, F>(
    mut listener: impl Stream<Item = io::Result<S>> + Unpin,
    limit: usize,
    serve: impl Fn(S) -> F,
) where
    F: Future<Output = ()> + Send + 'static,
{
    let places = Arc::new(Semaphore::new(limit));
    while let Some(accepted) = listener.next().await {
        let Ok(stream) = accepted else {
            tokio::time::sleep(RETRY_PAUSE).await;
            continue;
        };
        if let Ok(place) = Arc::clone(&places).try_acquire_owned() {
            let served = serve(stream);
            tokio::spawn(async move {
                served.await;
                drop(place);
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    #[tokio::test]
    async fn no_more_than_the_limit_are_served_at_once() {
        let served = AtomicUsize::new(0);
        let serve = |_| {
            served.fetch_add(1, Ordering::Relaxed);
            std::future::pending()
        };
        super::accept(tokio_stream::iter((0..5).map(Ok)), 3, serve).await;
        assert_eq!(served.into_inner(), 3);
    }
}
