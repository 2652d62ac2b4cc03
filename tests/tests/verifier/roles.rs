//! Every method in the gRPC contracts, with every credential and with none.

use std::sync::Arc;

use prost::Message;
use sealroom_identity::{Credentials, tls};
use sealroom_rpc::Transport;
use sealroom_tests::{Caller, Guest, Verifier};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::{Code, Request, Status};

use crate::serving;

/// The methods of the verifier's own services, then those that it serves to every role.
fn methods() -> Vec<String> {
    let sets = [
        sealroom_proto::DESCRIPTORS,
        tonic_health::pb::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET,
    ];
    let mut methods = Vec::new();
    for file in
        sets.into_iter().flat_map(|set| prost_types::FileDescriptorSet::decode(set).unwrap().file)
    {
        for service in &file.service {
            methods.extend(
                service.method.iter().map(|method| {
                    format!("/{}.{}/{}", file.package(), service.name(), method.name())
                }),
            );
        }
    }
    // `Finish` ends the guest that calls it, so it comes last.
    methods.sort_by_key(|method| method.ends_with("/Finish"));
    methods
}

fn callers_of(method: &str) -> &'static str {
    let (service, name) = method.trim_start_matches("/sealroom.v1.").rsplit_once('/').unwrap();
    match (service, name) {
        ("Attestation", _) => "guest",
        ("Administration", "ListRevocations") => "host",
        ("Audit", "GetSalt") => "administrator",
        ("Audit", "ReadLog") => "administrator auditor",
        ("Audit", _) => "administrator client auditor",
        (
            "Verifier",
            "GetWorkload"
            | "ListWorkloadVersions"
            | "ClaimSandbox"
            | "GetSandbox"
            | "ListSandboxes"
            | "ExtendSandbox"
            | "GetIdentity"
            | "RevokeSandbox"
            | "GetWorkspace"
            | "ListWorkspaces"
            | "DeleteWorkspace"
            | "GetRefusal",
        ) => "administrator client",
        ("Verifier" | "Administration", _) => "administrator",
        ("/grpc.health.v1.Health", _) => "administrator client auditor host revoked",
        (_, "ServerReflectionInfo") => "administrator client auditor host",
        _ => "",
    }
}

/// Sends an empty message.
async fn call(link: &Transport, method: &str) -> Result<(), Status> {
    if method.ends_with("/Admit") {
        // An empty request would look like that of an older guest, which is refused.
        let request = sealroom_proto::v1::AdmitRequest {
            revision: sealroom_proto::GUEST_REVISION,
            ..Default::default()
        };
        return sealroom_proto::v1::attestation_client::AttestationClient::new(link.clone())
            .admit(request)
            .await
            .map(drop);
    }
    let mut client = tonic::client::Grpc::new(link.clone());
    let codec = tonic_prost::ProstCodec::<(), ()>::default();
    client.server_streaming(Request::new(()), method.parse().unwrap(), codec).await.map(drop)
}

#[tokio::test]
async fn each_method_is_open_to_just_its_roles() {
    let (verifier, server, owner) = serving(Verifier::UNLIMITED).await;
    let mut links = Vec::new();
    for (name, role) in [
        ("administrator", "administrator"),
        ("client", "client"),
        ("auditor", "auditor"),
        ("host", "host"),
        ("revoked", "administrator"),
    ] {
        links.push((
            name,
            verifier.issue(name, role).connect(server.address("clients")).await.unwrap(),
        ));
    }
    verifier.run(&["client", "revoke", "revoked"]).ok();
    links.push((
        "guest",
        owner.release(&server).await.unwrap().0.connect(server.address("guests")).await.unwrap(),
    ));

    let methods = methods();
    let mut denials = 0;
    assert!(methods.len() > 40);
    for method in &methods {
        let mut admitted = Vec::new();
        for (name, link) in &links {
            match call(link, method).await.map_err(|status| status.code()) {
                Err(Code::PermissionDenied) => denials += usize::from(*name != "guest"),
                Err(Code::Unimplemented) if callers_of(method).is_empty() => {}
                _ => admitted.push(*name),
            }
        }
        assert_eq!(admitted.join(" "), callers_of(method), "{method}");
    }
    let credentials = Credentials::load(&verifier.path("revoked.pem")).unwrap();
    let shut_out =
        Caller { credentials, ..owner }.connect(server.address("clients")).await.unwrap();
    while !shut_out.is_closed() {
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    let rows = verifier.audit(&[]);
    assert_eq!(
        rows.iter().filter(|row| row["event"] == "denied" && !row["client"].is_null()).count(),
        denials
    );
}

#[tokio::test]
async fn with_no_credential_no_method_answers_and_nothing_is_recorded() {
    let (verifier, server, owner) = serving(Verifier::UNLIMITED).await;
    let before = verifier.audit(&[]).len();
    let mut anonymous =
        (*tls::grpc_client(&owner.credentials, tls::Server::Verifier(owner.anchor.clone()))
            .unwrap())
        .clone();
    anonymous.client_auth_cert_resolver = Arc::new(NoCertificate);
    let anonymous = TlsConnector::from(Arc::new(anonymous));
    let outsiders = [
        Credentials::new_pinned("owner").unwrap(),
        Verifier::configured("").init().issue("owner", "administrator").credentials,
    ];
    let mut attempts = 0;
    for method in methods() {
        for listener in ["clients", "guests"].map(|listener| server.address(listener)) {
            let dial = || TcpStream::connect(listener);
            let mut links = vec![
                async { Ok::<_, Status>(Transport::new(dial().await?).await?) }.await,
                async {
                    Ok(Transport::new(
                        anonymous.connect(tls::unnamed_server(), dial().await?).await?,
                    )
                    .await?)
                }
                .await,
            ];
            for credentials in outsiders.iter().cloned() {
                links.push(Caller { credentials, ..owner.clone() }.connect(listener).await);
            }
            attempts += links.len();
            for link in links.into_iter().flatten() {
                // A status that the verifier sent would have no source.
                assert!(
                    std::error::Error::source(&call(&link, &method).await.unwrap_err()).is_some(),
                    "{method}"
                );
            }
        }
    }
    Guest::new(&owner.anchor).connect(server.address("clients")).await.unwrap_err();
    assert_eq!(verifier.audit(&[]).len(), before);
    let counted =
        format!("unauthenticated_connections_total{{listener=\"guests\"}} {}", attempts / 2);
    sealroom_tests::eventually("they are counted", || {
        crate::get(&server, "/metrics").contains(&counted).then_some(())
    });
}

#[derive(Debug)]
struct NoCertificate;

impl tokio_rustls::rustls::client::ResolvesClientCert for NoCertificate {
    fn resolve(
        &self,
        _: &[&[u8]],
        _: &[tokio_rustls::rustls::SignatureScheme],
    ) -> Option<Arc<tokio_rustls::rustls::sign::CertifiedKey>> {
        None
    }

    fn has_certs(&self) -> bool {
        false
    }
}
