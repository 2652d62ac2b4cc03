//! The public documents (SPIFFE bundle, OIDC keys, DID documents and status lists), over HTTPS.
//! Clients do not authenticate, so each request stays within the limits for unauthenticated
//! connections.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
use http::header::ACCEPT;
use http::{Method, Request, StatusCode};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use sealroom_credentials::vc::Form;
use sealroom_rpc::plain::{self, Answer, document, failure};
use sealroom_util::{Timestamp, file, text};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use zeroize::Zeroizing;

use super::blocking;
use crate::error::Error;
use crate::ops::{OIDC_KEYS_PATH, Verifier};

const MAX_PEM_BYTES: u64 = 64 << 10;
/// Unauthenticated requests may use only this many of the worker threads and database connections
/// that clients also need.
static WORKERS: Semaphore = Semaphore::const_new(2);
const JSON: &str = "application/json";
const DID_JSON: &str = "application/did+json";

/// Reads a key of any common kind and its chain, since a public CA may have issued them.
pub(crate) fn acceptor_from(path: &Path) -> anyhow::Result<TlsAcceptor> {
    acceptor(&Zeroizing::new(file::read(path, MAX_PEM_BYTES)?))
        .with_context(|| path.display().to_string())
}

pub(crate) fn acceptor(pem: &[u8]) -> anyhow::Result<TlsAcceptor> {
    let pem = Zeroizing::new(text::decode(pem)?);
    // The parser's own message could quote the key.
    let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok();
    let chain = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>().ok();
    let (key, chain) =
        key.zip(chain).context("expected a private key and its certificates in PEM")?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&rustls::version::TLS13])?;
    Ok(Arc::new(config.with_no_client_auth().with_single_cert(chain, key)?).into())
}

pub(crate) async fn listen(
    listener: TcpListener,
    acceptor: TlsAcceptor,
    verifier: Arc<Verifier>,
) -> Infallible {
    let answer = |stream| {
        let acceptor = acceptor.clone();
        let verifier = Arc::clone(&verifier);
        async move {
            verifier.limits.connections.take(&TcpStream::peer_addr(&stream)?.ip())?;
            plain::answer(acceptor.accept(stream).await?, |request| respond(&verifier, request))
                .await;
            anyhow::Ok(std::future::ready(()))
        }
    };
    sealroom_rpc::listen(listener, answer).await
}

pub(crate) async fn respond(verifier: &Arc<Verifier>, request: Request<Bytes>) -> Answer {
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        return failure(StatusCode::METHOD_NOT_ALLOWED, "expected GET");
    }
    let permit = WORKERS.acquire().await;
    // The blocking task outlives a dropped connection, so it must own the permit.
    let work = move |verifier: &Verifier, now| {
        let _permit = permit;
        route(verifier, &request, now)
    };
    match blocking(verifier, work).await {
        Ok(answer) => answer,
        Err(error @ (Error::NotFound(_) | Error::NoWorkload(_) | Error::NoSandbox(_))) => {
            failure(StatusCode::NOT_FOUND, error.to_string())
        }
        Err(error) => {
            failure(StatusCode::INTERNAL_SERVER_ERROR, tonic::Status::from(error).message())
        }
    }
}

pub(crate) fn route(
    verifier: &Verifier,
    request: &Request<Bytes>,
    now: Timestamp,
) -> Result<Answer, Error> {
    let unknown = || Error::NotFound("there is no such document".to_owned());
    // A restore may have brought back keys that were dropped after a theft.
    if !request.uri().path().starts_with("/status/")
        && verifier.store.read(now, |tx| tx.epochs().current())?.awaits_confirmation
    {
        return Ok(failure(StatusCode::SERVICE_UNAVAILABLE, "a restore is not confirmed yet"));
    }
    Ok(match request.uri().path() {
        "/spiffe/bundle" => document(JSON, verifier.keys(now)?.bundle().to_json()),
        "/.well-known/openid-configuration" => {
            document(JSON, verifier.oidc_discovery().to_string())
        }
        OIDC_KEYS_PATH => document(JSON, verifier.keys(now)?.bundle().oidc_keys().to_string()),
        "/.well-known/did.json" => document(DID_JSON, verifier.issuer_document(now)?.to_string()),
        path => match path.splitn(6, '/').collect::<Vec<_>>()[..] {
            ["", "sandbox", id, key, "did.json"] => {
                let id = id.parse().map_err(|_| unknown())?;
                document(DID_JSON, verifier.sandbox_document(id, key, now)?)
            }
            ["", "workload", name, "sandboxes"] => {
                let name = name.parse().map_err(|_| unknown())?;
                document("application/octet-stream", verifier.running_sandboxes(&name, now)?)
            }
            ["", "status", list] => {
                let (content_type, form) = wanted_form(request);
                let list = list.parse().map_err(|_| unknown())?;
                document(content_type, verifier.status_list(list, form, now)?)
            }
            _ => return Err(unknown()),
        },
    })
}

fn wanted_form(request: &Request<Bytes>) -> (&'static str, Form) {
    let accept = request.headers().get(ACCEPT).and_then(|value| value.to_str().ok());
    [("application/vc+jwt", Form::Jwt), ("application/vc+cose", Form::Cose)]
        .into_iter()
        .find(|(content_type, _)| accept.is_some_and(|accept| accept.contains(content_type)))
        .unwrap_or(("application/vc", Form::DataIntegrity))
}
