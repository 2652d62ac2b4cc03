//! Limits on the memory and the sockets that calls between sandboxes can take from the proxy.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::messages::{Body, Failure};

pub(super) const MAX_STREAMS: u32 = 100;
pub(super) const MAX_HEADER_BYTES: u32 = 64 << 10;
pub(super) const STREAM_WINDOW_BYTES: u32 = 128 << 10;
/// Several streams whose readers have paused must not starve the rest.
pub(super) const CONNECTION_WINDOW_BYTES: u32 = 16 * STREAM_WINDOW_BYTES;
pub(super) const PING_INTERVAL: Duration = Duration::from_secs(20);
pub(super) const PING_DEADLINE: Duration = Duration::from_secs(60);
const MAX_REQUESTS: usize = 192;

/// The requests of one direction, over all connections.
pub(super) struct RequestLimit(Arc<Semaphore>);

/// A request's permit, which the bodies of the request and of its response both hold.
pub(super) struct Permit(Arc<OwnedSemaphorePermit>);

impl RequestLimit {
    pub(super) fn new() -> Self {
        Self(Arc::new(Semaphore::new(MAX_REQUESTS)))
    }

    pub(super) fn take(&self) -> Result<Permit, Failure> {
        let full = |_| {
            Failure::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format_args!("{MAX_REQUESTS} requests are under way"),
            )
        };
        Ok(Permit(Arc::new(Arc::clone(&self.0).try_acquire_owned().map_err(full)?)))
    }
}

impl Permit {
    pub(super) fn held_by(&self, body: Body) -> Body {
        let permit = Arc::clone(&self.0);
        // Unlike a map of frames, this keeps the body's length known.
        let holding = move |error| {
            let _permit = &permit;
            error
        };
        body.map_err(holding).boxed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::peers::messages::whole;

    #[test]
    fn a_permit_is_taken_until_its_body_is_gone() {
        let limit = RequestLimit::new();
        let mut bodies: Vec<_> =
            (0..MAX_REQUESTS).map(|_| limit.take().unwrap().held_by(whole(""))).collect();
        assert!(limit.take().is_err());
        bodies.pop();
        assert!(limit.take().is_ok());
    }
}
