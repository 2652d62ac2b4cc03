//! Masking credentials that an upstream echoes in its responses, so that the workload never sees them.
//!
//! Only a whole credential is masked, and what is held back never depends on how much of one has arrived.
//! Otherwise a workload that can make a server echo its input could guess the credential, byte by byte.
//! For the same reason cookies, whose values a workload may influence, are sought only once the secrets are masked.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, IF_RANGE, RANGE, SEC_WEBSOCKET_EXTENSIONS,
    SET_COOKIE, TRANSFER_ENCODING,
};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming};
use sealroom_identity::SecretName;
use sealroom_rules::Destination;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use zeroize::Zeroizing;

use crate::boundaries::Boundaries;
use crate::cookies::Jar;
use crate::credentials::Encodings;
use crate::messages::{Body, MAX_BUFFER_BYTES, Refusal};
use crate::{Surrogate, escapes, lock};

/// A shorter value would often match text that is not an echo.
const MIN_BYTES: usize = 4;
const MAX_REMEMBERED: usize = 512;

pub(crate) type Needle = Arc<Zeroizing<Vec<u8>>>;

/// What each destination may echo, in answer to any request.
#[derive(Default)]
pub(crate) struct Echoes {
    /// The byte strings to mask, oldest first.
    needles: Mutex<VecDeque<(Destination, Needle)>>,
    /// The surrogate and the revision of each secret whose value is among `needles`.
    known_secrets: Mutex<HashMap<(Destination, SecretName), (String, u64)>>,
    /// Apart from `needles`, since a workload can have a site set any number of cookies.
    pub(crate) cookies: Jar,
}

impl Echoes {
    pub(crate) fn remember(&self, destination: &Destination, encodings: Encodings) {
        let mut needles = lock(&self.needles);
        for form in encodings.into_iter().filter(|form| form.len() >= MIN_BYTES) {
            needles.retain(|(to, known)| {
                to != destination
                    || aws_lc_rs::constant_time::verify_slices_are_equal(known, &form).is_err()
            });
            needles.push_back((destination.clone(), Arc::new(form)));
        }
        let excess = needles.len().saturating_sub(MAX_REMEMBERED);
        // The next request to such a destination fetches its secrets again.
        for (forgotten, _) in needles.drain(..excess) {
            lock(&self.known_secrets).retain(|(to, _), _| *to != forgotten);
        }
    }

    pub(crate) fn remember_secret(
        &self,
        to: &Destination,
        name: &SecretName,
        surrogate: &Surrogate,
        encodings: Encodings,
    ) {
        self.remember(to, encodings);
        lock(&self.known_secrets)
            .insert((to.clone(), name.clone()), (surrogate.text.clone(), surrogate.revision));
    }

    pub(crate) fn has_secret(
        &self,
        to: &Destination,
        name: &SecretName,
        surrogate: &Surrogate,
    ) -> bool {
        let known_secrets = lock(&self.known_secrets);
        let known = known_secrets.get(&(to.clone(), name.clone()));
        known.is_some_and(|(text, revision)| {
            *text == surrogate.text && *revision == surrogate.revision
        })
    }

    fn at(&self, destination: &Destination) -> Vec<Needle> {
        let needles = lock(&self.needles);
        needles.iter().filter(|(to, _)| to == destination).map(|(_, it)| Arc::clone(it)).collect()
    }

    pub(crate) fn has_any(&self, destination: &Destination) -> bool {
        !self.at(destination).is_empty() || !self.cookies.needles(destination).is_empty()
    }
}

/// An echo can be masked only if it comes whole, and uncompressed.
pub(crate) fn ask_for_plain_answer(headers: &mut HeaderMap) {
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    for name in [
        RANGE.as_str(),
        IF_RANGE.as_str(),
        "request-range",
        SEC_WEBSOCKET_EXTENSIONS.as_str(),
        "grpc-accept-encoding",
    ] {
        headers.remove(name);
    }
}

pub(crate) fn is_compressed(headers: &HeaderMap) -> bool {
    let codings = [
        CONTENT_ENCODING.as_str(),
        TRANSFER_ENCODING.as_str(),
        SEC_WEBSOCKET_EXTENSIONS.as_str(),
        "grpc-encoding",
    ];
    let is_plain = |coding: &HeaderValue| {
        ["", "identity", "chunked"]
            .iter()
            .any(|it| coding.as_bytes().eq_ignore_ascii_case(it.as_bytes()))
    };
    !codings.iter().flat_map(|name| headers.get_all(*name)).all(is_plain)
}

pub(crate) fn require_plain_answer(response: &Response<Incoming>) -> Result<(), Refusal> {
    if response.status() != StatusCode::PARTIAL_CONTENT && !is_compressed(response.headers()) {
        return Ok(());
    }
    Err(Refusal::bad_gateway(
        "the answer is compressed or partial, so a credential in it could not be masked",
    ))
}

/// Whether text may be split after `byte`, which no encoding of a typical credential contains.
fn is_boundary(byte: u8) -> bool {
    !byte.is_ascii_alphanumeric() && !b"-._~+/=:\\%&#;".contains(&byte)
}

/// Whether `text` ends with a full line of base 64, as Ruby, PEM and MIME wrap it.
fn is_wrapping(text: &[u8]) -> bool {
    let is_digit = |it: &&u8| it.is_ascii_alphanumeric() || b"+/".contains(it);
    let line = text.strip_suffix(b"\n").unwrap_or(text);
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    matches!(line.iter().rev().take(77).take_while(is_digit).count(), 60 | 64 | 76)
}

/// The last bytes of a stream, in which an echo may have begun.
#[derive(Default)]
struct Tail {
    /// Needles are sought here, so that the mask of one never hides the start of another.
    raw: Vec<u8>,
    masked: Vec<u8>,
}

impl Tail {
    /// Returns the bytes that no later one can change, or all of them at an end.
    fn push(&mut self, chunk: &[u8], needles: &[Needle], is_end: bool) -> Vec<u8> {
        let window = [&self.raw, chunk].concat();
        let mut masked = [&self.masked, chunk].concat();
        fill(&mut masked, &window, needles);
        let longest =
            needles.iter().map(|it| it.len() * escapes::MAX_ESCAPE_BYTES).max().unwrap_or(0);
        let is_common = needles.iter().all(|it| !it.iter().copied().any(is_boundary));
        let ends_it =
            |byte: &u8| if is_common { is_boundary(*byte) } else { byte.is_ascii_control() };
        let start = window.len().saturating_sub(if is_end { 0 } else { longest });
        let tail_start = (start..window.len())
            .rfind(|at| ends_it(&window[*at]) && !is_wrapping(&window[..=*at]))
            .map_or(start, |at| at + 1);
        *self = Self { raw: window[tail_start..].to_vec(), masked: masked.split_off(tail_start) };
        masked
    }
}

pub(crate) struct Masker {
    echoes: Arc<Echoes>,
    destination: Destination,
    /// The signature of this response's request.
    signature: Option<Needle>,
    /// The cookies of this response and its request, which the jar may forget meanwhile.
    cookies: Vec<Needle>,
    /// Bytes pass through each in turn, with the needles of [`Self::needles`].
    tails: [Tail; 2],
    /// A binary message may end in any byte, and its reader waits for that one.
    messages: Option<Boundaries>,
}

impl Masker {
    pub(crate) fn new(echoes: &Arc<Echoes>, destination: &Destination) -> Self {
        Self {
            echoes: Arc::clone(echoes),
            destination: destination.clone(),
            signature: None,
            cookies: Vec::new(),
            tails: Default::default(),
            messages: None,
        }
    }

    pub(crate) fn with(self, signature: Option<&str>, cookies: &[Needle]) -> Self {
        let signature = signature.map(|it| Arc::new(it.as_bytes().to_vec().into()));
        Self { signature, cookies: cookies.to_vec(), ..self }
    }

    /// Those of secrets, tokens and the signature, and then those of cookies.
    fn needles(&self) -> [Vec<Needle>; 2] {
        let mut secrets = self.echoes.at(&self.destination);
        secrets.extend(self.signature.clone());
        let mut cookies = self.echoes.cookies.needles(&self.destination);
        cookies.extend_from_slice(&self.cookies);
        cookies.sort_by_key(Arc::as_ptr);
        cookies.dedup_by_key(|it| Arc::as_ptr(it));
        [secrets, cookies]
    }

    pub(crate) fn mask(mut self, mut response: Response<Incoming>) -> Response<Body> {
        let kind =
            response.headers().get(CONTENT_TYPE).map(|it| it.as_bytes().to_ascii_lowercase());
        self.messages =
            kind.filter(|it| it.starts_with(b"application/grpc")).map(|_| Boundaries::grpc());
        self.mask_headers(response.headers_mut());
        response.extensions_mut().remove::<hyper::ext::ReasonPhrase>();
        response.map(|body| Masked { body, masker: self, has_ended: false, trailers: None }.boxed())
    }

    /// For a WebSocket, whose server sends its frames as they are.
    pub(crate) async fn copy(
        mut self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        self.messages = Some(Boundaries::websocket());
        let mut buffer = vec![0; MAX_BUFFER_BYTES / 8];
        while let count @ 1.. = from.read(&mut buffer).await? {
            to.write_all(&self.push(&buffer[..count])).await?;
            to.flush().await?;
        }
        to.write_all(&self.finish().unwrap_or_default()).await?;
        to.shutdown().await
    }

    pub(crate) fn mask_headers(&self, headers: &mut HeaderMap) {
        let needles = self.needles();
        for value in headers.values_mut() {
            let mut bytes = value.as_bytes().to_vec();
            for needles in &needles {
                bytes = Tail::default().push(&bytes, needles, true);
            }
            *value = HeaderValue::from_bytes(&bytes).unwrap_or(HeaderValue::from_static("*"));
        }
    }

    fn push(&mut self, chunk: &[u8]) -> Bytes {
        let is_end = self.messages.as_mut().is_some_and(|it| it.ends_after(chunk));
        self.pass(chunk, is_end)
    }

    fn finish(&mut self) -> Option<Bytes> {
        Some(self.pass(&[], true)).filter(|tail| !tail.is_empty())
    }

    fn pass(&mut self, chunk: &[u8], is_end: bool) -> Bytes {
        // A response may outlast the first use of a credential.
        let [secrets, cookies] = self.needles();
        let settled = self.tails[0].push(chunk, &secrets, is_end);
        self.tails[1].push(&settled, &cookies, is_end).into()
    }
}

/// Masks what `raw` has of `needles`. The length stays, so `Content-Length` holds.
fn fill(masked: &mut [u8], raw: &[u8], needles: &[Needle]) {
    for range in needles.iter().flat_map(|needle| escapes::find_all(raw, needle)) {
        masked[range].fill(b'*');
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
        if let Some(trailers) = trailers {
            trailers.remove(SET_COOKIE);
            masker.mask_headers(trailers);
        }
        Poll::Ready(
            masker
                .finish()
                .map(Frame::data)
                .or_else(|| trailers.take().map(Frame::trailers))
                .map(Ok),
        )
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
            && self.masker.tails.iter().all(|it| it.raw.is_empty())
            && self.trailers.is_none()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn masker(needle: &str) -> Masker {
        let masker = Masker::new(&Arc::default(), &"api.test".parse().unwrap());
        masker.echoes.remember(&masker.destination, vec![needle.as_bytes().to_vec().into()]);
        masker
    }

    #[test]
    fn a_message_passes_at_once_and_only_a_word_is_held_back() {
        let mut masker = masker("abcd");
        let passed =
            ["{\"n\": 1}", "line\n", "one xy", "z ab", "cd."].map(|it| masker.push(it.as_bytes()));
        assert_eq!(passed, ["{\"n\": 1}", "line\n", "one ", "xyz ", ""]);
        assert_eq!(masker.finish().unwrap(), "****.");
    }

    #[test]
    fn what_is_learnt_later_is_masked_in_an_open_response() {
        let mut masker = masker("abcd");
        masker.echoes.remember(&masker.destination, vec![b"later".to_vec().into()]);
        assert_eq!(masker.push(b"later "), "***** ");
    }

    #[test]
    fn a_binary_message_is_held_back_until_its_end_and_no_longer() {
        let mut masker = Masker { messages: Some(Boundaries::websocket()), ..masker("abcd") };
        let passed = [&b"\x81\x07a abc"[..], b"dx"].map(|it| masker.push(it));
        assert_eq!(passed, [&b"\x81\x07a "[..], b"****x"]);
    }

    #[test]
    fn a_full_line_of_base_64_waits_for_the_next() {
        let mut masker = masker("abcd");
        let start = "x".repeat(73);
        let passed = [format!("{start}abc\n"), "d ".into()].map(|it| masker.push(it.as_bytes()));
        assert_eq!(passed.concat(), format!("{start}***** ").as_bytes());
    }

    #[test]
    fn a_planted_cookie_tells_nothing_of_a_secret_and_uncovers_none() {
        let text = br#"{"token":"sk-proj-rest"}"#;
        for planted in [r#""token":"s"#, r#""token":"x"#, "sk-proj-"] {
            for size in 1..=text.len() {
                let planted = Arc::new(planted.as_bytes().to_vec().into());
                let mut masker = masker("sk-proj-rest").with(None, &[planted]);
                let mut passed = Vec::from_iter(text.chunks(size).flat_map(|it| masker.push(it)));
                passed.extend(masker.finish().unwrap_or_default());
                assert_eq!(passed, br#"{"token":"************"}"#, "{size}");
            }
        }
    }

    #[test]
    fn a_masked_start_does_not_hide_a_longer_echo() {
        let mut masker = masker("abcdefgh");
        masker.echoes.remember(&masker.destination, vec![b"abcd".to_vec().into()]);
        assert_eq!(["abcde", "fgh "].map(|it| masker.push(it.as_bytes())).concat(), b"******** ");
    }

    proptest! {
            #[test]
            fn no_split_lets_a_whole_echo_through_or_changes_the_rest(
                text in "(a|b|KEY|d| ){0,20}", key in "abcd|ab cd", size in 1..9_usize,
            ) {
    let text = text.replace("KEY", &key);
    let mut masker = masker(&key);
                let pieces: Vec<_> = text.as_bytes().chunks(size).map(|chunk| masker.push(chunk)).collect();
                let passed = String::from_utf8([pieces.concat(), masker.finish().unwrap_or_default().to_vec()].concat()).unwrap();
                prop_assert_eq!(passed, text.replace(&key, &"*".repeat(key.len())));
            }
        }
}
