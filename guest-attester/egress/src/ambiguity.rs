//! Requests that a server might read otherwise than the rules did.

use http::header::{CONTENT_TYPE, TRANSFER_ENCODING, UPGRADE};
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{HeaderName, Method};
use hyper::body::Body as _;
use percent_encoding::percent_decode_str;
use sealroom_rules::Ruling;

use crate::messages::{Body, Refusal};
use crate::urls;

/// Servers and their front ends let these override the host or the path that the rules checked.
const TARGET_OVERRIDES: [&str; 8] = [
    "forwarded",
    "x-forwarded-host",
    "x-forwarded-server",
    "x-forwarded-uri",
    "x-host",
    "x-http-host-override",
    "x-original-url",
    "x-rewrite-url",
];
const METHOD_OVERRIDES: [&str; 3] =
    ["x-http-method", "x-http-method-override", "x-method-override"];
const METHOD_PARAMETERS: [&str; 2] = ["_method", "$httpMethod"];
const FRAMING: [&str; 2] = ["content-length", "transfer-encoding"];
const GIT_FETCH: &str = "application/x-git-upload-pack-request";

/// CGI reads `_` in a header's name as `-`.
fn is_among(name: &HeaderName, names: &[&str]) -> bool {
    names.contains(&name.as_str().replace('_', "-").as_str())
}

fn could_change(name: impl std::fmt::Display) -> Refusal {
    Refusal::malformed(format_args!("{name} could change what the request means"))
}

/// A server that ignores such a body would read it as the next request.
pub(crate) fn has_unusual_body(method: &Method, body: &Body) -> bool {
    matches!(*method, Method::GET | Method::HEAD | Method::OPTIONS | Method::TRACE)
        && !body.is_end_stream()
}

/// hyper has refused lengths that disagree. After a length beside `chunked`, it drops the length and
/// reads no further request.
pub(crate) fn check_framing_and_target(head: &Parts) -> Result<(), Refusal> {
    let codings: Vec<_> = head.headers.get_all(TRANSFER_ENCODING).iter().collect();
    if codings.len() > 1
        || codings.iter().any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked"))
    {
        return Err(Refusal::malformed("expected no Transfer-Encoding but one `chunked`"));
    }
    let found = head.headers.keys().find(|name| {
        is_among(name, &TARGET_OVERRIDES) || name.as_str().contains('_') && is_among(name, &FRAMING)
    });
    found.map_or(Ok(()), |name| Err(could_change(format_args!("the header {name}"))))
}

/// apt asks a flat repository for `/./Packages`. The rules and the server both get the path without such segments.
pub(crate) fn drop_dot_segments(head: &mut Parts) {
    if !head.method.is_safe() || !head.uri.path().contains("/./") {
        return;
    }
    let mut target = Vec::from_iter(head.uri.path().split('/').filter(|it| *it != ".")).join("/");
    target.extend(head.uri.query().into_iter().flat_map(|query| ["?", query]));
    if let Ok(target) = PathAndQuery::try_from(target) {
        head.uri = target.into();
    }
}

/// The header or the parameter that may override the method.
fn method_override(head: &Parts) -> Option<String> {
    if let Some(name) = head.headers.keys().find(|name| is_among(name, &METHOD_OVERRIDES)) {
        return Some(format!("the header {name}"));
    }
    let mut names =
        urls::parameters(&head.uri).map(|it| percent_decode_str(it.0).decode_utf8_lossy());
    names.find(|name| METHOD_PARAMETERS.contains(&&**name)).map(|it| format!("the parameter {it}"))
}

/// Whether no server would take it for more than a read.
pub(crate) fn is_plain_read(head: &Parts, body: &Body) -> bool {
    head.method.is_safe() && body.is_end_stream() && method_override(head).is_none()
}

/// Where the rules limit the method, a request does no more than its method says.
pub(crate) fn check_method(ruling: &Ruling<'_>, head: &Parts, body: &Body) -> Result<(), Refusal> {
    if has_unusual_body(&head.method, body)
        && (ruling.depends_on_method || head.headers.contains_key(UPGRADE))
    {
        return Err(Refusal::malformed(format_args!(
            "under a rule that limits the method, a {} request has no body",
            head.method
        )));
    }
    if !ruling.depends_on_method {
        return Ok(());
    }
    if let Some(name) = method_override(head) {
        return Err(could_change(name));
    }
    // An API that takes any last segment as a name would store a form or JSON.
    if ruling.is_git_fetch
        && head.method == Method::POST
        && !head.headers.get_all(CONTENT_TYPE).iter().eq([GIT_FETCH])
    {
        return Err(Refusal::denied(format_args!("a git fetch has the Content-Type {GIT_FETCH}")));
    }
    Ok(())
}

/// Whether a server might answer with the request itself.
pub(crate) fn is_trace(head: &Parts) -> bool {
    head.method == Method::TRACE
        || head.headers.iter().any(|(name, value)| {
            is_among(name, &METHOD_OVERRIDES) && value.as_bytes().eq_ignore_ascii_case(b"trace")
        })
}
