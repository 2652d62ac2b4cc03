//! The rest of a request that was answered before it had all arrived.
//!
//! Dropping it resets the stream or the connection, and a client that is cut off while it sends
//! may never read why: curl 7.88 is one.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::BodyExt;
use http_body_util::combinators::BoxBody;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use crate::messages::BODY_DEADLINE;

/// `body`, of which whatever nobody reads is discarded as it comes, for at most 30 s.
pub fn discarding_the_rest(body: Incoming) -> BoxBody<Bytes, hyper::Error> {
    Discarding(Some(body)).boxed()
}

/// Empty once the body has ended.
struct Discarding(Option<Incoming>);

impl Body for Discarding {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some(body) = &mut self.0 else { return Poll::Ready(None) };
        let frame = Pin::new(body).poll_frame(context);
        if matches!(frame, Poll::Ready(None)) {
            self.0 = None;
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint)
    }
}

impl Drop for Discarding {
    fn drop(&mut self) {
        let rest = self.0.take().filter(|body| !body.is_end_stream());
        if let (Some(mut rest), Ok(runtime)) = (rest, tokio::runtime::Handle::try_current()) {
            // It ends with its stream, so the limits on streams and connections bound these tasks.
            let discard = async move { while let Some(Ok(_)) = rest.frame().await {} };
            runtime.spawn(async { tokio::time::timeout(BODY_DEADLINE, discard).await });
        }
    }
}
