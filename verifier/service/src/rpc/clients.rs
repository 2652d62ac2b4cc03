//! The `Verifier` service, over mutual TLS.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Context;
use sealroom_formats::{Sha256Digest, Timestamp};
use sealroom_identity::{Claim, tls};
use sealroom_proto::v1;
use sealroom_proto::v1::verifier_server::VerifierServer;
use sealroom_rpc::{field, fields};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tonic::{Request, Response, Status};

use super::{MAX_REQUEST_BYTES, blocking, public_key, views};
use crate::access::Caller;
use crate::error::Error;
use crate::ops::{Update, Verifier};
use crate::store::{Change, Definition, IdentityChange, IdentityRules, Workload};

pub(crate) async fn listen(
    listener: TcpListener,
    verifier: Arc<Verifier>,
) -> anyhow::Result<Infallible> {
    let anchors = vec![verifier.anchor.clone()];
    let acceptor = TlsAcceptor::from(tls::grpc_server(&verifier.credentials, anchors.clone())?);
    let service = VerifierServer::new(Service(verifier))
        .max_decoding_message_size(MAX_REQUEST_BYTES + sealroom_reference::MAX_BYTES);
    let authenticate = |stream| {
        let (handshake, anchors, service) =
            (acceptor.accept(stream), anchors.clone(), service.clone());
        async move {
            let stream = handshake.await?;
            let (_, client) =
                tls::client_of(stream.get_ref().1, &anchors).context("not a client")?;
            anyhow::Ok(sealroom_rpc::serve(stream, service, Caller::new(client)?))
        }
    };
    Ok(sealroom_rpc::listen(listener, authenticate).await)
}

struct Service(Arc<Verifier>);

type Reply<T> = Result<Response<T>, Status>;

impl Service {
    async fn answer<T: Send + 'static>(
        &self,
        request: &Request<impl Sync>,
        operation: impl FnOnce(&Verifier, &Caller, Timestamp) -> Result<T, Error> + Send + 'static,
    ) -> Reply<T> {
        let caller = sealroom_rpc::peer::<Caller>(request)?;
        Ok(Response::new(
            blocking(&self.0, move |verifier, now| operation(verifier, &caller, now)).await?,
        ))
    }
}

fn image_update(choice: Option<v1::ImageChoice>) -> Result<Update, Status> {
    let v1::ImageChoice {
        image_id,
        measurements,
        reference_values,
        signers,
        min_version,
        revoke_versions,
    } = choice.unwrap_or_default();
    let signers = signers.iter().map(|der| public_key("signers", der)).collect::<Result<_, _>>()?;
    let pinned =
        || Ok::<_, Status>((field("image_id", &image_id)?, fields("measurements", &measurements)?));
    Ok(Update {
        pinned: (!measurements.is_empty()).then(pinned).transpose()?,
        series: Change {
            document: reference_values,
            signers,
            min_version,
            revoke: revoke_versions,
        },
        ..Update::default()
    })
}

fn identity_change(rules: Option<v1::IdentityRules>) -> Result<IdentityChange, Status> {
    let v1::IdentityRules { lifetime_seconds, audiences, federates_with, peers } =
        rules.unwrap_or_default();
    Ok(IdentityChange {
        lifetime_seconds,
        audiences: audiences.into_iter().collect(),
        federates_with: fields("federates_with", &federates_with)?.into_iter().collect(),
        peers: fields("peers", &peers)?.into_iter().collect(),
    })
}

#[tonic::async_trait]
impl v1::verifier_server::Verifier for Service {
    async fn create_workload(
        &self,
        mut request: Request<v1::CreateWorkloadRequest>,
    ) -> Reply<v1::Workload> {
        let message = std::mem::take(request.get_mut());
        let Update { pinned, series, .. } = image_update(message.image)?;
        if pinned.is_some() != series.is_empty() {
            return Err(Status::invalid_argument(
                "image: expected either measurements, or a signer and signed reference values",
            ));
        }
        // A series fills these in.
        let (image_id, measurements) = pinned.unwrap_or((Sha256Digest::of(&[]), Vec::new()));
        let mut identity = IdentityRules::default();
        identity.apply(identity_change(message.identity)?);
        let workload = Workload {
            name: field("name", &message.name)?,
            definition: Definition {
                owner: sealroom_rpc::peer::<Caller>(&request)?.name().clone(),
                clients: fields("clients", &message.clients)?,
                image_id,
                measurements,
                policy: Some(message.policy).filter(|text| !text.is_empty()),
                series: None,
                identity,
            },
        };
        self.answer(&request, move |verifier, caller, now| {
            views::workload(
                &verifier.define_workload(caller, &workload, &series, message.replace, now)?,
                &verifier.anchor,
            )
        })
        .await
    }

    async fn update_workload(
        &self,
        mut request: Request<v1::UpdateWorkloadRequest>,
    ) -> Reply<v1::Workload> {
        let v1::UpdateWorkloadRequest { name, image, policy, identity } =
            std::mem::take(request.get_mut());
        let name = field("name", &name)?;
        let update =
            Update { policy, identity: identity_change(identity)?, ..image_update(image)? };
        self.answer(&request, move |verifier, caller, now| {
            views::workload(
                &verifier.update_workload(caller, &name, update, now)?,
                &verifier.anchor,
            )
        })
        .await
    }

    async fn get_workload(&self, request: Request<v1::GetWorkloadRequest>) -> Reply<v1::Workload> {
        let name = field("name", &request.get_ref().name)?;
        self.answer(&request, move |verifier, caller, now| {
            views::workload(&verifier.workload(caller, &name, now)?, &verifier.anchor)
        })
        .await
    }

    async fn put_secret(
        &self,
        mut request: Request<v1::PutSecretRequest>,
    ) -> Reply<v1::PutSecretResponse> {
        let message = request.get_mut();
        let (workload, name) =
            (field("workload", &message.workload)?, field("name", &message.name)?);
        let value = message.value.take().unwrap_or_default();
        self.answer(&request, move |verifier, caller, now| {
            verifier
                .put_secret(caller, &workload, &name, &value, now)
                .map(|()| v1::PutSecretResponse {})
        })
        .await
    }

    async fn claim_sandbox(
        &self,
        request: Request<v1::ClaimSandboxRequest>,
    ) -> Reply<v1::SandboxRecord> {
        let message = request.get_ref();
        let claim = Claim {
            sandbox: field("sandbox_id", &message.sandbox_id)?,
            attester_key: public_key("attester_key", &message.attester_key)?,
            workload: field("workload", &message.workload)?,
        };
        let signature = message.signature.clone();
        self.answer(&request, move |verifier, caller, now| {
            Ok(views::sandbox(
                &verifier.claim(caller, claim, &signature, now)?,
                &verifier.anchor,
                now,
            ))
        })
        .await
    }

    async fn get_sandbox(
        &self,
        request: Request<v1::GetSandboxRequest>,
    ) -> Reply<v1::SandboxRecord> {
        let id = field("sandbox_id", &request.get_ref().sandbox_id)?;
        self.answer(&request, move |verifier, caller, now| {
            Ok(views::sandbox(&verifier.sandbox(caller, id, now)?, &verifier.anchor, now))
        })
        .await
    }

    async fn get_identity(
        &self,
        request: Request<v1::GetIdentityRequest>,
    ) -> Reply<v1::GetIdentityResponse> {
        let id = field("sandbox_id", &request.get_ref().sandbox_id)?;
        self.answer(&request, move |verifier, caller, now| {
            let exported = verifier.export_identity(caller, id, now)?;
            Ok(v1::GetIdentityResponse {
                identity: Some(views::identity(exported.identity, &verifier.anchor)),
                svid_roots: exported.bundle.x509_roots().to_vec(),
                status_list: String::from_utf8(exported.status_list).map_err(Error::internal)?,
            })
        })
        .await
    }

    async fn list_sandboxes(
        &self,
        request: Request<v1::ListSandboxesRequest>,
    ) -> Reply<v1::ListSandboxesResponse> {
        let v1::ListSandboxesRequest { page, include_ended } = request.get_ref().clone();
        let after = (!page.is_empty()).then(|| field("page", &page)).transpose()?;
        self.answer(&request, move |verifier, caller, now| {
            let (page, next) = verifier.sandboxes(caller, after, include_ended, now)?;
            let summary = |sandbox| v1::SandboxRecord {
                checks: Vec::new(),
                ..views::sandbox(sandbox, &verifier.anchor, now)
            };
            Ok(v1::ListSandboxesResponse {
                sandboxes: page.iter().map(summary).collect(),
                next_page: next.map(|id| id.to_string()).unwrap_or_default(),
            })
        })
        .await
    }

    async fn revoke_sandbox(
        &self,
        request: Request<v1::RevokeSandboxRequest>,
    ) -> Reply<v1::SandboxRecord> {
        let id = field("sandbox_id", &request.get_ref().sandbox_id)?;
        self.answer(&request, move |verifier, caller, now| {
            Ok(views::sandbox(&verifier.revoke(caller, id, now)?, &verifier.anchor, now))
        })
        .await
    }

    async fn get_refusal(&self, request: Request<v1::GetRefusalRequest>) -> Reply<v1::Refusal> {
        let message = request.get_ref();
        let (workload, id) =
            (field("workload", &message.workload)?, field("sandbox_id", &message.sandbox_id)?);
        self.answer(&request, move |verifier, caller, now| {
            let checks = views::checks(&verifier.refusal(caller, &workload, id, now)?);
            Ok(v1::Refusal { checks, simulated: verifier.anchor.simulated })
        })
        .await
    }
}
