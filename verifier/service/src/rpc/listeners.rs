//! The two gRPC listeners: clients over mutual TLS, and guests over the attested handshake.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Context;
use futures_util::future::Either;
use http_body_util::BodyExt;
use prometheus_client::metrics::counter::Counter;
use sealroom_identity::tls;
use sealroom_proto::v1::administration_server::{self, AdministrationServer};
use sealroom_proto::v1::attestation_server::AttestationServer;
use sealroom_proto::v1::audit_server::{self, AuditServer};
use sealroom_proto::v1::verifier_server::{self, VerifierServer};
use sealroom_rpc::Router;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, oneshot, watch};
use tokio_rustls::TlsAcceptor;
use tonic::Status;
use tonic::body::Body;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};
use tower_service::Service as _;

use super::authoriser::HEALTH;
use super::watching::Changes;
use super::{Authoriser, MAX_REQUEST_BYTES, Service, blocking, guests};
use crate::access::{Caller, Method};
use crate::error::Error;
use crate::limits::KeyedSemaphore;

/// Changes when the verifier begins to stop. Each connection holds one until it has closed.
pub(crate) type Closing = watch::Receiver<()>;

/// A quarter of the listener's connection limit.
const MAX_CONNECTIONS_PER_KEY: usize = 1024;
/// Each can hold a request and a stream's window in memory.
const MAX_CALLS_PER_KEY: usize = 256;
/// For the services whose requests hold only names and numbers.
const MAX_SMALL_REQUEST_BYTES: usize = 16 << 10;
const CERTIFICATE_CHECK_INTERVAL: Duration = Duration::from_secs(60);
/// How long a revoked client's connection stays open, so that the client can receive the reason.
const CLOSE_DELAY: Duration = Duration::from_secs(2);
/// An evicted guest's connection stays open while its calls finish.
const MAX_CLOSING_GUESTS: usize = 4096;

/// Counts a connection that is dropped before it is accepted, for whatever cause.
struct UnauthenticatedConnection(Option<Counter>);

impl UnauthenticatedConnection {
    fn arrive(
        authoriser: &Authoriser,
        listener: &'static str,
        stream: &TcpStream,
    ) -> anyhow::Result<Self> {
        let unauthenticated = Self(Some(authoriser.metrics.unauthenticated(listener)));
        authoriser.verifier.limits.connections.take(&stream.peer_addr()?.ip())?;
        Ok(unauthenticated)
    }

    fn accept(mut self) {
        self.0 = None;
    }
}

impl Drop for UnauthenticatedConnection {
    fn drop(&mut self) {
        self.0.as_ref().map(Counter::inc);
    }
}

pub(crate) async fn clients(
    listener: TcpListener,
    authoriser: Arc<Authoriser>,
    health: HealthReporter,
    closing: Closing,
) -> anyhow::Result<Infallible> {
    let anchors = vec![authoriser.verifier.anchor.clone()];
    let acceptor =
        TlsAcceptor::from(tls::grpc_server(&authoriser.verifier.credentials, anchors.clone())?);
    let service = Service(Arc::clone(&authoriser.verifier));
    let reflection_builder = || {
        let builder = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(sealroom_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
        let served = [
            verifier_server::SERVICE_NAME,
            administration_server::SERVICE_NAME,
            audit_server::SERVICE_NAME,
            HEALTH,
        ];
        served.into_iter().fold(builder, |builder, name| builder.with_service_name(name))
    };
    let mut verifier = VerifierServer::new(service.clone()).max_decoding_message_size(
        MAX_REQUEST_BYTES + sealroom_reference::MAX_BYTES + sealroom_rules::MAX_BYTES,
    );
    let mut administration =
        AdministrationServer::new(service.clone()).max_decoding_message_size(MAX_REQUEST_BYTES);
    let mut audit = AuditServer::new(service).max_decoding_message_size(MAX_REQUEST_BYTES);
    let mut health = HealthServer::new(HealthService::from_health_reporter(health))
        .max_decoding_message_size(MAX_SMALL_REQUEST_BYTES);
    let mut reflection =
        reflection_builder().build_v1()?.max_decoding_message_size(MAX_SMALL_REQUEST_BYTES);
    let mut older_reflection =
        reflection_builder().build_v1alpha()?.max_decoding_message_size(MAX_SMALL_REQUEST_BYTES);
    let route = move |method: Method, request| match method.service {
        administration_server::SERVICE_NAME => administration.call(request),
        audit_server::SERVICE_NAME => audit.call(request),
        HEALTH => health.call(request),
        "grpc.reflection.v1.ServerReflection" => reflection.call(request),
        "grpc.reflection.v1alpha.ServerReflection" => older_reflection.call(request),
        _ => verifier.call(request),
    };
    let open = Arc::new(KeyedSemaphore::new(MAX_CONNECTIONS_PER_KEY));
    let calls = Arc::new(KeyedSemaphore::new(MAX_CALLS_PER_KEY));
    let authenticate = |stream| {
        let acceptor = acceptor.clone();
        let anchors = anchors.clone();
        let authoriser = Arc::clone(&authoriser);
        let route = route.clone();
        let mut closing = closing.clone();
        let open = Arc::clone(&open);
        let calls = Arc::clone(&calls);
        async move {
            let unauthenticated =
                UnauthenticatedConnection::arrive(&authoriser, "clients", &stream)?;
            let stream = acceptor.accept(stream).await?;
            let caller = Caller::new(
                tls::client_of(stream.get_ref().1, &anchors).context("not a client")?.1,
            )?;
            let key = caller.actor().key;
            let permit = open.try_acquire(key).context("too many connections with one key")?;
            unauthenticated.accept();
            let certificate_invalid =
                until_certificate_invalid(Arc::clone(&authoriser), caller.clone());
            let router = Router(move |request| {
                with_permit(
                    calls.try_acquire(key),
                    Arc::clone(&authoriser).handle(request, route.clone()),
                )
            });
            anyhow::Ok(async move {
                let ending = async {
                    tokio::select! {
                        _ = closing.changed() => {}
                        () = certificate_invalid => {}
                    }
                };
                sealroom_rpc::serve_until(stream, router, caller, ending).await;
                drop(permit);
            })
        }
    };
    Ok(sealroom_rpc::listen(listener, authenticate).await)
}

/// Returns once the caller's certificate is no longer valid. Each call is authorised separately, so
/// this serves only to free a revoked key's connections.
async fn until_certificate_invalid(authoriser: Arc<Authoriser>, caller: Caller) {
    loop {
        let caller = caller.clone();
        let validity = blocking(&authoriser.verifier, move |verifier, now| {
            verifier.store.read(now, |tx| caller.require_valid_certificate(tx))
        });
        if matches!(validity.await, Err(Error::Denied(_))) {
            return tokio::time::sleep(CLOSE_DELAY).await;
        }
        tokio::time::sleep(CERTIFICATE_CHECK_INTERVAL).await;
    }
}

/// Holds `permit` until the whole response has been sent.
async fn with_permit(
    permit: Option<OwnedSemaphorePermit>,
    call: impl Future<Output = Result<http::Response<Body>, Infallible>>,
) -> Result<http::Response<Body>, Infallible> {
    let Some(permit) = permit else {
        let cause = format!("more than {MAX_CALLS_PER_KEY} calls at a time; try again shortly");
        return Ok(Status::resource_exhausted(cause).into_http());
    };
    let holding = move |frame| {
        let _permit = &permit;
        frame
    };
    Ok(call.await?.map(|body| Body::new(body.map_frame(holding))))
}

/// Keeps `max_open` connections and closes the oldest, so that memory does not grow with the number of guests.
pub(crate) async fn guests(
    listener: TcpListener,
    authoriser: Arc<Authoriser>,
    max_open: usize,
    closing: Closing,
) -> anyhow::Result<Infallible> {
    let for_hosts = TlsAcceptor::from(tls::open_server(&authoriser.verifier.credentials)?);
    let open = Arc::new(Mutex::new(VecDeque::<oneshot::Sender<()>>::new()));
    let changes = Changes::follow(Arc::clone(&authoriser.verifier), closing.clone());
    let mut server =
        AttestationServer::new(guests::Guests(Arc::clone(&authoriser.verifier), changes))
            .max_decoding_message_size(MAX_REQUEST_BYTES + sealroom_rules::Subject::MAX_BYTES);
    let route = move |_, request| server.call(request);
    let authenticate = |stream: TcpStream| {
        let for_hosts = for_hosts.clone();
        let authoriser = Arc::clone(&authoriser);
        let open = Arc::clone(&open);
        let route = route.clone();
        let mut closing = closing.clone();
        async move {
            let unauthenticated =
                UnauthenticatedConnection::arrive(&authoriser, "guests", &stream)?;
            let mut first = [0];
            stream.peek(&mut first).await?;
            if first == [sealroom_proto::ASK_FOR_REVOCATIONS] {
                send_revocations(&authoriser, &for_hosts, stream).await?;
                unauthenticated.accept();
                return Ok(Either::Left(std::future::ready(())));
            }
            let check = |presented| guests::check(&authoriser.verifier, presented);
            let (stream, guest) = Box::pin(sealroom_handshake::respond(
                stream,
                &authoriser.verifier.credentials,
                check,
            ))
            .await?;
            unauthenticated.accept();
            let (slot, evicted) = oneshot::channel();
            let mut open = open.lock().unwrap_or_else(PoisonError::into_inner);
            open.retain(|slot| !slot.is_closed());
            if open.len() >= max_open {
                open.pop_front();
            }
            open.push_back(slot);
            let router =
                Router(move |request| Arc::clone(&authoriser).handle(request, route.clone()));
            anyhow::Ok(Either::Right(async move {
                let ending = async {
                    tokio::select! {
                        _ = closing.changed() => {}
                        _ = evicted => {}
                    }
                };
                sealroom_rpc::serve_until(stream, router, guest, ending).await;
            }))
        }
    };
    Ok(sealroom_rpc::listen_up_to(max_open + MAX_CLOSING_GUESTS, listener, authenticate).await)
}

/// Sends the revoked client keys, which like a CRL are not secret. They are served on the guests'
/// listener because every host must already know its address.
async fn send_revocations(
    authoriser: &Authoriser,
    tls: &TlsAcceptor,
    mut stream: TcpStream,
) -> anyhow::Result<()> {
    stream.read_u8().await?;
    let mut stream = tls.accept(stream).await?;
    let keys = blocking(&authoriser.verifier, |verifier, now| {
        verifier.store.read(now, |tx| tx.clients().revoked_keys())
    });
    stream.write_all(keys.await?.join("\n").as_bytes()).await?;
    Ok(stream.shutdown().await?)
}
