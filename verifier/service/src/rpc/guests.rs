//! The `Attestation` service, inside the attested handshake.

use std::convert::Infallible;
use std::sync::Arc;

use sealroom_handshake::{HandshakeError, Presented, Rejection};
use sealroom_proto::v1;
use sealroom_proto::v1::admit_response::Decision;
use sealroom_proto::v1::attestation_server::{Attestation, AttestationServer};
use tokio::net::TcpListener;
use tonic::{Request, Response, Status};

use super::{MAX_REQUEST_BYTES, blocking};
use crate::access::GuestConnection;
use crate::error::Error;
use crate::ops::{Admitted, RENEWAL_INTERVAL, Verifier};

pub(crate) async fn listen(listener: TcpListener, verifier: Arc<Verifier>) -> Infallible {
    let authenticate = |stream| {
        let verifier = Arc::clone(&verifier);
        async move {
            let check = |presented| check(&verifier, presented);
            let (stream, guest) =
                sealroom_handshake::respond(stream, &verifier.credentials, check).await?;
            let service = AttestationServer::new(Service(verifier))
                .max_decoding_message_size(MAX_REQUEST_BYTES);
            Ok::<_, HandshakeError<Error>>(sealroom_rpc::serve(stream, service, guest))
        }
    };
    sealroom_rpc::listen(listener, authenticate).await
}

async fn check(
    verifier: &Arc<Verifier>,
    presented: Presented,
) -> Result<GuestConnection, Rejection<Error>> {
    let accept = move |verifier: &Verifier, now| {
        let evidence =
            presented.evidence().map_err(|error| Error::GuestRefused(error.to_string()))?;
        verifier.accept_guest(evidence, now)
    };
    blocking(verifier, accept).await.map_err(|error| match &error {
        Error::GuestRefused(reason) => {
            Rejection::telling(Error::GuestRefused(reason.clone()), reason)
        }
        // A refused guest stops for good. A fault of ours must not do that to it.
        _ => Rejection::undecided(error),
    })
}

struct Service(Arc<Verifier>);

#[tonic::async_trait]
impl Attestation for Service {
    async fn enrol(
        &self,
        request: Request<v1::EnrolRequest>,
    ) -> Result<Response<v1::EnrolResponse>, Status> {
        let guest = sealroom_rpc::peer::<GuestConnection>(&request)?;
        let enrol = move |verifier: &Verifier, now| {
            let enrolled = verifier.enrol(&guest, now)?;
            Ok(v1::EnrolResponse {
                date: now.unix(),
                certificates: enrolled.certificates,
                renew_after_seconds: RENEWAL_INTERVAL
                    .as_secs()
                    .try_into()
                    .map_err(Error::internal)?,
                endorsements: enrolled.endorsements,
            })
        };
        Ok(Response::new(blocking(&self.0, enrol).await?))
    }

    async fn admit(
        &self,
        request: Request<v1::AdmitRequest>,
    ) -> Result<Response<v1::AdmitResponse>, Status> {
        let guest = sealroom_rpc::peer::<GuestConnection>(&request)?;
        let v1::AdmitRequest { client_certificates, secrets_revision } = request.into_inner();
        let admit = move |verifier: &Verifier, now| {
            let decision = match verifier.admit(&guest, &client_certificates, secrets_revision, now)
            {
                Ok(admitted) => Decision::Admitted(admission(admitted)),
                Err(Error::Denied(reason)) => Decision::Refused(reason),
                Err(error) => return Err(error),
            };
            Ok(v1::AdmitResponse { date: now.unix(), decision: Some(decision) })
        };
        Ok(Response::new(blocking(&self.0, admit).await?))
    }
}

fn admission(Admitted { revision, secrets }: Admitted) -> v1::Admission {
    let secrets = secrets
        .into_iter()
        .map(|(name, value)| v1::Secret { name: name.to_string(), value: Some(value) });
    v1::Admission { secrets_revision: revision, secrets: secrets.collect() }
}
