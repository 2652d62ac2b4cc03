//! Small HTTP/1.1 services: one whole request and one whole answer on each connection.

use std::convert::Infallible;

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::MAX_HEADER_BYTES;

const MAX_BODY_BYTES: usize = 64 << 10;

/// A response whose body is all in memory.
pub type Answer = Response<Full<Bytes>>;

/// A document that nobody may cache.
pub fn document(content_type: &'static str, body: impl Into<Bytes>) -> Answer {
    let mut answer = Response::new(Full::new(body.into()));
    let headers = [
        (CONTENT_TYPE, content_type),
        (CACHE_CONTROL, "no-store"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    answer
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    answer
}

/// A failure, with its cause as one line of text.
pub fn failure(status: StatusCode, cause: impl std::fmt::Display) -> Answer {
    let mut answer = document("text/plain; charset=utf-8", format!("{cause}\n"));
    *answer.status_mut() = status;
    answer
}

/// Answers one request on `stream`. The caller sets the deadline.
pub async fn answer<F: Future<Output = Answer>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    handle: impl Fn(Request<Bytes>) -> F,
) {
    let handle = &handle;
    let service = hyper::service::service_fn(move |request: Request<Incoming>| async move {
        let (head, body) = request.into_parts();
        Ok::<_, Infallible>(match Limited::new(body, MAX_BODY_BYTES).collect().await.ok() {
            Some(body) => handle(Request::from_parts(head, body.to_bytes())).await,
            None => failure(
                StatusCode::PAYLOAD_TOO_LARGE,
                format_args!("expected a whole body of at most {MAX_BODY_BYTES} bytes"),
            ),
        })
    });
    let served = http1::Builder::new()
        .timer(TokioTimer::new())
        .keep_alive(false)
        .max_buf_size(MAX_HEADER_BYTES as usize)
        .serve_connection(TokioIo::new(stream), service)
        .await;
    if let Err(error) = served {
        tracing::debug!(%error, "a connection ended");
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn a_request_past_a_limit_reaches_no_handler() {
        for (header, body, status) in
            [(9, MAX_BODY_BYTES, "200"), (9, MAX_BODY_BYTES + 1, "413"), (1 << 16, 0, "431")]
        {
            let (mut client, server) = tokio::io::duplex(1 << 20);
            let mut reply = String::new();
            let padding = "a".repeat(header);
            let content = "a".repeat(body);
            let request = format!(
                "POST / HTTP/1.1\r\nx: {padding}\r\ncontent-length: {body}\r\n\r\n{content}"
            );
            client.write_all(request.as_bytes()).await.unwrap();
            answer(server, async |_| document("text/plain", "")).await;
            client.read_to_string(&mut reply).await.unwrap();
            assert_eq!(reply.split(' ').nth(1), Some(status));
        }
    }
}
