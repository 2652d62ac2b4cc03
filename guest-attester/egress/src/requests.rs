//! One request, from the workload to its upstream and back. It is parsed, authorised and serialised again,
//! so the upstream frames it as the proxy did. A redirect is only ever passed on.

use http::header::{CONNECTION, HOST, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Version};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use sealroom_rules::{Destination, Protocol};
use tokio::io::AsyncWriteExt;

use crate::consent::Inserted;
use crate::inbound::{Session, is_own};
use crate::masking::Masker;
use crate::messages::{Body, Refusal, drop_hop_headers, holding};
use crate::sigv4::Signed;
use crate::upstream::{self, Route};
use crate::{Io, ambiguity, credentials, masking, urls};

pub(crate) const MAX_AT_ONCE: usize = 96;

impl Session {
    pub(crate) async fn request(
        &self,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, Refusal> {
        let permit = self.proxy.requests.take(1).await?;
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
        let may_echo =
            !is_own && (is_listed || !self.proxy.echoes.at(&route.destination).is_empty());
        if may_echo {
            masking::ask_for_plain_answer(&mut head.headers);
        }
        let (mut response, inserted) = if is_own {
            let send = async {
                let stream = self.proxy.dial_own_port(&route.destination, &self.origin).await?;
                upstream::send_once(stream, &route, Request::from_parts(head, body)).await
            };
            (send.await.map_err(Refusal::unanswered)?, Inserted::default())
        } else {
            let (body, inserted) = self.authorise(&policy, &route, &mut head, body, signed).await?;
            let request = Request::from_parts(head, body);
            (self.pool.send(&self.proxy, &policy, &route, request).await?, inserted)
        };

        if may_echo {
            masking::require_plain_answer(&response)?;
        }
        drop_hop_headers(response.headers_mut());
        if is_listed {
            let jar = &self.proxy.echoes.cookies;
            jar.take(&policy, &route.destination, &self.origin, response.headers_mut())?;
        }
        for (surrogate, value) in &inserted.secrets {
            urls::restore_in_redirect(
                surrogate,
                value.expose().trim_ascii(),
                response.headers_mut(),
            );
        }
        // AWS quotes a signature that it refuses.
        let signature = inserted.signature.filter(|_| may_echo || !response.status().is_success());
        let masker = || {
            (may_echo || signature.is_some()).then(|| {
                Masker::new(&self.proxy.echoes, &route.destination).with(signature.clone())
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
        let response = match masker() {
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
