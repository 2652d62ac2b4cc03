//! The one check that lets a request out, and puts the real credentials in.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::HeaderMap;
use http::header::UPGRADE;
use http::request::Parts;
use http_body_util::{BodyExt, Limited};
use hyper::body::Body as _;
use sealroom_proto::SecretValue;
use sealroom_rules::{Action, Details, Subject, WEBSOCKET};
use sealroom_util::Sha256Digest;
use tokio::sync::OwnedSemaphorePermit;

use crate::cookies::Revisions;
use crate::inbound::Session;
use crate::masking::Needle;
use crate::messages::{BODY_DEADLINE, Body, Refusal, holding, whole};
use crate::queues::Queue;
use crate::sigv4::Signed;
use crate::upstream::{self, Route};
use crate::{Consent, Policy, Question, Secret, ambiguity, credentials};

pub(crate) const MAX_HELD_KIB_IN_ALL: usize = 12 << 10;
/// Nothing can change after the decision. The request is copied several times on its way to the verifier.
const FOR_DECISION: Holding = Holding { purpose: "a decision", max_bytes: 1 << 20, copies: 5 };
const FOR_SIGNATURE: Holding = Holding {
    purpose: "an AWS signature, and has no x-amz-content-sha256,",
    max_bytes: 10 << 20,
    copies: 1,
};

/// Why a body is buffered whole, and what that may cost.
struct Holding {
    purpose: &'static str,
    max_bytes: usize,
    copies: usize,
}

/// What has gone into a request, and must be taken out of its response.
#[derive(Default)]
pub(crate) struct Inserted {
    /// Each secret with its surrogate.
    pub(crate) secrets: Vec<(String, SecretValue)>,
    pub(crate) signature: Option<String>,
    /// The needles of the cookies from the jar.
    pub(crate) cookies: Vec<Needle>,
    /// The secrets that those cookies end with.
    pub(crate) behind_cookies: Revisions,
    /// A person or the webhook allowed it, perhaps only once.
    pub(crate) is_approved: bool,
}

impl Session {
    /// Returns the body, and what it has put in `head`.
    pub(crate) async fn authorise(
        &self,
        policy: &Policy,
        route: &Route,
        head: &mut Parts,
        mut body: Body,
        mut signed: Option<Signed>,
    ) -> Result<(Body, Inserted), Refusal> {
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
        ambiguity::check_method(&ruling, head, &body)?;

        let needs_decision = ruling.action != Action::Allow;
        let mut details = None;
        if needs_decision || signed.as_ref().is_some_and(Signed::needs_body) {
            let terms = if needs_decision { FOR_DECISION } else { FOR_SIGNATURE };
            let (bytes, permit) = hold(body, terms, &self.proxy.held_kib).await?;
            signed.iter_mut().for_each(|signed| signed.hash_body(&bytes));
            details = needs_decision.then(|| describe(&head.headers, &bytes));
            body = holding(whole(bytes), permit);
        }

        let signer = signed.as_ref().and_then(|signed| {
            credentials::signers(policy, route)
                .find_map(|(name, it)| Some((name, signed, signed.made_with(&it.text, head)?)))
        });
        let secrets = credentials::used_by_request(policy, route, head, signer.is_some())?;
        let used = || secrets.iter().chain(signer.map(|(name, ..)| name));
        used().try_for_each(|name| self.origin.check_secret(policy, name))?;
        // An earlier sandbox may have sent this destination the secrets that this request does not use, so their
        // values are needed for masking too.
        let needed: Vec<_> = credentials::brokered_for(policy, route)
            .filter(|(name, it)| {
                used().any(|used| used == *name)
                    || it.brokering.is_sent()
                        && !self.proxy.echoes.has_secret(destination, name, it)
            })
            .map(|(name, _)| name.clone())
            .collect();
        let is_brokered = used().next().is_some() || ruling.token_exchange.is_some();
        let mut inserted = Inserted { is_approved: needs_decision, ..Inserted::default() };
        let jar = &self.proxy.echoes.cookies;
        let has_cookies = credentials::is_listed(policy, route)
            && jar.swap(policy, destination, &self.origin, &mut inserted, &mut head.headers)?;
        if (is_brokered || has_cookies) && ambiguity::is_trace(head) {
            return Err(Refusal::denied("TRACE would echo a credential"));
        }
        if !needs_decision && !is_brokered && needed.is_empty() {
            return Ok((body, inserted));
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
        let value_of = |name: &str| {
            values
                .get(name)
                .map(|Secret(value)| value)
                .ok_or_else(|| Refusal::denied(format_args!("the verifier did not release {name}")))
        };

        for name in &needed {
            let value = value_of(name.as_str())?;
            let surrogate = &policy.surrogates[name];
            if surrogate.brokering.is_sent() {
                let encodings = credentials::encodings_of(value.expose());
                self.proxy.echoes.remember_secret(destination, name, surrogate, encodings);
            }
            if secrets.contains(name) {
                credentials::swap(surrogate, value, head)?;
                inserted.secrets.push((surrogate.text.clone(), value.clone()));
            }
        }
        if let Some((name, signed, form)) = signer {
            let key = value_of(name.as_str())?.expose().trim_ascii();
            let host = destination.authority(*protocol);
            inserted.signature = Some(signed.sign_again(key, form, &host, head)?);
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
        Ok((body, inserted))
    }
}

async fn hold(
    body: Body,
    Holding { purpose, max_bytes, copies }: Holding,
    budget: &Queue,
) -> Result<(Bytes, OwnedSemaphorePermit), Refusal> {
    let size = body.size_hint().exact().and_then(|it| usize::try_from(it).ok());
    let cost = copies * size.unwrap_or(max_bytes).min(max_bytes) + (64 << 10);
    let permit = budget.take((cost >> 10).try_into().unwrap_or(u32::MAX)).await?;
    let read = async {
        let mut bytes = Vec::with_capacity(size.unwrap_or(0).min(max_bytes));
        let mut body = Limited::new(body, max_bytes);
        while let Some(frame) = body.frame().await {
            bytes.extend_from_slice(&frame.ok()?.into_data().unwrap_or_default());
        }
        Some(bytes)
    };
    match tokio::time::timeout(BODY_DEADLINE, read).await {
        Ok(Some(bytes)) => Ok((bytes.into(), permit)),
        _ => Err(Refusal::denied(format_args!(
            "a request that needs {purpose} has a body of at most {max_bytes} bytes, sent within 30 s"
        ))),
    }
}

/// For the person or webhook that decides on the request.
fn describe(headers: &HeaderMap, body: &[u8]) -> Details {
    let mut headers: Vec<_> = headers
        .iter()
        .map(|(name, value)| (name.to_string(), value.as_bytes().escape_ascii().to_string()))
        .collect();
    headers.sort_by(|one, other| one.0.cmp(&other.0));
    let text = str::from_utf8(body).ok();
    Details {
        headers,
        body_bytes: body.len() as u64,
        body_sha256: Sha256Digest::of(body),
        body: text.unwrap_or_default().to_owned(),
        body_base64: text.is_none().then(|| BASE64_STANDARD.encode(body)),
    }
}
