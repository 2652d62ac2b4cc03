//! HTTP messages as they pass a proxy, in a call between peers (two sandboxes).

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use http::header::HOST;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Frame;
use sealroom_credentials::http_signature::{HttpRequest, SignatureHeaders};
use sealroom_ipc::CallError;
use sealroom_peer::{Peer, SandboxId};
use sealroom_rpc::plain;
use sealroom_util::Sha256Digest;

pub(super) type Body = BoxBody<Bytes, hyper::Error>;

/// The body of a message on its way in.
pub(super) trait IncomingBody:
    hyper::body::Body<Data = Bytes, Error = hyper::Error> + Send + Sync + 'static
{
}

impl<T: hyper::body::Body<Data = Bytes, Error = hyper::Error> + Send + Sync + 'static> IncomingBody
    for T
{
}

/// The callee's proxy then speaks HTTP/2 to its workload, as the caller's workload did.
pub(super) const WAS_HTTP2: &str = "sealroom-http2";
/// A longer body streams, and its signature has no digest.
pub(super) const MAX_DIGESTED_BYTES: usize = 256 << 10;

const BODY_DEADLINE: Duration = Duration::from_secs(30);

/// An error response that the proxy generates itself.
#[derive(Debug)]
pub(crate) struct Failure {
    pub(super) status: StatusCode,
    cause: String,
}

impl Failure {
    pub(super) fn new(status: StatusCode, cause: impl Display) -> Self {
        Self { status, cause: cause.to_string() }
    }

    pub(super) fn bad_request(cause: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    pub(super) fn refused(cause: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, cause)
    }

    pub(super) fn unreachable(cause: impl Display) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, cause)
    }

    pub(super) fn into_response(self) -> Response<Body> {
        let mut response = plain::failure(self.status, format_args!("sealroom: {}", self.cause));
        // gRPC clients show this, and never a body.
        let message: String = self
            .cause
            .chars()
            .map(|it| if it.is_ascii_graphic() && it != '%' { it } else { ' ' })
            .collect();
        response.headers_mut().extend(
            HeaderValue::try_from(message).map(|it| (HeaderName::from_static("grpc-message"), it)),
        );
        response.map(|body| body.map_err(|never| match never {}).boxed())
    }
}

impl From<Failure> for CallError {
    fn from(failure: Failure) -> Self {
        match failure.status {
            StatusCode::BAD_REQUEST => Self::Invalid(failure.cause),
            _ => Self::Unavailable(failure.cause),
        }
    }
}

/// The sandbox and port that a request is for.
#[derive(Clone, Copy)]
pub(super) struct Address {
    pub(super) sandbox: SandboxId,
    pub(super) port: u16,
}

impl Address {
    pub(super) fn of(head: &Parts) -> Result<Self, Failure> {
        let named = head
            .uri
            .authority()
            .cloned()
            .or_else(|| head.headers.get(HOST)?.as_bytes().try_into().ok());
        let parse = |authority: http::uri::Authority| {
            let sandbox = SandboxId::of_host_name(authority.host())?;
            let port =
                if authority.as_str() == authority.host() { 80 } else { authority.port_u16()? };
            Some(Self { sandbox, port })
        };
        let is_plain = head.uri.path().starts_with('/')
            && matches!(head.uri.scheme_str(), None | Some("http"));
        named.filter(|_| is_plain).and_then(parse).ok_or_else(|| {
            Failure::bad_request("expected a request for http://ID.sandbox.internal:PORT/")
        })
    }

    pub(super) fn authority(self) -> String {
        format!("{}:{}", self.sandbox.host_name(), self.port)
    }

    pub(super) fn url(self, path: &str) -> String {
        format!("http://{}{path}", self.authority())
    }

    /// What the calling sandbox's signature covers.
    pub(super) fn signed_part(self, head: &Parts, body: Option<&Bytes>) -> HttpRequest {
        HttpRequest {
            method: head.method.to_string(),
            url: self.url(path_of(head)),
            body_sha256: body.map(|it| Sha256Digest::of(it)),
            nonce: None,
        }
    }
}

pub(super) fn path_of(head: &Parts) -> &str {
    head.uri.path_and_query().map_or("/", |path| path.as_str())
}

/// Removes the hop-by-hop headers, and any that could be read as a `sealroom-` header.
pub(super) fn scrub(headers: &mut HeaderMap) {
    sealroom_egress::drop_hop_headers(headers);
    // CGI and WSGI read `_` as `-`, and some servers any other punctuation too.
    let is_ours = |name: &str| {
        name.strip_prefix("sealroom").is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
    };
    let ours: Vec<_> = headers.keys().filter(|name| is_ours(name.as_str())).cloned().collect();
    for name in ours {
        headers.remove(name);
    }
}

/// Scrubs the headers, and then adds those that identify the peer.
pub(super) fn identify_peer(headers: &mut HeaderMap, peer: &Peer) -> Result<(), Failure> {
    scrub(headers);
    for (name, value) in [
        ("sealroom-peer-spiffe-id", peer.spiffe_id().map(ToString::to_string).unwrap_or_default()),
        ("sealroom-peer-did", peer.did()),
        ("sealroom-peer-measurement", peer.launch_digest().to_string()),
        ("sealroom-peer-simulated", peer.simulated().to_string()),
    ] {
        headers.insert(name, value.try_into().map_err(Failure::unreachable)?);
    }
    Ok(())
}

/// Leaves these as the only signature, in any spelling.
pub(super) fn set_signature(
    headers: &mut HeaderMap,
    signature: SignatureHeaders,
) -> Result<(), Failure> {
    for (name, value) in [
        ("signature-input", Some(signature.input)),
        ("signature", Some(signature.signature)),
        ("content-digest", signature.content_digest),
    ] {
        let is_alike = |other: &&HeaderName| {
            other.as_str().replace(|it: char| !it.is_alphanumeric(), "-") == name
        };
        for alike in headers.keys().filter(is_alike).cloned().collect::<Vec<_>>() {
            headers.remove(alike);
        }
        if let Some(value) = value {
            headers.insert(name, value.try_into().map_err(Failure::bad_request)?);
        }
    }
    Ok(())
}

/// A body that passes as it comes, with its trailers scrubbed.
pub(super) fn streamed(body: impl IncomingBody) -> Body {
    let scrubbed = |mut frame: Frame<Bytes>| {
        frame.trailers_mut().into_iter().for_each(scrub);
        frame
    };
    body.map_frame(scrubbed).boxed()
}

pub(super) fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed()
}

pub(super) async fn collected(body: impl IncomingBody, limit: usize) -> Result<Bytes, Failure> {
    let collected = tokio::time::timeout(BODY_DEADLINE, Limited::new(body, limit).collect()).await;
    let collected = collected.unwrap_or_else(|late| Err(late.into()));
    let failed = |error| {
        Failure::unreachable(format_args!(
            "expected a whole body of at most {limit} bytes: {error}"
        ))
    };
    Ok(collected.map_err(failed)?.to_bytes())
}

pub(super) fn json(document: &serde_json::Value) -> Response<Body> {
    plain::document("application/json", document.to_string())
        .map(|body| body.map_err(|never| match never {}).boxed())
}

#[cfg(test)]
mod tests {
    use http::header::CONNECTION;

    use http::Request;

    use super::*;

    #[test]
    fn no_spelling_of_our_headers_passes() {
        let mut headers = HeaderMap::new();
        for name in [
            "Sealroom-Peer-Did",
            "sealroom-peer-did",
            "Sealroom_Peer_Did",
            "sealroom.peer.did",
            "Upgrade",
            "x-listed",
            "sealrooms",
            "accept",
        ] {
            headers.append(name.parse::<HeaderName>().unwrap(), HeaderValue::from_static("x"));
        }
        headers.insert(CONNECTION, HeaderValue::from_static("close, X-Listed"));
        scrub(&mut headers);
        let mut kept: Vec<_> = headers.keys().map(HeaderName::as_str).collect();
        kept.sort_unstable();
        assert_eq!(kept, ["accept", "sealrooms"]);
    }

    #[test]
    fn only_one_signature_is_left() {
        let mut headers = HeaderMap::new();
        for name in ["signature", "signature", "signature_input", "content-digest"] {
            headers.append(name, HeaderValue::from_static("forged"));
        }
        let checked =
            SignatureHeaders { input: "a".into(), signature: "b".into(), content_digest: None };
        set_signature(&mut headers, checked).unwrap();
        assert_eq!((headers.len(), headers["signature"].as_bytes()), (2, &b"b"[..]));
    }

    #[test]
    fn a_request_must_name_one_sandbox() {
        let name = SandboxId::from_bytes([1; 16]).host_name();
        let port = |target: &str, host: &str| {
            let request = Request::builder().uri(target).header(HOST, host).body(()).unwrap();
            Address::of(&request.into_parts().0).ok().map(|address| address.port)
        };
        assert_eq!(port("/", &name), Some(80));
        assert_eq!(port(&format!("http://{name}:81/"), "ignored"), Some(81));
        for (target, host) in [
            ("/", "localhost:80"),
            ("/", &format!("{name}:65536")),
            ("/", &format!("{name}.test")),
            (&format!("{name}:80"), &name),
            (&format!("https://{name}/"), &name),
        ] {
            assert_eq!(port(target, host), None, "{target} {host}");
        }
    }
}
