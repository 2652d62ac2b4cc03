//! Health, reflection, metrics, traces, limits and stopping.
//!
//! `release` has a fake guest attest, be claimed (taken by the client) and get its secret.

use std::process::Command;
use std::sync::{Arc, Mutex};

use rustix::process::Signal;
use sealroom_proto::v1;
use sealroom_proto::v1::verifier_client::VerifierClient;
use sealroom_rpc::{Transport, plain};
use sealroom_tests::{Guest, Run, Stack, Verifier, eventually, in_ci_or_soak, signal};
use tokio::net::TcpListener;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Request};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;

use crate::{get, serving};

#[tokio::test(flavor = "multi_thread")]
async fn calls_are_counted_and_traced_and_a_stop_finishes_those_under_way() {
    let collector = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let traces = Arc::new(Mutex::new(Vec::new()));
    let (_verifier, server, owner) =
        serving(&format!("traces.otlp = 'http://{}/v1/traces'", collector.local_addr().unwrap()))
            .await;
    let collected = Arc::clone(&traces);
    tokio::spawn(async move {
        loop {
            let keep = |request: http::Request<_>| {
                collected.lock().unwrap().extend(request.into_body());
                std::future::ready(plain::document("application/x-protobuf", ""))
            };
            plain::answer(collector.accept().await.unwrap().0, keep).await;
        }
    });
    owner.release(&server).await.unwrap();
    let link = owner.connect(server.address("clients")).await.unwrap();
    let mut request =
        Request::new(v1::GetWorkloadRequest { name: "unheard-of".into(), version: 0 });
    request.metadata_mut().insert(
        "traceparent",
        format!("00-{}-0101010101010101-01", "5a".repeat(16)).parse().unwrap(),
    );
    VerifierClient::new(link.clone()).get_workload(request).await.unwrap_err();

    let metrics = eventually("the gauges follow", || {
        Some(get(&server, "/metrics")).filter(|text| text.contains("audit_records 7\n"))
    });
    for line in [
        r#"sealroom_verifier_calls_total{method="sealroom.v1.Attestation/Admit",code="Ok"} 1"#,
        r#"sealroom_verifier_calls_total{method="sealroom.v1.Verifier/GetWorkload",code="NotFound"} 1"#,
        r#"call_seconds_count{method="sealroom.v1.Attestation/Enrol"} 1"#,
        r#"evidence="simulated""#,
        "live_sandboxes 1\n",
    ] {
        assert!(metrics.contains(line), "{line} in {metrics}");
    }

    let mut health = HealthClient::new(link.clone())
        .watch(HealthCheckRequest::default())
        .await
        .unwrap()
        .into_inner();
    assert_eq!(health.next().await.unwrap().unwrap().status(), ServingStatus::Serving);
    let (questions, asked) = tokio::sync::mpsc::channel(1);
    let mut answers = ServerReflectionClient::new(link)
        .server_reflection_info(ReceiverStream::new(asked))
        .await
        .unwrap()
        .into_inner();
    signal(server.run.pid(), Signal::TERM);
    assert_eq!(health.next().await.unwrap().unwrap().status(), ServingStatus::NotServing);
    questions
        .send(ServerReflectionRequest {
            host: String::new(),
            message_request: Some(MessageRequest::ListServices(String::new())),
        })
        .await
        .unwrap();
    let services = format!("{:?}", answers.next().await.unwrap().unwrap());
    assert!(
        services.contains("sealroom.v1.Audit") && !services.contains("sealroom.v1.Host"),
        "{services}"
    );
    owner.connect(server.address("clients")).await.unwrap_err();
    drop((health, questions, answers));
    assert_eq!(server.run.finish().code, Some(0));

    let traces = String::from_utf8_lossy(&traces.lock().unwrap()).into_owned();
    assert!(
        ["sealroom.v1.Attestation/Admit", "sealroom-verifier", &"Z".repeat(16)]
            .iter()
            .all(|part| traces.contains(part))
    );
    assert!(!traces.contains("unheard-of"));
}

#[tokio::test]
async fn a_caller_past_its_rate_holds_up_nobody_else() {
    let (verifier, server, owner) = serving("limits.calls_per_second = 2").await;
    let mut greedy = VerifierClient::new(
        verifier.issue("user", "client").connect(server.address("clients")).await.unwrap(),
    );
    while greedy
        .list_sandboxes(v1::ListSandboxesRequest::default())
        .await
        .map_err(|status| assert_eq!(status.code(), Code::ResourceExhausted))
        .is_ok()
    {}
    let link =
        owner.release(&server).await.unwrap().0.connect(server.address("guests")).await.unwrap();
    while Guest::admit(&link, &owner)
        .await
        .map_err(|status| assert_eq!(status.code(), Code::ResourceExhausted))
        .is_ok()
    {}
    owner.release(&server).await.unwrap();
}

#[tokio::test]
async fn a_workload_past_its_rate_does_not_hold_up_its_guests_own_calls() {
    let (_verifier, server, owner) = serving("limits.calls_per_second = 10").await;
    let link =
        owner.release(&server).await.unwrap().0.connect(server.address("guests")).await.unwrap();
    let mut proxy = v1::attestation_client::AttestationClient::new(link.clone());
    while proxy
        .get_date(v1::GetDateRequest::default())
        .await
        .map_err(|status| assert_eq!(status.code(), Code::ResourceExhausted))
        .is_ok()
    {}
    Guest::admit(&link, &owner).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn one_key_holds_only_so_many_calls_and_no_connection_once_it_is_revoked() {
    let (verifier, server, owner) = serving(Verifier::UNLIMITED).await;
    let host = verifier.issue("host", "host");
    let connect = async || host.connect(server.address("clients")).await.unwrap();
    let first = connect().await;
    let second = connect().await;
    let watch = async |link: &Transport| {
        HealthClient::new(link.clone()).watch(HealthCheckRequest::default()).await
    };
    let mut open = Vec::new();
    for link in [&first, &second].into_iter().cycle().take(256) {
        open.push(watch(link).await.unwrap());
    }
    assert_eq!(watch(&second).await.unwrap_err().code(), Code::ResourceExhausted);
    owner.release(&server).await.unwrap();
    open.pop();
    while watch(&second).await.is_err() {}

    verifier.run(&["client", "revoke", "host"]).ok();
    let ending = if in_ci_or_soak(false, true) { first } else { connect().await };
    eventually("the connection ends", || ending.is_closed().then_some(()));
}

#[tokio::test]
async fn connections_are_bounded_in_rate_and_number() {
    let (_verifier, server, owner) =
        serving("limits = { connections_per_second = 2, guest_connections = 2 }").await;
    let guests = [(); 3].map(|()| Guest::new(&owner.anchor));
    let mut links = Vec::new();
    for guest in &guests {
        links.push(guest.enrol(server.address("guests")).await.unwrap());
    }
    while !links[0].is_closed() {
        tokio::task::yield_now().await;
    }
    assert!(!links[1].is_closed() && !links[2].is_closed());
    guests[0].enrol(server.address("guests")).await.unwrap();
    while owner.connect(server.address("clients")).await.is_ok() {}
    assert!(
        get(&server, "/metrics")
            .contains(r#"unauthenticated_connections_total{listener="clients"} 1"#)
    );
}

#[test]
fn public_documents_are_served_over_tls_1_3_alone() {
    let stack = Stack::up();
    let fetch = |highest: &str| {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--show-error", "--fail", "--noproxy", "*", "--tls-max", highest]);
        curl.args(["--connect-to", "::127.0.0.1:", "--cacert", &stack.path("state/trust.pem")]);
        Run::start(curl.arg(stack.web() + "/spiffe/bundle"), b"").finish()
    };
    assert!(fetch("1.3").json()["keys"].is_array());
    fetch("1.2").fails("curl: (35)");
}
