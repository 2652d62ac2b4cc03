//! A request's body that can be sent again, if an upstream turned the request away before it had read much.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Frame, SizeHint};

use crate::lock;
use crate::messages::Body;

const MAX_KEPT_BYTES: usize = 256 << 10;

pub(crate) struct Replay(Arc<Mutex<Shared>>);

struct Shared {
    rest: Body,
    /// All that has been read, or `None` once that is too much.
    kept: Option<Vec<u8>>,
    /// Only the latest attempt reads.
    attempts: u32,
}

struct Attempt {
    shared: Arc<Mutex<Shared>>,
    number: u32,
    /// What earlier attempts have read.
    start: Bytes,
}

impl Replay {
    pub(crate) fn new(body: Body) -> Self {
        Self(Arc::new(Mutex::new(Shared { rest: body, kept: Some(Vec::new()), attempts: 0 })))
    }

    /// What has been read, or nothing if that is too much.
    pub(crate) fn into_read(self) -> Vec<u8> {
        lock(&self.0).kept.take().unwrap_or_default()
    }

    /// The whole body, or `None` if its start is gone.
    pub(crate) fn attempt(&self) -> Option<Body> {
        let mut shared = lock(&self.0);
        let start = shared.kept.clone()?.into();
        shared.attempts += 1;
        Some(Attempt { shared: Arc::clone(&self.0), number: shared.attempts, start }.boxed())
    }
}

impl hyper::body::Body for Attempt {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if !self.start.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.start)))));
        }
        let mut shared = lock(&self.shared);
        // Its stream has failed already.
        if shared.attempts != self.number {
            return Poll::Ready(None);
        }
        let frame = ready!(Pin::new(&mut shared.rest).poll_frame(context));
        if let Some(frame) = &frame {
            let data = frame.as_ref().ok().and_then(Frame::data_ref);
            match (&mut shared.kept, data) {
                (Some(kept), Some(data)) if kept.len() + data.len() <= MAX_KEPT_BYTES => {
                    kept.extend_from_slice(data);
                }
                (kept, _) => *kept = None,
            }
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.start.is_empty() && lock(&self.shared).rest.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let rest = lock(&self.shared).rest.size_hint().exact();
        rest.map_or_else(SizeHint::new, |rest| {
            SizeHint::with_exact(rest.saturating_add(self.start.len() as u64))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::messages::whole;

    #[tokio::test]
    async fn a_body_is_sent_again_whole_or_not_at_all() {
        for size in [0, MAX_KEPT_BYTES, MAX_KEPT_BYTES + 1] {
            let replay = Replay::new(whole(vec![7; size]));
            let read = async |body: Body| body.collect().await.unwrap().to_bytes().len();
            assert_eq!(read(replay.attempt().unwrap()).await, size);
            match replay.attempt() {
                Some(again) => assert_eq!(read(again).await, size),
                None => assert!(size > MAX_KEPT_BYTES),
            }
        }
    }
}
