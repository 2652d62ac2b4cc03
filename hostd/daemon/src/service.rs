//! The `Host` service, over mutual TLS. It has no call that acts inside a guest.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;
use sealroom_channel::{MAX_LAUNCH_DOCUMENT_BYTES, Purpose};
use sealroom_identity::{Credentials, tls};
use sealroom_proto::v1::host_server::{Host, HostServer};
use sealroom_proto::v1::{self, Chunk};
use sealroom_proto::{CHUNK_BYTES, SANDBOX_ID_HEADER};
use sealroom_qemu::Shape;
use sealroom_rpc::{field, fields};
use sealroom_util::Timestamp;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status, Streaming};

use crate::access::{Action, Caller};
use crate::images::Images;
use crate::metrics::Metrics;
use crate::retention::Retention;
use crate::storage::Storage;
use crate::tenant::Tenant;
use crate::vms::{Launch, Owner, Vm, Vms};

const MAX_HELD_IMAGES: usize = 256;
const MAX_REQUEST_ID_BYTES: usize = 64;
const MAX_REQUEST_BYTES: usize = 32 * CHUNK_BYTES;

type Reply<T> = Result<Response<T>, Status>;

pub(crate) struct Service {
    pub(crate) images: Arc<Images>,
    pub(crate) retention: Arc<Retention>,
    pub(crate) vms: Arc<Vms>,
    pub(crate) storage: Arc<Storage>,
    pub(crate) metrics: Arc<Metrics>,
}

impl Service {
    pub(crate) async fn listen(
        self,
        listener: TcpListener,
        own: &Credentials,
        tenants: Vec<Arc<Tenant>>,
    ) -> anyhow::Result<Infallible> {
        let anchors: Vec<_> = tenants.iter().map(|tenant| tenant.config.anchor.clone()).collect();
        let acceptor = TlsAcceptor::from(tls::grpc_server(own, anchors.clone())?);
        let known = Arc::new((anchors, tenants));
        let server = HostServer::new(self).max_decoding_message_size(MAX_REQUEST_BYTES);
        Ok(sealroom_rpc::listen(listener, |stream| {
            let handshake = acceptor.accept(stream);
            let known = Arc::clone(&known);
            let server = server.clone();
            async move {
                let stream = handshake.await?;
                let (anchors, tenants) = &*known;
                let (index, certificate) =
                    tls::client_of(stream.get_ref().1, anchors).context("not a tenant's client")?;
                anyhow::Ok(sealroom_rpc::serve(
                    stream,
                    server,
                    Caller { tenant: Arc::clone(&tenants[index]), certificate },
                ))
            }
        })
        .await)
    }

    fn authorised_vm<T>(
        &self,
        request: &Request<T>,
        action: Action,
        sandbox_id: &str,
    ) -> Result<Arc<Vm>, Status> {
        let caller = sealroom_rpc::peer::<Caller>(request)?;
        let id = field("sandbox_id", sandbox_id)?;
        let found = self
            .vms
            .get(id)
            .filter(|vm| caller.sees(&vm.tenant))
            .and_then(|vm| Some((vm.owner()?, vm)));
        let (owner, vm) = found
            .ok_or_else(|| Status::not_found(format!("the VM of sandbox {id} is not running")))?;
        caller.authorise(action, Some((&vm.tenant, &owner.client)), Timestamp::now()).map(|()| vm)
    }
}

fn authorised<T>(request: &Request<T>, action: Action) -> Result<Arc<Caller>, Status> {
    let caller = sealroom_rpc::peer::<Caller>(request)?;
    caller.authorise(action, None, Timestamp::now()).map(|()| caller)
}

#[tonic::async_trait]
impl Host for Service {
    type RelayStream = ReceiverStream<Result<Chunk, Status>>;
    type ReadObjectStream = BoxStream<Chunk>;

    async fn has_image(
        &self,
        request: Request<v1::HasImageRequest>,
    ) -> Reply<v1::HasImageResponse> {
        authorised(&request, Action::UseImages)?;
        let present = self.retention.touch(field("image_id", &request.get_ref().image_id)?)?;
        Ok(Response::new(v1::HasImageResponse { present }))
    }

    async fn put_image(&self, request: Request<Streaming<Chunk>>) -> Reply<v1::PutImageResponse> {
        let tenant = Arc::clone(&authorised(&request, Action::UseImages)?.tenant);
        let quota = (tenant.config.anchor.key.id(), tenant.config.max_image_mib);
        let image_id = self.images.put(quota, request.into_inner()).await?.to_string();
        Ok(Response::new(v1::PutImageResponse { image_id }))
    }

    async fn hold_images(
        &self,
        request: Request<v1::HoldImagesRequest>,
    ) -> Reply<v1::HoldImagesResponse> {
        let caller = authorised(&request, Action::UseImages)?;
        let v1::HoldImagesRequest { workload, image_ids, launch_document, workload_version } =
            request.into_inner();
        if image_ids.len() > MAX_HELD_IMAGES {
            return Err(Status::invalid_argument(format!(
                "a workload keeps at most {MAX_HELD_IMAGES} images"
            )));
        }
        let workload = field("workload", &workload)?;
        let ids = fields("image_ids", &image_ids)?;
        let latest = ids.last().and_then(|id| self.images.open(*id).ok());
        self.vms.renew_pools(&caller.tenant, &launch_document, workload_version, latest.as_ref());
        let retention = Arc::clone(&self.retention);
        let held = tokio::task::spawn_blocking(move || retention.hold(&caller, &workload, &ids));
        held.await.map_err(std::io::Error::from)??;
        Ok(Response::new(v1::HoldImagesResponse {}))
    }

    async fn launch(&self, request: Request<v1::LaunchRequest>) -> Reply<v1::LaunchResponse> {
        let caller = authorised(&request, Action::Launch)?;
        let v1::LaunchRequest {
            image_id,
            launch_document: document,
            vcpus,
            memory_mib,
            workload_version,
            request_id,
            disk_mib,
        } = request.into_inner();
        if document.len() > MAX_LAUNCH_DOCUMENT_BYTES.into()
            || request_id.len() > MAX_REQUEST_ID_BYTES
        {
            return Err(Status::invalid_argument(format!(
                "a launch document has at most {MAX_LAUNCH_DOCUMENT_BYTES} bytes, and a request ID {MAX_REQUEST_ID_BYTES}"
            )));
        }
        let shape = Shape { vcpus, memory_mib, disk_mib };
        shape.check().map_err(|error| Status::invalid_argument(error.to_string()))?;
        let image_id = field("image_id", &image_id)?;
        self.retention.touch(image_id)?;
        let image = self.images.open(image_id)?;
        image.require_current().map_err(|error| Status::failed_precondition(error.to_string()))?;
        let launch =
            Launch { tenant: Arc::clone(&caller.tenant), image, shape, document, workload_version };
        let start = Instant::now();
        let launched =
            self.vms.launch(launch, Owner { client: caller.name().to_owned(), request_id }).await;
        let outcome = match &launched {
            Ok(v1::LaunchResponse { stopped: Some(_), .. }) => "stopped",
            Ok(v1::LaunchResponse { warm: true, .. }) => "warm",
            Ok(_) => "cold",
            Err(_) => "refused",
        };
        self.metrics.count_launch(&caller.tenant, outcome, start.elapsed());
        launched.map(Response::new)
    }

    async fn relay(&self, request: Request<Streaming<Chunk>>) -> Reply<Self::RelayStream> {
        let header =
            request.metadata().get(SANDBOX_ID_HEADER).and_then(|value| value.to_str().ok());
        let vm = self.authorised_vm(&request, Action::Relay, header.unwrap_or_default())?;
        let (guest, permit) = vm.open(Purpose::Client).await?;
        let incoming = request.into_inner().map(|chunk| chunk.map(|chunk| chunk.data));
        let (outgoing, replies) = mpsc::channel(4);
        tokio::spawn(async move {
            // Both ends notice a broken connection for themselves.
            drop(sealroom_rpc::pump(guest, incoming, outgoing, |data| Ok(Chunk { data })).await);
            drop(permit);
        });
        Ok(Response::new(replies.into()))
    }

    async fn read_object(
        &self,
        request: Request<v1::ReadObjectRequest>,
    ) -> Reply<Self::ReadObjectStream> {
        let caller = authorised(&request, Action::UseStorage)?;
        let v1::ReadObjectRequest { storage_prefix, object, offset } = request.get_ref();
        let bytes = self
            .storage
            .get(
                &caller.tenant,
                field("storage_prefix", storage_prefix)?,
                field("object", object)?,
                *offset,
            )
            .await?;
        Ok(Response::new(Box::pin(bytes.map(|data| data.map(|data| Chunk { data })))))
    }

    async fn remove_prefix(
        &self,
        request: Request<v1::RemovePrefixRequest>,
    ) -> Reply<v1::RemovePrefixResponse> {
        let caller = authorised(&request, Action::UseStorage)?;
        self.storage
            .remove(&caller.tenant, field("storage_token", &request.get_ref().storage_token)?)
            .await?;
        Ok(Response::new(v1::RemovePrefixResponse {}))
    }

    async fn stop(&self, request: Request<v1::StopRequest>) -> Reply<v1::StopResponse> {
        let action = if request.get_ref().of_any_client { Action::StopAny } else { Action::Stop };
        let vm = self.authorised_vm(&request, action, &request.get_ref().sandbox_id)?;
        if request.get_ref().in_background {
            vm.begin_stop()
        } else {
            vm.stop().await
        }
        Ok(Response::new(v1::StopResponse {}))
    }
}
