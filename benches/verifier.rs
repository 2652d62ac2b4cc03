//! The verifier under load, and the audit checker on the log that this leaves.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed benchmark")]

mod support;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{
    ECDSA_P384_SHA384_FIXED, ECDSA_P384_SHA384_FIXED_SIGNING, EcdsaKeyPair, KeyPair,
    ParsedPublicKey,
};
use sealroom_identity::{Credentials, Role, Terms, TrustBundle, tls};
use sealroom_tests::{Guest, Run, Verifier};
use sealroom_util::{EvidenceKind, Timestamp};
use support::{at_least, at_most, cost, median};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, TlsConnector};

const AT_ONCE: usize = 32;
const SANDBOXES: usize = 10_000;
const ROUNDS: usize = 5;

/// Runs `work` for each number below `count`, and returns how many it did in a second.
async fn rate<F: Future<Output: Send> + Send>(
    count: usize,
    work: impl Fn(usize) -> F + Send + Sync + 'static,
) -> f64 {
    let shared = Arc::new((work, AtomicUsize::new(0)));
    let start = Instant::now();
    let mut workers = tokio::task::JoinSet::new();
    for shared in std::iter::repeat_n(shared, AT_ONCE) {
        workers.spawn(async move {
            while let Some(number) =
                Some(shared.1.fetch_add(1, Ordering::Relaxed)).filter(|number| *number < count)
            {
                shared.0(number).await;
            }
        });
    }
    workers.join_all().await;
    count as f64 / start.elapsed().as_secs_f64()
}

/// Mutual TLS over loopback between a verifier's key and a client's, with nothing after it.
async fn bare_handshakes(count: usize) -> f64 {
    let terms = |role| Terms {
        role,
        name: "",
        now: Timestamp::now(),
        lifetime: std::time::Duration::from_secs(3600),
    };
    let root = Credentials::new_anchor(
        "example.org".parse().unwrap(),
        EvidenceKind::Simulated,
        Timestamp::now(),
        terms(Role::Anchor).lifetime,
    )
    .unwrap();
    let anchor = TrustBundle::from_certificates([root.chain().clone(), vec![Vec::new()]].concat())
        .unwrap()
        .anchor()
        .clone();
    let client = root.issue(terms(Role::ClientCa)).unwrap().issue(terms(Role::Client)).unwrap();
    let acceptor = TlsAcceptor::from(
        tls::grpc_server(&root.issue(terms(Role::Verifier)).unwrap(), vec![anchor.clone()])
            .unwrap(),
    );
    let connector =
        TlsConnector::from(tls::grpc_client(&client, tls::Server::Verifier(anchor)).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let handshake = stream.set_nodelay(true).map(|()| acceptor.accept(stream)).unwrap();
            tokio::spawn(async { handshake.await?.write_u8(1).await });
        }
    });
    rate(count, move |_| {
        let connector = connector.clone();
        async move {
            let stream = TcpStream::connect(address).await.unwrap();
            stream.set_nodelay(true).unwrap();
            connector.connect(tls::unnamed_server(), stream).await.unwrap().read_u8().await.unwrap()
        }
    })
    .await
}

fn bare_verification_seconds() -> f64 {
    let pair = EcdsaKeyPair::generate(&ECDSA_P384_SHA384_FIXED_SIGNING).unwrap();
    let key = ParsedPublicKey::new(&ECDSA_P384_SHA384_FIXED, pair.public_key()).unwrap();
    let signature = pair.sign(&SystemRandom::new(), &[0; 672]).unwrap();
    let start = Instant::now();
    (0..20_000).for_each(|_| key.verify_sig(&[0; 672], signature.as_ref()).unwrap());
    start.elapsed().as_secs_f64() / 20_000.0
}

#[tokio::main]
async fn main() {
    let most = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: most, maximum: most },
    )
    .unwrap();
    let verifier = Verifier::configured(Verifier::UNLIMITED).init();
    let server = Arc::new(verifier.serve());
    let owner = Arc::new(verifier.issue("owner", "administrator"));
    owner.create_job(&server).await;
    verifier.act_as("owner", &server);

    // Each guest keeps its connection for as long as the verifier does, as a real one would.
    let guests = Arc::new((0..SANDBOXES).map(|_| Guest::new(&owner.anchor)).collect::<Vec<_>>());
    let links = Arc::new(std::sync::Mutex::new(Vec::new()));
    let mut ratios = Vec::new();
    for round in 0..ROUNDS {
        let count = SANDBOXES / ROUNDS;
        let shared = (Arc::clone(&guests), Arc::clone(&server), Arc::clone(&links));
        let bare = bare_handshakes(count).await;
        let enrol = move |number: usize| {
            let (guests, server, links) = shared.clone();
            async move {
                let link = Guest::enrol(&guests[round * count + number], server.address("guests"))
                    .await
                    .unwrap();
                links.lock().unwrap().push(link);
            }
        };
        let ours = rate(count, enrol).await;
        println!("enrolments {ours:.0}/s, bare handshakes {bare:.0}/s");
        ratios.push(ours / bare);
    }
    at_least("durable enrolments / bare mutual-TLS handshakes", median(ratios), 0.4);
    verifier.run(&["audit", "export", "--out", "10000"]).ok();

    // Then a client claims (takes) each guest, and the guest asks the verifier eight times to admit that client.
    let shared = (
        guests,
        Arc::clone(&server),
        Arc::clone(&owner),
        owner.connect(server.address("clients")).await.unwrap(),
        links,
    );
    let enter = move |number: usize| {
        let (guests, server, owner, client, links) = shared.clone();
        async move {
            owner.claim(&client, &guests[number]).await.unwrap();
            let link = guests[number].connect(server.address("guests")).await.unwrap();
            for _ in 0..8 {
                Guest::admit(&link, &owner).await.unwrap();
            }
            links.lock().unwrap().push(link);
        }
    };
    rate(SANDBOXES, enter).await;
    at_most(
        "peak MiB with 10,000 live sandboxes",
        support::status_kib(server.run.pid(), "VmHWM") / 1024.0,
        150.0,
    );
    let mut export = verifier.command(&["audit", "export", "--out", "100000"]);
    Run::start(&mut export, b"").slow().finish().ok();

    let check = |file| {
        let mut command = std::process::Command::new(sealroom_tests::built("sealroom"));
        cost(
            command
                .args(["audit", "verify"])
                .arg(verifier.path(file))
                .arg("--trust")
                .arg(verifier.path("trust.pem")),
        )
    };
    let before = bare_verification_seconds();
    let (seconds, large) = check("100000");
    let after = bare_verification_seconds();
    let bare = 50_000.0 * (before + after);
    let small = check("10000").1;
    println!(
        "100,000 records: {seconds:.1} s and {large} KiB; bare {bare:.1} s; 10,000 records: {small} KiB"
    );
    at_most("checking 100,000 records / their bare signatures", seconds / bare, 1.5);
    at_most("memory for 100,000 records / 10,000", large / small, 1.05);
}
