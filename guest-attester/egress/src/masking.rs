//! Masking echoes of credentials in responses, as a best effort.
//!
//! What is held back never depends on the bytes. Holding back only what looks like the start of a
//! credential would let a workload with any echo guess it, byte by byte.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame, Incoming};
use sealroom_rules::Destination;
use zeroize::Zeroizing;

use crate::credentials::Forms;
use crate::lock;
use crate::messages::Body;

/// A shorter one would mask much that is no echo.
const MIN_BYTES: usize = 4;
const MAX_REMEMBERED: usize = 512;
const STREAM_TYPES: [&str; 5] = ["stream", "grpc", "ndjson", "jsonl", "json-seq"];
const DOWNLOAD_TYPE: &str = "octet-stream";

type Needle = Arc<Zeroizing<Vec<u8>>>;

/// What was sent where, the latest last. A server may echo it in answer to a later request.
#[derive(Default)]
pub(crate) struct Sent(Mutex<VecDeque<(Destination, Needle)>>);

impl Sent {
    pub(crate) fn note(&self, destination: &Destination, forms: Forms) {
        let mut sent = lock(&self.0);
        for form in forms.into_iter().filter(|form| form.len() >= MIN_BYTES) {
            sent.retain(|(to, known)| {
                to != destination
                    || aws_lc_rs::constant_time::verify_slices_are_equal(known, &form).is_err()
            });
            sent.push_back((destination.clone(), Arc::new(form)));
        }
        let excess = sent.len().saturating_sub(MAX_REMEMBERED);
        sent.drain(..excess);
    }

    pub(crate) fn to(&self, destination: &Destination) -> Vec<Needle> {
        lock(&self.0)
            .iter()
            .filter(|(to, _)| to == destination)
            .map(|(_, needle)| Arc::clone(needle))
            .collect()
    }
}

pub(crate) fn mask(mut response: Response<Incoming>, needles: Vec<Needle>) -> Response<Body> {
    if needles.is_empty() {
        return response.map(BodyExt::boxed);
    }
    // The reader of a stream waits for each last byte.
    let kind = response.headers().get(http::header::CONTENT_TYPE).and_then(|it| it.to_str().ok());
    let is_stream = response.body().size_hint().exact().is_none() && kind.is_some_and(names_stream);
    let masker = Masker { needles, tail: Vec::new(), holds_back: !is_stream };
    masker.mask_headers(response.headers_mut());
    response.extensions_mut().remove::<hyper::ext::ReasonPhrase>();
    response.map(|body| Masked { body, masker, has_ended: false, trailers: None }.boxed())
}

fn names_stream(content_type: &str) -> bool {
    let kind = content_type.split(';').next().unwrap_or_default().to_ascii_lowercase();
    !kind.contains(DOWNLOAD_TYPE) && STREAM_TYPES.iter().any(|it| kind.contains(it))
}

struct Masker {
    needles: Vec<Needle>,
    /// The last bytes, in which an echo may have begun.
    tail: Vec<u8>,
    /// Whether the tail is still to be sent. If not, only the rest of such an echo is masked.
    holds_back: bool,
}

impl Masker {
    /// The length stays, so `Content-Length` holds.
    fn masked(&self, bytes: &[u8]) -> Vec<u8> {
        let mut masked = bytes.to_vec();
        for needle in &self.needles {
            memchr::memmem::find_iter(bytes, needle.as_slice())
                .for_each(|at| masked[at..at + needle.len()].fill(b'*'));
        }
        masked
    }

    fn mask_headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut() {
            *value = HeaderValue::from_bytes(&self.masked(value.as_bytes()))
                .unwrap_or(HeaderValue::from_static("*"));
        }
    }

    fn push(&mut self, chunk: &[u8]) -> Bytes {
        let window = [&self.tail, chunk].concat();
        let mut masked = Bytes::from(self.masked(&window));
        let tail_start = window
            .len()
            .saturating_sub(self.needles.iter().map(|it| it.len() - 1).max().unwrap_or(0));
        if self.holds_back {
            self.tail = masked.split_off(tail_start).to_vec();
            return masked;
        }
        self.tail = window[tail_start..].to_vec();
        masked.slice(window.len() - chunk.len()..)
    }

    fn finish(&mut self) -> Option<Bytes> {
        Some(std::mem::take(&mut self.tail).into())
            .filter(|tail: &Bytes| self.holds_back && !tail.is_empty())
    }
}

struct Masked {
    body: Incoming,
    masker: Masker,
    has_ended: bool,
    trailers: Option<HeaderMap>,
}

impl hyper::body::Body for Masked {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        let Self { body, masker, has_ended, trailers } = &mut *self;
        while !*has_ended {
            match ready!(Pin::new(&mut *body).poll_frame(context))
                .transpose()?
                .map(Frame::into_data)
            {
                Some(Ok(chunk)) => return Poll::Ready(Some(Ok(Frame::data(masker.push(&chunk))))),
                Some(Err(frame)) => *trailers = frame.into_trailers().ok(),
                None => *has_ended = true,
            }
        }
        trailers.iter_mut().for_each(|trailers| masker.mask_headers(trailers));
        Poll::Ready(
            masker
                .finish()
                .map(Frame::data)
                .or_else(|| trailers.take().map(Frame::trailers))
                .map(Ok),
        )
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream() && self.masker.tail.is_empty() && self.trailers.is_none()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_download_is_no_stream() {
        for kind in ["Text/Event-Stream; charset=utf-8", "application/grpc+proto", "a/x-ndjson"] {
            assert!(names_stream(kind), "{kind}");
        }
        for kind in ["application/octet-stream", "text/plain; name=stream", "application/json"] {
            assert!(!names_stream(kind), "{kind}");
        }
    }

    proptest! {
        #[test]
        fn no_split_lets_a_whole_echo_through_or_changes_the_rest(text in "(a|b|abcd|d){0,20}", size in 1..9_usize, holds_back: bool) {
            let mut masker = Masker { needles: vec![Arc::new(b"abcd".to_vec().into())], tail: Vec::new(), holds_back };
            let pieces: Vec<_> = text.as_bytes().chunks(size).map(|chunk| masker.push(chunk)).collect();
            prop_assert!(holds_back || pieces.iter().map(Bytes::len).eq(text.as_bytes().chunks(size).map(<[u8]>::len)));
            let passed = String::from_utf8([pieces.concat(), masker.finish().unwrap_or_default().to_vec()].concat()).unwrap();
            prop_assert!(!passed.contains("abcd") && passed.len() == text.len());
            prop_assert!(!holds_back || passed == text.replace("abcd", "****"));
        }
    }
}
