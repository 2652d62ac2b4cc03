//! One request, from the workload to its upstream and back. It is parsed, authorised and serialised again,
//! so the upstream frames it as the proxy did. A redirect is only ever passed on.

use http::header::{CONNECTION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HOST, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Version};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use hyper_util::rt::TokioIo;
use sealroom_rules::{Destination, Protocol};
use tokio::io::AsyncWriteExt;
use tokio::sync::OwnedSemaphorePermit;

use crate::consent::Inserted;
use crate::cookies::Exchange;
use crate::inbound::{Session, is_own};
use crate::masking::Masker;
use crate::messages::{Body, Refusal, STREAM_WINDOW_BYTES, drop_hop_headers, holding, whole};
use crate::replay::Replay;
use crate::sigv4::Signed;
use crate::upstream::{self, Route};
use crate::{Io, ambiguity, credentials, masking, urls};

pub(crate) const MAX_AT_ONCE: usize = 96;
pub(crate) const MAX_WAITING_KIB: usize = 16 << 10;
/// So at most 1,024 wait.
const MIN_WAITING_KIB: u64 = 16;
/// What a header takes beside its name and value.
const HEADER_OVERHEAD_BYTES: usize = 64;
/// Its reader waits for the last byte of each message, which a masker would hold back.
const AWS_EVENTS: &[u8] = b"application/vnd.amazon.eventstream";

impl Session {
    /// A request that waits keeps its head in memory, and over HTTP/2 a window of its body.
    async fn await_turn(&self, request: &Request<Body>) -> Result<OwnedSemaphorePermit, Refusal> {
        if let Ok(permit) = self.proxy.requests.take_now(1) {
            return Ok(permit);
        }
        let headers = (request.headers().iter())
            .map(|(name, value)| name.as_str().len() + value.len() + HEADER_OVERHEAD_BYTES);
        let head = upstream::path_of(request.uri()).len() + headers.sum::<usize>();
        let window = if request.version() == Version::HTTP_2 { STREAM_WINDOW_BYTES } else { 0 };
        let body = request.body().size_hint().upper().unwrap_or(u64::MAX).min(window.into());
        let kib = ((head as u64 + body) >> 10).max(MIN_WAITING_KIB);
        let _room = self.proxy.waiting_kib.take_now(kib.try_into().unwrap_or(u32::MAX))?;
        self.proxy.requests.take(1).await
    }

    pub(crate) async fn request(
        &self,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, Refusal> {
        let permit = self.await_turn(&request).await?;
        let is_websocket = request.method() == Method::GET
            && request.version() == Version::HTTP_11
            && request
                .headers()
                .get(UPGRADE)
                .is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"));
        let upgrade = is_websocket.then(|| hyper::upgrade::on(&mut request));
        let (mut head, body) = request.into_parts();
        let policy = self.proxy.policy();
        let (protocol, destination) = self.target(&head)?;
        let (protocol, destination) = match policy.rules.egress.secured(&destination) {
            Some(secure) if protocol == Protocol::Http => (Protocol::Https, secure),
            _ => (protocol, destination),
        };
        let version = head.version;
        let route = Route { protocol, destination, offer_http2: version == Version::HTTP_2 };

        // No rule applies to the workload's own ports.
        let is_own = self.tunnel.is_none() && is_own(&policy, &route.destination);
        if !is_own {
            ambiguity::check_framing_and_target(&head)?;
        }
        let signed =
            credentials::signers(&policy, &route).next().and_then(|_| Signed::parse(&head));
        if !is_own && signed.is_none() {
            ambiguity::drop_dot_segments(&mut head);
        }
        drop_hop_headers(&mut head.headers);
        head.headers.remove(HOST);
        if is_websocket {
            mark_upgrade(&mut head.headers);
        }
        let is_listed = credentials::is_listed(&policy, &route);
        let may_echo = !is_own && (is_listed || self.proxy.echoes.has_any(&route.destination));
        if may_echo {
            masking::ask_for_plain_answer(&mut head.headers);
        }
        let written_head = if is_listed { as_text(&head) } else { Vec::new() };
        let (mut response, mut inserted, written_body) = if is_own {
            let send = async {
                let stream = self.proxy.dial_own_port(&route.destination, &self.origin).await?;
                upstream::send_once(stream, &route, Request::from_parts(head, body)).await
            };
            (send.await.map_err(Refusal::unanswered)?, Inserted::default(), Vec::new())
        } else {
            let (body, inserted) = self.authorise(&policy, &route, &mut head, body, signed).await?;
            let may_repeat = !inserted.is_approved && ambiguity::is_plain_read(&head, &body);
            let replay = Replay::new(body);
            let sent = self.pool.send(&self.proxy, &policy, &route, head, &replay, may_repeat);
            (sent.await?, inserted, replay.into_read())
        };

        if may_echo {
            masking::require_plain_answer(&response)?;
        }
        let is_compressed = masking::is_compressed(response.headers());
        drop_hop_headers(response.headers_mut());
        if is_listed {
            let jar = &self.proxy.echoes.cookies;
            let written = &[&written_head[..], &written_body];
            let exchange = Exchange { site: &route.destination, origin: &self.origin, written };
            jar.take(&policy, &exchange, &mut inserted, response.headers_mut())?;
        }
        for (surrogate, value) in &inserted.secrets {
            urls::restore_in_redirect(
                surrogate,
                value.expose().trim_ascii(),
                response.headers_mut(),
            );
        }
        let Inserted { signature, cookies, .. } = inserted;
        let masker = || {
            (may_echo || signature.is_some()).then(|| {
                let masker = Masker::new(&self.proxy.echoes, &route.destination);
                masker.with(signature.as_deref(), &cookies)
            })
        };
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let ours = upgrade.ok_or_else(|| {
                Refusal::denied(
                    "the upstream switched protocols, although the request asked for no upgrade",
                )
            })?;
            let theirs = hyper::upgrade::on(&mut response);
            mark_upgrade(response.headers_mut());
            let masker = masker();
            self.after_upgrade(ours, |stream| async move {
                if let Ok(upstream) = theirs.await {
                    drop(relay_websocket(stream, TokioIo::new(upstream), masker).await);
                }
            });
        }
        *response.version_mut() = version;
        let is_served =
            response.status().is_success() || response.status() == StatusCode::NOT_MODIFIED;
        let is_events =
            response.headers().get(CONTENT_TYPE).is_some_and(|it| it.as_bytes() == AWS_EVENTS);
        let response = match masker() {
            // Only the signature is at stake here, and AWS quotes one that it refuses.
            Some(masker) if !may_echo && (is_compressed || is_served && is_events) => {
                masker.mask_headers(response.headers_mut());
                if is_served {
                    response.map(BodyExt::boxed)
                } else {
                    response.headers_mut().remove(CONTENT_ENCODING);
                    response.headers_mut().remove(CONTENT_LENGTH);
                    response.map(|_| whole(""))
                }
            }
            Some(masker) => masker.mask(response),
            None => response.map(BodyExt::boxed),
        };
        Ok(response.map(|body| holding(body, permit)))
    }

    /// The tunnel, the request's line and its `Host` must all name one destination.
    fn target(&self, head: &Parts) -> Result<(Protocol, Destination), Refusal> {
        let scheme = head.uri.scheme_str().map(|scheme| {
            [Protocol::Https, Protocol::Http].into_iter().find(|it| it.to_string() == scheme)
        });
        let protocol = match (&self.tunnel, scheme) {
            (Some((protocol, _)), _) if scheme.is_none_or(|named| named == Some(*protocol)) => {
                *protocol
            }
            (None, Some(Some(protocol))) => protocol,
            _ => {
                return Err(Refusal::malformed(
                    "expected CONNECT or an absolute URL, or in a tunnel that tunnel's scheme",
                ));
            }
        };
        let hosts = head.headers.get_all(HOST).iter().map(|host| host.to_str().unwrap_or_default());
        let mut named = head
            .uri
            .authority()
            .map(|it| it.as_str())
            .into_iter()
            .chain(hosts)
            .map(|text| Destination::parse(text, protocol).map_err(Refusal::malformed));
        let first = named.next().transpose()?;
        let destination = match (&self.tunnel, &first) {
            // All the names of the loopback lead to one listener.
            (Some((_, fixed)), Some(first))
                if fixed.host.is_local() && first.host.is_local() && fixed.port == first.port =>
            {
                first.clone()
            }
            (Some((_, destination)), _) | (None, Some(destination)) => destination.clone(),
            (None, None) => return Err(Refusal::malformed("the URL has no host")),
        };
        for other in first.map(Ok).into_iter().chain(named) {
            let other = other?;
            if other != destination {
                return Err(Refusal::denied(format_args!(
                    "expected a Host of {destination}, where this connection leads, found {other}"
                )));
            }
        }
        Ok((protocol, destination))
    }
}

/// The target and the values of the headers, one to a line.
fn as_text(head: &Parts) -> Vec<u8> {
    let target = upstream::path_of(&head.uri).as_bytes();
    let lines = std::iter::once(target).chain(head.headers.values().map(HeaderValue::as_bytes));
    Vec::from_iter(lines).join(&b'\n')
}

async fn relay_websocket(
    mut own: impl Io,
    mut upstream: impl Io,
    masker: Option<Masker>,
) -> std::io::Result<()> {
    let Some(masker) = masker else {
        return tokio::io::copy_bidirectional(&mut own, &mut upstream).await.map(drop);
    };
    let (mut from_own, to_own) = tokio::io::split(own);
    let (from_upstream, mut to_upstream) = tokio::io::split(upstream);
    let outward = async {
        tokio::io::copy(&mut from_own, &mut to_upstream).await?;
        to_upstream.shutdown().await
    };
    tokio::try_join!(outward, masker.copy(from_upstream, to_own)).map(drop)
}

fn mark_upgrade(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}
