//! The public documents, over real HTTPS on loopback.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use sealroom_identity::{Credentials, Role, Terms};
use sealroom_util::EvidenceKind;
use tokio::net::TcpListener;

use super::scene::Scene;
use crate::federation::Partner;
use crate::rpc::web;

#[tokio::test]
async fn a_request_gets_its_form_or_its_failure() {
    let scene = tokio::task::spawn_blocking(Scene::new).await.unwrap();
    let verifier = Arc::new(scene.open().unwrap());
    for (method, path, accept, status, content_type) in [
        ("GET", "/status/0", "*/*", 200, "application/vc"),
        ("GET", "/status/0", "text/html, application/vc+jwt", 200, "application/vc+jwt"),
        ("GET", "/status/0", "application/vc+cose", 200, "application/vc+cose"),
        ("POST", "/status/0", "*/*", 405, "text/plain"),
        ("GET", "/status/-1", "*/*", 404, "text/plain"),
        ("GET", "/sandbox/x/y/did.json", "*/*", 404, "text/plain"),
        ("GET", "/../trust.pem", "*/*", 404, "text/plain"),
    ] {
        let request = Request::builder().method(method).uri(path).header("accept", accept);
        let answer = web::respond(&verifier, request.body(Bytes::new()).unwrap()).await;
        let actual = answer.headers()["content-type"].to_str().unwrap().split(';').next();
        assert_eq!((answer.status().as_u16(), actual), (status, Some(content_type)), "{path}");
    }
}

#[test]
fn a_partners_new_keys_are_fetched_when_due_and_its_last_ones_outlast_an_outage() {
    let ours = Scene::new();
    let theirs = Scene::new();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let terms = Terms {
        role: Role::Web,
        name: "localhost",
        now: theirs.now,
        lifetime: Duration::from_secs(3600),
    };
    let anchor = Credentials::new_anchor(
        "partner.test".parse().unwrap(),
        EvidenceKind::Simulated,
        theirs.now,
        terms.lifetime,
    )
    .unwrap();
    let pem = anchor.issue(terms).unwrap().to_pem().unwrap();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("https://localhost:{}/spiffe/bundle", listener.local_addr().unwrap().port());
    let served = Arc::new(theirs.open().unwrap());
    runtime.spawn(web::listen(listener, web::acceptor(pem.as_bytes()).unwrap(), served));

    let federation = &ours.verifier.federation;
    let domain = "partner.test".parse().unwrap();
    federation
        .fetch_and_join(&domain, &Partner::new(url, Some(anchor.chain().clone()), None))
        .unwrap();
    let roots_after_refresh = |due: &mut _| {
        federation.refresh(due).unwrap();
        ours.verifier
            .store
            .read(ours.now, |tx| tx.partners().bundle(&domain))
            .unwrap()
            .unwrap()
            .x509_roots()
            .len()
    };
    let mut due = BTreeMap::new();
    assert_eq!(roots_after_refresh(&mut due), 1);
    theirs.installation().rotate(None, theirs.now, Some(Duration::ZERO)).unwrap();
    assert_eq!(roots_after_refresh(&mut due), 1);
    assert_eq!(roots_after_refresh(&mut BTreeMap::new()), 2);
    theirs.execute("DELETE FROM keys");
    assert_eq!(roots_after_refresh(&mut BTreeMap::new()), 2);
}
