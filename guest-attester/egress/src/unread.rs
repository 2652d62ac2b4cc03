//! The rest of a request that was answered before it had all arrived.
//!
//! Dropping it resets the stream or the connection, and a client that is cut off while it sends
//! may never read why: curl 7.88 is one.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::EXPECT;
use http::{Request, Version};
use http_body_util::BodyExt;
use http_body_util::combinators::BoxBody;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use crate::messages::BODY_DEADLINE;

/// Whatever nobody reads of the request's body is discarded as it comes, for at most 30 s.
pub fn discarding_the_rest(request: Request<Incoming>) -> Request<BoxBody<Bytes, hyper::Error>> {
    let is_held_back =
        request.version() < Version::HTTP_2 && request.headers().contains_key(EXPECT);
    request.map(|body| Discarding { body: Some(body), is_held_back }.boxed())
}

struct Discarding {
    /// `None` once it has ended.
    body: Option<Incoming>,
    /// The client waits for `100 Continue`, which the first read sends. Until then, what comes next
    /// may be another request, so the connection must close instead.
    is_held_back: bool,
}

impl Body for Discarding {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        self.is_held_back = false;
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let frame = Pin::new(body).poll_frame(context);
        if matches!(frame, Poll::Ready(None)) {
            self.body = None;
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint)
    }
}

impl Drop for Discarding {
    fn drop(&mut self) {
        let rest = self.body.take().filter(|body| !body.is_end_stream() && !self.is_held_back);
        if let (Some(mut rest), Ok(runtime)) = (rest, tokio::runtime::Handle::try_current()) {
            // It ends with its stream, so the limits on streams and connections bound these tasks.
            let discard = async move { while let Some(Ok(_)) = rest.frame().await {} };
            runtime.spawn(async { tokio::time::timeout(BODY_DEADLINE, discard).await });
        }
    }
}
