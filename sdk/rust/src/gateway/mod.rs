//! Plain gRPC for programs that have only the protos. The gateway does the attesting for them.

mod calls;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use http::header::AUTHORIZATION;
use hyper::body::Incoming;
use sealroom_identity::SandboxId;
use sealroom_proto::v1::gateway_server::{self, GatewayServer};
use sealroom_proto::v1::sandbox_server;
use sealroom_proto::{SANDBOX_ID_HEADER, SecretValue};
use sealroom_rpc::{Grpc, Router, Transport};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tonic::body::Body;
use tonic::{Code, Status};
use tower_service::Service;

use crate::{Client, Error, ErrorKind, Party, Sandbox};

/// Above this, one connection is evicted. Its calls finish, and its next call attests again.
const MAX_CACHED_CONNECTIONS: usize = 256;

/// Serves `sealroom.v1.Gateway` and `sealroom.v1.Sandbox`, with all the rights of its client.
#[derive(Clone)]
pub struct Gateway(Arc<Shared>);

struct Shared {
    client: Client,
    attested: Mutex<HashMap<SandboxId, Transport>>,
}

impl Gateway {
    /// A gateway that acts as `client`.
    pub fn new(client: Client) -> Self {
        Self(Arc::new(Shared { client, attested: Mutex::default() }))
    }

    /// Answers every call on a connection that the caller has authenticated.
    pub async fn serve(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Result<(), Error> {
        sealroom_rpc::serve(stream, self.routes(|_| true)?, ()).await;
        Ok(())
    }

    /// Answers each call that has the header `authorization: Bearer TOKEN`. Nothing here is
    /// encrypted, so `listener` must be on loopback.
    pub async fn listen(
        self,
        listener: TcpListener,
        token: SecretValue,
    ) -> Result<Infallible, Error> {
        let address = listener.local_addr().map_err(Error::input)?;
        if !address.ip().is_loopback() {
            return Err(Error::input(format!(
                "a gateway listens only on loopback, not on {address}"
            )));
        }
        let token = Arc::new(token);
        let authenticate = |stream| {
            let gateway = self.clone();
            let token = Arc::clone(&token);
            let authenticated = Arc::new(Notify::new());
            async move {
                let first_token = Arc::clone(&authenticated);
                let routes = gateway.routes(move |headers| {
                    let presented = headers
                        .get(AUTHORIZATION)
                        .and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
                    let is_valid = presented.is_some_and(|presented| {
                        aws_lc_rs::constant_time::verify_slices_are_equal(presented, token.expose())
                            .is_ok()
                    });
                    is_valid.then(|| authenticated.notify_one()).is_some()
                })?;
                // The connection counts as unauthenticated until its first call with the token.
                let mut serving = Box::pin(sealroom_rpc::serve(stream, routes, ()));
                tokio::select! {
                    () = &mut serving => Err(Error::input("the connection closed without presenting a token")),
                    () = first_token.notified() => Ok(serving),
                }
            }
        };
        Ok(sealroom_rpc::listen(listener, authenticate).await)
    }

    /// Every call is authorised here and nowhere else.
    fn routes<F>(self, is_authorised: F) -> Result<impl Grpc + Send + use<F>, Error>
    where
        F: Fn(&http::HeaderMap) -> bool + Clone + Send,
    {
        let reflection = || {
            let builder = tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(sealroom_proto::DESCRIPTORS);
            builder
                .with_service_name(gateway_server::SERVICE_NAME)
                .with_service_name(sandbox_server::SERVICE_NAME)
        };
        let newer = reflection().build_v1().map_err(Error::input)?;
        let older = reflection().build_v1alpha().map_err(Error::input)?;
        Ok(Router(move |request: http::Request<Incoming>| {
            let gateway = self.clone();
            let mut newer = newer.clone();
            let mut older = older.clone();
            let is_admitted = is_authorised(request.headers());
            async move {
                match request.uri().path().split('/').nth(1).unwrap_or_default() {
                    _ if !is_admitted => Ok(Status::unauthenticated("expected the header `authorization: Bearer TOKEN`, with this gateway's token").into_http()),
                    sandbox_server::SERVICE_NAME => Ok(gateway.forward(request).await.unwrap_or_else(Status::into_http)),
                    "grpc.reflection.v1.ServerReflection" => newer.call(request).await,
                    "grpc.reflection.v1alpha.ServerReflection" => older.call(request).await,
                    _ => GatewayServer::new(gateway).call(request).await,
                }
            }
        }))
    }

    async fn forward(
        &self,
        mut request: http::Request<Incoming>,
    ) -> Result<http::Response<Body>, Status> {
        let id = request.headers().get(SANDBOX_ID_HEADER).and_then(|value| value.to_str().ok());
        let id = sealroom_rpc::field("the header sandbox-id", id.unwrap_or_default())?;
        let cached = self.attested().get(&id).filter(|transport| !transport.is_closed()).cloned();
        let mut transport = match cached {
            Some(transport) => transport,
            None => self.cache(self.0.client.connect(id).await.map_err(status)?),
        };
        request.headers_mut().remove(AUTHORIZATION);
        let response = transport.call(request.map(Body::new)).await;
        match response {
            Ok(response) => Ok(response.map(Body::new)),
            Err(error) => {
                let lost = Error::broken(Party::Sandbox, &*error, &error);
                Err(status(self.0.client.explain_loss(id, lost).await))
            }
        }
    }

    fn cache(&self, sandbox: Sandbox) -> Transport {
        let mut attested = self.attested();
        attested.retain(|_, transport| !transport.is_closed());
        if attested.len() >= MAX_CACHED_CONNECTIONS
            && let Some(any) = attested.keys().next().copied()
        {
            attested.remove(&any);
        }
        attested.insert(sandbox.id(), sandbox.transport.clone());
        sandbox.transport
    }

    fn attested(&self) -> MutexGuard<'_, HashMap<SandboxId, Transport>> {
        self.0.attested.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn status(error: Error) -> Status {
    let code = match error.kind() {
        ErrorKind::Input => Code::InvalidArgument,
        ErrorKind::OutputClosed | ErrorKind::Cancelled => Code::Cancelled,
        ErrorKind::Unavailable(_) => Code::Unavailable,
        ErrorKind::NotFound => Code::NotFound,
        ErrorKind::Conflict => Code::AlreadyExists,
        ErrorKind::Denied => Code::PermissionDenied,
        ErrorKind::Attestation => Code::FailedPrecondition,
        ErrorKind::Boot | ErrorKind::Failed(_) => Code::Internal,
    };
    Status::new(code, error.to_string())
}
