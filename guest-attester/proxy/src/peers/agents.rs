//! The workload's agents on 127.0.0.1, and the documents that the proxy signs or serves for them: A2A agent
//! cards, and the description and discovery pages of the Agent Network Protocol (ANP).

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_TYPE, HOST};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Version};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use sealroom_agents::a2a::{CARD_PATH, Card, UnsignedCard};
use sealroom_agents::anp::{self, DESCRIPTION_PATH, DISCOVERY_PATH};
use sealroom_credentials::MAX_BYTES;
use sealroom_ipc::{AttesterClient, IssuedIdentity};
use serde_json::Value;

use super::messages::{self, Address, Body, Failure};
use crate::CurrentIdentity;

const DOCUMENT_DEADLINE: Duration = Duration::from_secs(20);
const MAX_REPLY_BYTES: usize = 1 << 20;

pub(crate) struct Agents(pub(super) CurrentIdentity);

impl Agents {
    pub(super) fn identity(&self) -> Result<Arc<IssuedIdentity>, Failure> {
        self.0.borrow().clone().ok_or_else(|| Failure::refused("this sandbox has no identity"))
    }

    /// Passes on a request whose headers already identify the peer: the sandbox that calls.
    pub(super) async fn deliver(
        &self,
        address: Address,
        request: Request<Body>,
        as_http2: bool,
    ) -> Result<Response<Body>, Failure> {
        let path = request.uri().path();
        let headers = request.headers();
        let document = match path {
            _ if request.method() != Method::GET => None,
            CARD_PATH => Some(self.signed_card(address, headers).await?.as_json().clone()),
            DISCOVERY_PATH => Some(self.discovery(address, headers).await?),
            _ if path.ends_with(DESCRIPTION_PATH) => {
                Some(self.description(address, path, headers).await?)
            }
            _ => None,
        };
        if let Some(document) = document {
            return Ok(messages::json(&document));
        }
        let (mut head, body) = send(address, request, as_http2).await?.into_parts();
        messages::scrub(&mut head.headers);
        Ok(Response::from_parts(head, messages::streamed(body)))
    }

    pub(crate) async fn card(&self, port: u16) -> Result<Card, Failure> {
        self.signed_card(self.address(port)?, &HeaderMap::new()).await
    }

    pub(crate) async fn post(
        &self,
        port: u16,
        path: &str,
        body: Vec<u8>,
    ) -> Result<(StatusCode, Bytes), Failure> {
        let request = Request::post(path)
            .header(CONTENT_TYPE, "application/json")
            .header("a2a-version", "1.0");
        let request = request.body(messages::whole(body)).map_err(Failure::bad_request)?;
        let (head, body) = send(self.address(port)?, request, false).await?.into_parts();
        Ok((head.status, messages::collected(body, MAX_REPLY_BYTES).await?))
    }

    fn address(&self, port: u16) -> Result<Address, Failure> {
        Ok(Address { sandbox: self.identity()?.subject.spiffe_id.sandbox, port })
    }

    async fn signed_card(
        &self,
        address: Address,
        caller_headers: &HeaderMap,
    ) -> Result<Card, Failure> {
        let served = fetch(address, CARD_PATH, caller_headers).await?;
        let identity = self.identity()?;
        let sign = async {
            let unsigned = UnsignedCard::new(&served, &identity.subject)?;
            let mut signatures = Vec::new();
            for payload in unsigned.payloads() {
                signatures.push(AttesterClient.sign_card(payload).await?);
            }
            anyhow::Ok(unsigned.with_signatures(&signatures)?)
        };
        let card = sign.await;
        card.map_err(|error| Failure::unreachable(format_args!("the agent's card: {error}")))
    }

    async fn description(
        &self,
        address: Address,
        path: &str,
        caller_headers: &HeaderMap,
    ) -> Result<Value, Failure> {
        let did = &self.identity()?.subject.did_wba;
        match fetch(address, path, caller_headers).await {
            Err(failure) if failure.status == StatusCode::NOT_FOUND && path == DESCRIPTION_PATH => {
                Ok(anp::description_of(
                    &self.signed_card(address, caller_headers).await?,
                    &address.url(""),
                    did,
                ))
            }
            served => anp::described_as(&served?, did).map_err(Failure::unreachable),
        }
    }

    async fn discovery(
        &self,
        address: Address,
        caller_headers: &HeaderMap,
    ) -> Result<Value, Failure> {
        match fetch(address, DISCOVERY_PATH, caller_headers).await {
            Err(failure) if failure.status == StatusCode::NOT_FOUND => {
                let description =
                    self.description(address, DESCRIPTION_PATH, caller_headers).await?;
                Ok(anp::discovery_page(&description, &address.url("")))
            }
            served => sealroom_credentials::json::parse(&served?).map_err(Failure::unreachable),
        }
    }
}

/// Gets a whole, plain document, with the headers that identify the caller.
async fn fetch(address: Address, path: &str, caller_headers: &HeaderMap) -> Result<Bytes, Failure> {
    let mut request = Request::get(path).body(messages::whole("")).map_err(Failure::bad_request)?;
    let identifies = |name: &str| {
        ["sealroom-", "signature", "authorization"].iter().any(|start| name.starts_with(start))
    };
    let kept = caller_headers.iter().filter(|(name, _)| identifies(name.as_str()));
    request.headers_mut().extend(kept.map(|(name, value)| (name.clone(), value.clone())));
    let fetch = async {
        let (head, body) = send(address, request, false).await?.into_parts();
        if head.status != StatusCode::OK {
            let status =
                if head.status.is_client_error() { head.status } else { StatusCode::BAD_GATEWAY };
            return Err(Failure::new(
                status,
                format_args!("the agent answers {} for {path}", head.status),
            ));
        }
        messages::collected(body, MAX_BYTES).await
    };
    let late = |_| Failure::unreachable(format_args!("the agent did not serve {path} in time"));
    tokio::time::timeout(DOCUMENT_DEADLINE, fetch).await.map_err(late)?
}

/// Each request has a connection of its own, so no two peers ever share one.
async fn send(
    address: Address,
    request: Request<Body>,
    as_http2: bool,
) -> Result<Response<Incoming>, Failure> {
    let (mut head, body) = request.into_parts();
    let exchange = async {
        let socket = AttesterClient.dial_workload(address.port).await?;
        if as_http2 {
            head.uri = address.url(messages::path_of(&head)).parse()?;
            head.headers.remove(HOST);
            let (mut sender, connection) =
                http2::handshake(TokioExecutor::new(), TokioIo::new(socket)).await?;
            tokio::spawn(connection);
            return Ok(sender.send_request(Request::from_parts(head, body)).await?);
        }
        head.uri = messages::path_of(&head).parse()?;
        head.version = Version::HTTP_11;
        head.headers.insert(HOST, address.authority().try_into()?);
        // A server that left the body unread would take it for another request, with any headers.
        head.headers.insert(CONNECTION, HeaderValue::from_static("close"));
        let (mut sender, connection) =
            http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        anyhow::Ok(sender.send_request(Request::from_parts(head, body)).await?)
    };
    exchange.await.map_err(|error| {
        Failure::unreachable(format_args!("no answer at 127.0.0.1:{}: {error:#}", address.port))
    })
}
