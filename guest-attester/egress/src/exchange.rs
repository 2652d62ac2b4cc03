//! Trading a JWT SVID for a short-lived token, by RFC 8693.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use http::Request;
use http::header::CONTENT_TYPE;
use http_body_util::{BodyExt, Limited};
use sealroom_proto::SecretValue;
use sealroom_rules::{Destination, Protocol, TokenExchange};
use serde::Deserialize;

use crate::messages::{Refusal, whole};
use crate::replay::Replay;
use crate::upstream::{Pool, Route};
use crate::{Policy, Proxy, lock};

const DEADLINE: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 64 << 10;
const UNSTATED_LIFETIME_SECONDS: u64 = 60;
const MAX_LIFETIME_SECONDS: u64 = 3600;
const MAX_CACHED: usize = 64;

type TokenCache = HashMap<(TokenExchange, Destination), (Arc<SecretValue>, Instant)>;

#[derive(Default)]
pub(crate) struct Tokens(Mutex<TokenCache>);

#[derive(Deserialize)]
struct Answer {
    access_token: String,
    token_type: String,
    expires_in: Option<u64>,
}

impl Tokens {
    pub(crate) fn fresh(
        &self,
        exchange: &TokenExchange,
        destination: &Destination,
    ) -> Option<Arc<SecretValue>> {
        let mut cached = lock(&self.0);
        cached.retain(|_, (_, until)| Instant::now() < *until);
        cached.get(&(exchange.clone(), destination.clone())).map(|(token, _)| Arc::clone(token))
    }
}

impl Proxy {
    /// Nothing that the token service says reaches the workload but its status, since it may quote the SVID.
    pub(crate) async fn exchange(
        &self,
        policy: &Policy,
        exchange: &TokenExchange,
        destination: &Destination,
        svid: Option<SecretValue>,
    ) -> Result<Arc<SecretValue>, Refusal> {
        let failed = |cause: &str| {
            Refusal::failed(
                format_args!("the token service {}", exchange.endpoint),
                &io::Error::other(cause),
            )
        };
        let svid = svid.ok_or_else(|| failed("the verifier issued no SVID"))?;
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange")
            .append_pair("subject_token_type", "urn:ietf:params:oauth:token-type:jwt")
            .append_pair("subject_token", &String::from_utf8_lossy(svid.expose()))
            .append_pair("requested_token_type", "urn:ietf:params:oauth:token-type:access_token")
            .append_pair("resource", &format!("https://{}", destination.authority(Protocol::Https)))
            .extend_pairs(
                [("audience", &exchange.audience), ("scope", &exchange.scope)]
                    .into_iter()
                    .filter_map(|(name, value)| Some((name, value.as_ref()?))),
            )
            .finish();
        let request = Request::post(&exchange.endpoint.path)
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(whole(form));
        let route = Route {
            protocol: Protocol::Https,
            destination: exchange.endpoint.destination.clone(),
            offer_http2: false,
        };
        let ask = async {
            let (head, body) = request.map_err(|_| failed("its path is not valid"))?.into_parts();
            let response =
                Pool::default().send(self, policy, &route, head, &Replay::new(body), false).await?;
            if response.status() != http::StatusCode::OK {
                return Err(failed(&format!("it answered {}", response.status().as_u16())));
            }
            let body = Limited::new(response.into_body(), MAX_ANSWER_BYTES).collect().await.ok();
            let answer =
                body.and_then(|body| serde_json::from_slice::<Answer>(&body.to_bytes()).ok());
            answer
                .filter(|it| it.token_type.eq_ignore_ascii_case("bearer"))
                .ok_or_else(|| failed("its answer holds no bearer token"))
        };
        let answer = tokio::time::timeout(DEADLINE, ask)
            .await
            .map_err(|_| failed("it did not answer in time"))??;
        let lifetime = Duration::from_secs(
            answer.expires_in.unwrap_or(UNSTATED_LIFETIME_SECONDS).min(MAX_LIFETIME_SECONDS),
        );
        let token = Arc::new(SecretValue::new(answer.access_token.into_bytes()));
        let mut cached = lock(&self.tokens.0);
        if cached.len() < MAX_CACHED {
            cached.insert(
                (exchange.clone(), destination.clone()),
                (Arc::clone(&token), Instant::now() + lifetime * 4 / 5),
            );
        }
        Ok(token)
    }
}
