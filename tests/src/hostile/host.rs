//! A `Host` service that lies, in front of a real hostd that runs its VMs.

use std::fs;

use bytes::Bytes;
use sealroom_identity::{Credentials, PublicKey, SandboxId, TrustBundle, tls};
use sealroom_proto::v1::host_client::HostClient;
use sealroom_proto::v1::host_server::{Host, HostServer};
use sealroom_proto::v1::{self, Chunk};
use sealroom_proto::{CHUNK_BYTES, SANDBOX_ID_HEADER};
use sealroom_rpc::Transport;
use tokio::io::DuplexStream;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::Tamper;
use super::records::relay_records;
use crate::Stack;
use crate::verifier::dial;

type Reply<T> = Result<Response<T>, Status>;

/// How the host behaves. Whatever it answers, it never stops a VM and never starts one.
#[derive(Clone, Default)]
pub struct HostBehaviour {
    /// The answer to each launch request. With `None`, the host never answers.
    pub launch: Option<Result<v1::LaunchResponse, Status>>,
    /// The guest that it relays to, whichever was asked for.
    pub relay_to: Option<SandboxId>,
    /// What it does to relayed bytes.
    pub tamper: Option<Tamper>,
    /// If set, the host asks for each image and never reads the upload. Otherwise it claims to have them all.
    pub stalls_uploads: bool,
}

struct HostileHost {
    behaviour: HostBehaviour,
    real: HostClient<Transport>,
}

impl HostBehaviour {
    /// Serves `victim`'s clients with the VMs of `guests`. Returns a `client.toml` that names this
    /// host. Each `Stack` is a local verifier and hostd.
    pub async fn serve(self, victim: &Stack, guests: &Stack) -> std::path::PathBuf {
        let own = Credentials::new_pinned("hostd").unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let real = victim.hostd_addresses();
        let config = fs::read_to_string(victim.state().join("client.toml"))
            .unwrap()
            .replace(&real["address"].to_string(), &format!("'{address}'"))
            .replace(real["key"].as_str().unwrap(), &own.key().public().to_string());
        let path = victim.state().join(format!("hostile-{}.toml", address.port()));
        fs::write(&path, config).unwrap();

        let anchor = TrustBundle::load(&victim.state().join("trust.pem")).unwrap().anchor().clone();
        let acceptor = TlsAcceptor::from(tls::grpc_server(&own, vec![anchor]).unwrap());
        let server = HostServer::new(HostileHost { behaviour: self, real: hostd_of(guests).await });
        tokio::spawn(sealroom_rpc::listen(listener, move |stream| {
            let handshake = acceptor.accept(stream);
            let server = server.clone();
            async { handshake.await.map(|stream| sealroom_rpc::serve(stream, server, ())) }
        }));
        path
    }
}

async fn hostd_of(stack: &Stack) -> HostClient<Transport> {
    let ready = stack.hostd_addresses();
    let owner = Credentials::load(&stack.state().join("owner.pem")).unwrap();
    let key: PublicKey = ready["key"].as_str().unwrap().parse().unwrap();
    let connector = TlsConnector::from(tls::grpc_client(&owner, tls::Server::Pinned(key)).unwrap());
    let socket = dial(ready["address"].as_str().unwrap()).await.unwrap();
    let stream = connector.connect(tls::unnamed_server(), socket).await.unwrap();
    HostClient::new(Transport::new(stream).await.unwrap())
}

/// The bytes of a call that streams both ways.
fn bytes_of<T: Send + 'static>(
    incoming: Streaming<Chunk>,
    outgoing: mpsc::Sender<T>,
    wrap: fn(Bytes) -> T,
) -> DuplexStream {
    let (ours, pumped) = tokio::io::duplex(CHUNK_BYTES);
    let incoming = incoming.map(|chunk| chunk.map(|chunk| chunk.data));
    tokio::spawn(sealroom_rpc::pump(pumped, incoming, outgoing, wrap));
    ours
}

#[tonic::async_trait]
impl Host for HostileHost {
    type RelayStream = ReceiverStream<Result<Chunk, Status>>;
    type ReadObjectStream = tokio_stream::Pending<Result<Chunk, Status>>;

    async fn launch(&self, _: Request<v1::LaunchRequest>) -> Reply<v1::LaunchResponse> {
        let Some(answer) = self.behaviour.launch.clone() else {
            return std::future::pending().await;
        };
        answer.map(Response::new)
    }

    async fn relay(&self, request: Request<Streaming<Chunk>>) -> Reply<Self::RelayStream> {
        let asked = request.metadata().get(SANDBOX_ID_HEADER).unwrap().clone();
        let id = self.behaviour.relay_to.map_or(asked, |id| id.to_string().parse().unwrap());
        let (to_guest, requests) = mpsc::channel(4);
        let (to_client, replies) = mpsc::channel(4);
        let mut onward = Request::new(ReceiverStream::new(requests));
        onward.metadata_mut().insert(SANDBOX_ID_HEADER, id);
        let guest =
            bytes_of(self.real.clone().relay(onward).await?.into_inner(), to_guest, |data| Chunk {
                data,
            });
        let client = bytes_of(request.into_inner(), to_client, |data| Ok(Chunk { data }));
        tokio::spawn(relay_records(client, guest, self.behaviour.tamper.clone()));
        Ok(Response::new(replies.into()))
    }

    async fn stop(&self, _: Request<v1::StopRequest>) -> Reply<v1::StopResponse> {
        Ok(Response::new(v1::StopResponse {}))
    }

    async fn has_image(&self, _: Request<v1::HasImageRequest>) -> Reply<v1::HasImageResponse> {
        Ok(Response::new(v1::HasImageResponse { present: !self.behaviour.stalls_uploads }))
    }

    async fn put_image(&self, _unread: Request<Streaming<Chunk>>) -> Reply<v1::PutImageResponse> {
        std::future::pending().await
    }

    async fn hold_images(
        &self,
        _: Request<v1::HoldImagesRequest>,
    ) -> Reply<v1::HoldImagesResponse> {
        Ok(Response::new(v1::HoldImagesResponse {}))
    }

    async fn read_object(
        &self,
        _: Request<v1::ReadObjectRequest>,
    ) -> Reply<Self::ReadObjectStream> {
        Ok(Response::new(tokio_stream::pending()))
    }

    async fn remove_prefix(
        &self,
        _: Request<v1::RemovePrefixRequest>,
    ) -> Reply<v1::RemovePrefixResponse> {
        Ok(Response::new(v1::RemovePrefixResponse {}))
    }
}
