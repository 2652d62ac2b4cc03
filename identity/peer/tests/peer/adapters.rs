//! gRPC through the connector and the acceptor, on loopback.

use std::convert::Infallible;
use std::sync::Arc;

use hyper::body::Incoming;
use sealroom_peer::{Peer, Target};
use tokio::net::TcpListener;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::scene::Domain;

/// Answers every call with the name of its caller.
#[derive(Clone)]
struct WhoAmI;

impl tower_service::Service<http::Request<Incoming>> for WhoAmI {
    type Response = http::Response<tonic::body::Body>;
    type Error = Infallible;
    type Future = std::future::Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(
        &mut self,
        _: &mut std::task::Context<'_>,
    ) -> std::task::Poll<Result<(), Infallible>> {
        Ok(()).into()
    }

    fn call(&mut self, request: http::Request<Incoming>) -> Self::Future {
        let peer = request.extensions().get::<Arc<Peer>>().unwrap();
        std::future::ready(Ok(tonic::Status::not_found(peer.did()).into_http()))
    }
}

#[tokio::test]
async fn a_tonic_client_reaches_only_the_server_that_it_asked_for() {
    let domain = Domain::new(true);
    let caller = domain.vm("job", 1);
    let callee = domain.vm("job", 2);
    let client = caller.endpoint(domain.both("job"));
    let server = callee.endpoint(domain.both("job"));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = tonic::transport::Endpoint::from_shared(format!(
        "http://{}",
        listener.local_addr().unwrap()
    ))
    .unwrap();
    tokio::spawn(async move { server.serve(listener, WhoAmI).await });

    let channel =
        address.connect_with_connector(client.connector(Target::Sandbox(callee.id()))).await;
    let answer = HealthClient::new(channel.unwrap()).check(HealthCheckRequest::default()).await;
    assert_eq!(answer.unwrap_err().message(), caller.subject.id);
    let misled =
        address.connect_with_connector(client.connector(Target::Sandbox(caller.id()))).await;
    assert!(format!("{:?}", misled.unwrap_err()).contains("sandbox_id"));
}
