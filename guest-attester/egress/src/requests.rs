//! One request, from the workload to its upstream and back. It is parsed, authorised and serialised again,
//! so the upstream frames it as the proxy did. A redirect is only ever passed on.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{CONNECTION, HOST, TRANSFER_ENCODING, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Version};
use http_body_util::{BodyExt, Limited};
use hyper::body::Body as _;
use hyper_util::rt::TokioIo;
use sealroom_rules::{Action, Destination, Details, Protocol, Subject, WEBSOCKET};
use sealroom_util::Sha256Digest;
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;

use crate::inbound::Session;
use crate::masking::Masker;
use crate::messages::{BODY_DEADLINE, Body, Refusal, drop_hop_headers, holding, whole};
use crate::upstream::{self, Route};
use crate::{Consent, Io, Policy, Question, Secret, credentials, masking};

/// A request that waits for a decision is buffered whole, so that nothing can change after the decision.
const MAX_HELD_BYTES: usize = 1 << 20;
pub(crate) const MAX_HELD_KIB_IN_ALL: usize = 12 << 10;
pub(crate) const MAX_AT_ONCE: usize = 96;
/// Servers and their front ends let these override the host, method or path that the rules checked.
const OVERRIDES: [&str; 11] = [
    "forwarded",
    "x-forwarded-host",
    "x-forwarded-server",
    "x-forwarded-uri",
    "x-host",
    "x-http-host-override",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

impl Session {
    pub(crate) async fn request(
        &self,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, Refusal> {
        let permit = Arc::clone(&self.proxy.request_permits).try_acquire_owned();
        let permit = permit.map_err(|_| {
            Refusal::busy(format_args!("a sandbox has at most {MAX_AT_ONCE} requests under way"))
        })?;
        let is_websocket = request.method() == Method::GET
            && request.version() == Version::HTTP_11
            && request
                .headers()
                .get(UPGRADE)
                .is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"));
        let upgrade = is_websocket.then(|| hyper::upgrade::on(&mut request));
        let (mut head, mut body) = request.into_parts();
        let policy = self.proxy.policy();
        let (protocol, destination) = self.target(&head)?;
        let version = head.version;
        let route = Route { protocol, destination, offer_http2: version == Version::HTTP_2 };

        // A connection to one of the workload's own loopback ports, to which no rule applies.
        let own = if self.tunnel.is_none() && protocol == Protocol::Http {
            self.proxy.dial_own_port(&policy, &route.destination, &self.origin).await
        } else {
            None
        };
        if own.is_none() {
            refuse_ambiguity(&head, &body)?;
        }
        drop_hop_headers(&mut head.headers);
        head.headers.remove(HOST);
        if is_websocket {
            mark_upgrade(&mut head.headers);
        }
        let may_echo = own.is_none() && self.may_echo(&policy, &route);
        if may_echo {
            masking::ask_for_plain_answer(&mut head.headers);
        }
        if own.is_none() {
            body = self.authorise(&policy, &route, &mut head, body).await?;
        }
        let request = Request::from_parts(head, body);
        let mut response = match own {
            Some(stream) => upstream::send_once(stream, &route, request).await?,
            None => self.pool.send(&self.proxy, &policy, &route, request).await?,
        };

        let masker = || may_echo.then(|| Masker::new(&self.proxy.echoes, &route.destination));
        if may_echo {
            masking::require_plain_answer(&response)?;
        }
        drop_hop_headers(response.headers_mut());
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

    /// Whether a response could echo a credential: one is sent to this destination, by this sandbox or by
    /// another of its workload.
    fn may_echo(&self, policy: &Policy, route: &Route) -> bool {
        credentials::brokered_for(policy, route).next().is_some()
            || policy.rules.egress.of(&route.destination).any(|rule| rule.token_exchange.is_some())
            || !self.proxy.echoes.at(&route.destination).is_empty()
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
        let destination = match &self.tunnel {
            Some((_, destination)) => destination.clone(),
            None => named.next().ok_or_else(|| Refusal::malformed("the URL has no host"))??,
        };
        for other in named {
            let other = other?;
            if other != destination {
                return Err(Refusal::denied(format_args!(
                    "expected a Host of {destination}, where this connection leads, found {other}"
                )));
            }
        }
        Ok((protocol, destination))
    }

    /// The one check that lets a request out. It puts the real credentials in, and returns the body.
    async fn authorise(
        &self,
        policy: &Policy,
        route: &Route,
        head: &mut Parts,
        mut body: Body,
    ) -> Result<Body, Refusal> {
        let Route { protocol, destination, .. } = route;
        let method =
            if head.headers.contains_key(UPGRADE) { WEBSOCKET } else { head.method.as_str() };
        let method = method.to_owned();
        let path = upstream::path_of(&head.uri).to_owned();
        let ruling = policy.rules.egress.decide(
            *protocol,
            destination,
            Some((&method, &path.parse().map_err(Refusal::malformed)?)),
            &policy.labels,
        );
        let ruling = ruling.map_err(Refusal::denied)?;
        self.origin.check_access(policy, destination)?;

        let secrets = credentials::used_by_request(policy, route, &head.headers, &self.origin)?;
        let is_brokered = !secrets.is_empty() || ruling.token_exchange.is_some();
        if is_brokered && head.method == Method::TRACE {
            return Err(Refusal::denied("TRACE would echo a credential"));
        }
        // An earlier sandbox may have sent this destination the secrets that this request does not use, so their
        // values are needed for masking too.
        let needed: Vec<_> = credentials::brokered_for(policy, route)
            .filter(|(name, it)| {
                secrets.contains(name) || !self.proxy.echoes.has_secret(destination, name, it)
            })
            .map(|(name, _)| name.clone())
            .collect();
        if ruling.action == Action::Allow && !is_brokered && needed.is_empty() {
            return Ok(body);
        }
        let mut details = None;
        if ruling.action != Action::Allow {
            (body, details) = hold(&head.headers, body, &self.proxy.held_kib)
                .await
                .map(|(body, details)| (body, Some(details)))?;
        }
        let token = ruling
            .token_exchange
            .map(|exchange| (exchange, self.proxy.tokens.fresh(exchange, destination)));
        let subject = Subject::Request {
            protocol: *protocol,
            destination: destination.clone(),
            method,
            path,
            details,
        };
        let question = Question {
            subject,
            secrets: needed.clone(),
            wants_svid: matches!(token, Some((_, None))),
        };
        let Consent { secrets: values, svid } = self.proxy.services.consult(question).await?;

        for name in &needed {
            let Secret(value) = values.get(name.as_str()).ok_or_else(|| {
                Refusal::denied(format_args!("the verifier did not release {name}"))
            })?;
            let surrogate = &policy.surrogates[name];
            self.proxy.echoes.remember_secret(
                destination,
                name,
                surrogate,
                credentials::encodings_of(value.expose()),
            );
            if secrets.contains(name) {
                credentials::swap(surrogate, value, &mut head.headers)?;
            }
        }
        if let Some((exchange, cached)) = token {
            let token = match cached {
                Some(token) => token,
                None => {
                    self.proxy.exchange(policy, exchange, destination, svid.map(|it| it.0)).await?
                }
            };
            self.proxy
                .echoes
                .remember(destination, credentials::set_bearer_token(&token, &mut head.headers)?);
        }
        Ok(body)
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

/// hyper has refused lengths that disagree. After a length beside `chunked`, it drops the length and
/// reads no further request.
fn refuse_ambiguity(head: &Parts, body: &Body) -> Result<(), Refusal> {
    let codings: Vec<_> = head.headers.get_all(TRANSFER_ENCODING).iter().collect();
    if codings.len() > 1
        || codings.iter().any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked"))
    {
        return Err(Refusal::malformed("expected no Transfer-Encoding but one `chunked`"));
    }
    // A server that ignores this body would read it as a request.
    if matches!(head.method, Method::GET | Method::HEAD | Method::OPTIONS | Method::TRACE)
        && !body.is_end_stream()
    {
        return Err(Refusal::malformed(format_args!("a {} request has no body", head.method)));
    }
    let is_override = |name: &str| {
        OVERRIDES.contains(&name) || name == "transfer-encoding" || name == "content-length"
    };
    match head.headers.keys().map(|name| name.as_str()).find(|name| {
        OVERRIDES.contains(name) || name.contains('_') && is_override(&name.replace('_', "-"))
    }) {
        Some(name) => Err(Refusal::malformed(format_args!(
            "the header {name} could change what the request means"
        ))),
        None => Ok(()),
    }
}

/// Buffers the body, and describes the request for the person or webhook that decides on it.
async fn hold(
    headers: &HeaderMap,
    body: Body,
    budget: &Arc<Semaphore>,
) -> Result<(Body, Details), Refusal> {
    // The request is copied several times on its way to the verifier.
    let size =
        5 * body.size_hint().exact().unwrap_or(u64::MAX).min(MAX_HELD_BYTES as u64) + (64 << 10);
    let budget =
        Arc::clone(budget).try_acquire_many_owned((size >> 10).try_into().unwrap_or(u32::MAX));
    let budget = budget.map_err(|_| Refusal::busy("too many requests wait for a decision"))?;
    let body = Limited::new(body, MAX_HELD_BYTES);
    let collected =
        tokio::time::timeout(BODY_DEADLINE, body.collect()).await.ok().and_then(Result::ok);
    let bytes = collected.ok_or_else(|| Refusal::denied(format_args!("a request that needs a decision has a body of at most {MAX_HELD_BYTES} bytes, sent within 30 s")))?.to_bytes();
    let mut headers: Vec<_> = headers
        .iter()
        .map(|(name, value)| (name.to_string(), value.as_bytes().escape_ascii().to_string()))
        .collect();
    headers.sort_by(|one, other| one.0.cmp(&other.0));
    let text = str::from_utf8(&bytes).ok();
    let details = Details {
        headers,
        body_bytes: bytes.len() as u64,
        body_sha256: Sha256Digest::of(&bytes),
        body: text.unwrap_or_default().to_owned(),
        body_base64: text.is_none().then(|| BASE64_STANDARD.encode(&bytes)),
    };
    Ok((holding(whole(bytes), budget), details))
}
