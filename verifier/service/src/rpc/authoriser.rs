//! The checks on every call before its body is read: a known method, the rate limit and the
//! caller's role.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use http::{Request, Response};
use hyper::body::Incoming;
use sealroom_identity::Role;
use sealroom_util::Sha256Digest;
use tonic::body::Body;
use tonic::{Code, Status};

use super::{About, for_client};
use crate::access::{Action, Caller, GuestConnection, Method};
use crate::error::Error;
use crate::ops::Verifier;
use crate::telemetry::{Metrics, Traces};

pub(super) const HEALTH: &str = "grpc.health.v1.Health";

pub(crate) struct Authoriser {
    pub(crate) verifier: Arc<Verifier>,
    pub(crate) metrics: Metrics,
    pub(crate) traces: Option<Traces>,
}

impl Authoriser {
    pub(super) async fn handle<F: Future<Output = Result<Response<Body>, Infallible>>>(
        self: Arc<Self>,
        mut request: Request<Incoming>,
        route: impl FnOnce(Method, Request<Incoming>) -> F,
    ) -> Result<Response<Body>, Infallible> {
        let Some(method) = Method::from_path(request.uri().path()) else {
            return Ok(Status::unimplemented("the verifier has no such method").into_http());
        };
        let start = Instant::now();
        let span = self.traces.as_ref().map(|traces| traces.begin(method, request.headers()));
        request.extensions_mut().insert(method);
        let caller = request.extensions().get().cloned();
        let guest = request.extensions().get().cloned();
        let response = match self.admit(method, caller, guest).await {
            Ok(()) => route(method, request).await?,
            Err(error) => Status::from(error).into_http(),
        };
        // A response with a body has its status in the trailers, and for a unary call that status
        // is always OK.
        let code = response
            .headers()
            .get("grpc-status")
            .map_or(Code::Ok, |code| Code::from_bytes(code.as_bytes()));
        self.metrics.count_call(method.path, code, start.elapsed());
        span.into_iter().for_each(|span| Traces::end(span, code));
        Ok(response)
    }

    async fn admit(
        &self,
        method: Method,
        caller: Option<Arc<Caller>>,
        guest: Option<Arc<GuestConnection>>,
    ) -> Result<(), Error> {
        let calls = &self.verifier.limits.calls;
        match (caller, guest) {
            // Health must answer when the database does not.
            (Some(caller), _) if method.service == HEALTH => calls.take(&caller.actor().key),
            (Some(caller), _) => {
                calls.take(&caller.actor().key)?;
                for_client(
                    &self.verifier,
                    caller,
                    method,
                    About::Domain,
                    move |verifier, caller, now| {
                        verifier
                            .store
                            .read(now, |tx| caller.authorise(tx, Action::Call(method)).map(drop))
                    },
                )
                .await
            }
            (_, Some(guest)) if method.admits(Role::Attester) => {
                // Two budgets, so that a busy workload cannot hold up a save or a renewal.
                let budget = [u8::from(method.is_caused_by_workload())];
                calls.take(&Sha256Digest::of(
                    &[&guest.unverified_id().as_bytes()[..], &budget].concat(),
                ))
            }
            _ => Err(Error::Denied(format!("a guest may not call {}", method.name))),
        }
    }
}
