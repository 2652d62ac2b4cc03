//! HTTP messages as they pass the proxy.

use std::error::Error;
use std::fmt::Display;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, TE};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};

pub(crate) type Body = BoxBody<Bytes, hyper::Error>;

pub(crate) const MAX_HEADER_BYTES: u32 = 64 << 10;
pub(crate) const MAX_BUFFER_BYTES: usize = 128 << 10;
pub(crate) const STREAM_WINDOW_BYTES: u32 = 256 << 10;
pub(crate) const CONNECTION_WINDOW_BYTES: u32 = 1 << 20;
pub(crate) const BODY_DEADLINE: Duration = Duration::from_secs(30);

pub(crate) const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "expect",
    "http2-settings",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "transfer-encoding",
    "upgrade",
];

/// An error response that the proxy generates itself.
#[derive(Debug)]
pub(crate) struct Refusal(Option<StatusCode>, String);

impl Refusal {
    pub(crate) fn malformed(cause: impl Display) -> Self {
        Self(Some(StatusCode::BAD_REQUEST), cause.to_string())
    }

    pub(crate) fn denied(cause: impl Display) -> Self {
        Self(Some(StatusCode::FORBIDDEN), cause.to_string())
    }

    pub(crate) fn busy(cause: impl Display) -> Self {
        Self(Some(StatusCode::SERVICE_UNAVAILABLE), cause.to_string())
    }

    pub(crate) fn bad_gateway(cause: impl Display) -> Self {
        Self(Some(StatusCode::BAD_GATEWAY), cause.to_string())
    }

    pub(crate) fn failed(target: impl Display, error: &dyn Error) -> Self {
        let causes: Vec<_> = std::iter::successors(Some(error), |error| (*error).source())
            .map(ToString::to_string)
            .collect();
        Self(Some(StatusCode::BAD_GATEWAY), format!("cannot reach {target}: {}", causes.join(": ")))
    }

    /// The connection fails with no response. A client that waits for its own server would take any response for
    /// that server's.
    pub(crate) fn unanswered(self) -> Self {
        Self(None, self.1)
    }

    pub(crate) fn as_line(&self) -> String {
        format!("sealroom: {}\r\n", self.1)
    }

    pub(crate) fn into_response(self) -> io::Result<Response<Body>> {
        let status = self.0.ok_or(io::ErrorKind::ConnectionRefused)?;
        let mut response =
            sealroom_rpc::plain::failure(status, format_args!("sealroom: {}", self.1));
        // Many clients show only the status line, and gRPC's only their own header.
        let line: String = self
            .1
            .chars()
            .map(|it| if it.is_ascii_graphic() && it != '%' { it } else { ' ' })
            .take(1000)
            .collect();
        response.headers_mut().extend(
            HeaderValue::try_from(&line).map(|it| (HeaderName::from_static("grpc-message"), it)),
        );
        if let Ok(reason) = hyper::ext::ReasonPhrase::try_from(format!("sealroom: {line}")) {
            response.extensions_mut().insert(reason);
        }
        Ok(response.map(|body| body.map_err(|never| match never {}).boxed()))
    }
}

impl From<crate::CallError> for Refusal {
    fn from(error: crate::CallError) -> Self {
        match error {
            crate::CallError::Invalid(cause) => Self::malformed(cause),
            crate::CallError::Denied(cause) => Self::denied(cause),
            crate::CallError::Unavailable(cause) => Self::busy(cause),
        }
    }
}

/// The body keeps `permit` until it is dropped.
pub(crate) fn holding(body: Body, permit: tokio::sync::OwnedSemaphorePermit) -> Body {
    body.map_err(move |error| {
        let _ = &permit;
        error
    })
    .boxed()
}

/// A body that is already in memory.
pub(crate) fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed()
}

/// Removes the hop-by-hop headers.
pub fn drop_hop_headers(headers: &mut HeaderMap) {
    let listed = headers
        .get_all(CONNECTION)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|value| value.split(','));
    let listed: Vec<HeaderName> = listed
        .filter_map(|name| name.trim().parse().ok())
        .filter(|name| *name != CONTENT_LENGTH && *name != TE)
        .collect();
    for name in listed.iter().map(HeaderName::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    if headers.get_all(TE).iter().any(|value| value != "trailers") {
        headers.remove(TE);
    }
}
