//! Each attack ends in a named refusal, and the server's application gets no stream to read.

use std::io;
use std::sync::Mutex;

use sealroom_agents::a2a::Card;
use sealroom_handshake::{Challenge, Evidence, Proof, Protocol, Prover, Rejection};
use sealroom_identity::tls::TlsKey;
use sealroom_identity::{Credentials, tls};
use sealroom_peer::{Endpoint, Policy, Roots, Target, UnverifiedProof};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio_rustls::TlsConnector;

use crate::scene::{Domain, Vm, image, roots};

/// Runs `client` against `server`. Returns what the server's application read, or why it never ran.
async fn serve<T>(
    server: &Endpoint,
    client: impl AsyncFnOnce(DuplexStream) -> T,
) -> (T, Result<Vec<u8>, String>) {
    let (near, far) = duplex(1 << 16);
    let application = async {
        let mut stream = server.accept(far).await.map_err(|error| error.to_string())?;
        let mut seen = Vec::new();
        drop(stream.read_to_end(&mut seen).await);
        Ok(seen)
    };
    tokio::join!(client(near), application)
}

async fn say_hello(client: &Endpoint, target: Target, wire: DuplexStream) -> Result<(), String> {
    let mut stream = client.connect(wire, target).await.map_err(|error| error.to_string())?;
    stream.write_all(b"hello").await.unwrap();
    stream.shutdown().await.map_err(|error| error.to_string())
}

#[track_caller]
fn refused<T: std::fmt::Debug>(outcome: Result<T, String>, cause: &str) {
    let error = outcome.unwrap_err();
    assert!(error.contains(cause), "expected {cause:?} in {error:?}");
}

/// Holds a VM's leaked TLS key, and shows whatever `make` gives.
struct Thief<'a, F>(&'a Vm, F);

impl<F: Fn(Challenge) -> Proof + Sync> Prover for Thief<'_, F> {
    fn key(&self) -> &dyn TlsKey {
        self.0.identity.key()
    }

    async fn prove(&self, challenge: Challenge) -> io::Result<Proof> {
        Ok((self.1)(challenge))
    }
}

/// A VM that lets each of its proofs be copied.
struct Tapped<'a>(&'a Vm, &'a Mutex<Option<Proof>>);

impl Prover for Tapped<'_> {
    fn key(&self) -> &dyn TlsKey {
        self.0.identity.key()
    }

    async fn prove(&self, challenge: Challenge) -> io::Result<Proof> {
        let proof = self.0.identity.prove(challenge).await?;
        Ok(self.1.lock().unwrap().insert(proof).clone())
    }
}

async fn anyone(presented: UnverifiedProof) -> Result<UnverifiedProof, Rejection<String>> {
    Ok(presented)
}

/// Connects as `prover` without checking the server, and sends one data frame.
async fn intrude(prover: &impl Prover, wire: DuplexStream) {
    if let Ok((mut tls, _)) = Protocol::Peer.initiate(wire, prover, anyone).await {
        drop(tls.write_all(b"\0\0\0\x05hello").await);
        drop(tls.shutdown().await);
    }
}

#[tokio::test]
async fn each_kind_of_policy_yields_the_verified_peer() {
    let domain = Domain::new(true);
    let caller = domain.vm("job", 1);
    let callee = domain.vm("job", 2);
    for (index, policy) in domain.policies("job").into_iter().enumerate() {
        let client = caller.endpoint(policy.clone());
        let server = callee.endpoint(policy);
        let (said, seen) = serve(&server, async |wire| {
            say_hello(&client, Target::Sandbox(callee.id()), wire).await
        })
        .await;
        assert_eq!((said, seen), (Ok(()), Ok(b"hello".to_vec())));

        let (stream, _) = serve(&server, async |wire| {
            client.connect(wire, Target::AnyAllowed).await.unwrap().peer().clone()
        })
        .await;
        assert_eq!(stream.spiffe_id(), Some(&callee.subject.spiffe_id).filter(|_| index > 0));
        assert_eq!(
            (stream.did(), stream.launch_digest()),
            (callee.subject.id.clone(), callee.subject.launch_digest)
        );
        assert_eq!((stream.platform(), stream.simulated()), (&callee.subject.platform, true));
    }
}

#[tokio::test]
async fn replayed_evidence() {
    let domain = Domain::new(true);
    let victim = domain.vm("job", 1);
    let server = domain.vm("job", 2).endpoint(domain.both("job"));
    let copy = Mutex::new(None::<Proof>);
    assert_eq!(
        serve(&server, async |wire| intrude(&Tapped(&victim, &copy), wire).await).await.1.unwrap(),
        b"hello"
    );
    let thief = Thief(&victim, |_| copy.lock().unwrap().clone().unwrap());
    refused(serve(&server, async |wire| intrude(&thief, wire).await).await.1, "report_data");
}

#[tokio::test]
async fn reflected_evidence() {
    let domain = Domain::new(true);
    let server = domain.vm("job", 1);
    let copy = Mutex::new(None::<Proof>);
    let (near, far) = duplex(1 << 16);
    let mirror = Thief(&server, |_| copy.lock().unwrap().clone().unwrap());
    let tapped = Tapped(&server, &copy);
    let check = async |peer| {
        domain.both("job").check(&peer, sealroom_util::Timestamp::now()).map_err(Rejection::from)
    };
    let ((), accepted) =
        tokio::join!(intrude(&mirror, near), Protocol::Peer.respond(far, &tapped, check));
    refused(accepted.map(drop).map_err(|error| error.to_string()), "report_data");
}

#[tokio::test]
async fn a_relay_that_holds_a_leaked_tls_key() {
    let domain = Domain::new(true);
    let victim = domain.vm("job", 1);
    let callee = domain.vm("job", 2);
    let copy = Mutex::new(None::<Proof>);
    // The victim calls the relay, which has the callee's key too, and passes the live proof on.
    let (near, far) = duplex(1 << 16);
    let tapped = Tapped(&victim, &copy);
    let posing = Thief(&callee, |_| Proof::default());
    let (_, held_open) = tokio::join!(
        Protocol::Peer.initiate(near, &tapped, anyone),
        Protocol::Peer.respond(far, &posing, anyone)
    );
    let relay = Thief(&victim, |_| copy.lock().unwrap().clone().unwrap());
    refused(
        serve(&callee.endpoint(domain.both("job")), async |wire| intrude(&relay, wire).await)
            .await
            .1,
        "report_data",
    );
    assert!(held_open.is_ok());
}

#[tokio::test]
async fn the_right_image_under_the_wrong_name() {
    let domain = Domain::new(true);
    let caller = domain.vm("job", 1);
    let callee = domain.vm("job", 2);
    let other = domain.vm("other", 3);
    let client = caller.endpoint(domain.both("job"));
    let server = callee.endpoint(domain.both("job"));
    let (said, seen) =
        serve(&server, async |wire| say_hello(&client, Target::Sandbox(other.id()), wire).await)
            .await;
    refused(said, &format!("sandbox_id: expected {}, found {}", other.id(), callee.id()));
    refused(seen, "the peer refused: failed checks: sandbox_id");

    let unlisted = other.endpoint(domain.both("job"));
    let (said, seen) =
        serve(&server, async |wire| say_hello(&unlisted, Target::AnyAllowed, wire).await).await;
    refused(seen, "listed as a peer, found example.org/other");
    assert_eq!(said.unwrap_err(), "the peer refused: failed checks: peer");

    other.identity.set_credential(caller.credential.clone());
    refused(serve(&server, async |wire| intrude(&*other.identity, wire).await).await.1, "holder");
    other.identity.set_credential(Vec::new());
    refused(
        serve(&server, async |wire| intrude(&*other.identity, wire).await).await.1,
        "expected a credential",
    );
}

#[tokio::test]
async fn a_credential_and_evidence_of_two_different_vms() {
    let domain = Domain::new(true);
    let server = domain.vm("job", 2).endpoint(domain.both("job"));
    let moved = domain.vm("job", 1);
    moved.chip.lock().unwrap().guest.report_id = [9; 32];
    refused(
        serve(&server, async |wire| intrude(&*moved.identity, wire).await).await.1,
        "sandbox_id",
    );

    let changed = domain.vm("job", 1);
    let any_image = image().skipping_measurement();
    changed.chip.lock().unwrap().guest.measurement = [9; 48];
    let lenient = domain
        .vm("job", 2)
        .endpoint(Policy::both(roots(), any_image, domain.allowing("job")).unwrap());
    refused(
        serve(&lenient, async |wire| intrude(&*changed.identity, wire).await).await.1,
        "launch_digest",
    );

    let vm = domain.vm("job", 1);
    let outsider = domain.vm("job", 3);
    let claims =
        sealroom_credentials::HandshakeClaims::new(outsider.identity.holder().key()).to_bytes();
    let other_did = Thief(&vm, |challenge| proof_with_claims(&vm, &challenge, &claims, &claims));
    for policy in domain.policies("job").into_iter().skip(1) {
        refused(
            serve(&outsider.endpoint(policy), async |wire| intrude(&other_did, wire).await).await.1,
            "did: expected",
        );
    }
}

/// The proof of `vm` with a report over `signed`, and `shown` as its claims.
fn proof_with_claims(vm: &Vm, challenge: &Challenge, signed: &[u8], shown: &[u8]) -> Proof {
    let chip = &crate::scene::CHIP;
    let report_data = *challenge.report_data(signed).as_bytes();
    let report =
        chip.sign(&sealroom_fake_amd::Guest { report_data, ..vm.chip.lock().unwrap().guest });
    let evidence = Evidence::sev_snp(
        report.to_vec(),
        vec![chip.leaf_der().to_vec(), chip.intermediate_der().to_vec()],
        shown.to_vec(),
    );
    Proof::new(Vec::new(), Some(evidence)).with_credential(vm.credential.clone())
}

#[tokio::test]
async fn a_swapped_card() {
    let domain = Domain::new(true);
    let caller = domain.vm("job", 1);
    let callee = domain.vm("job", 2);
    let sign = |vm: &Vm, name: &str| {
        Card::sign(format!("{{\"name\":{name:?}}}").as_bytes(), &vm.subject, vm.identity.holder())
            .unwrap()
    };
    let own = sign(&callee, "lab");
    let foreign = sign(&caller, "lab");
    let client = caller.endpoint(domain.both("job"));
    let server = callee.endpoint(domain.both("job"));
    let (peer, seen) = serve(&server, async |wire| {
        client.connect(wire, Target::AnyAllowed).await.unwrap().peer().clone()
    })
    .await;
    let check = |card: String| peer.check_card(card.as_bytes()).map_err(|error| error.to_string());
    assert_eq!(check(own.as_json().to_string()).unwrap(), own);
    refused(check(foreign.as_json().to_string()), "signed by");
    refused(check(own.as_json().to_string().replace("\"lab\"", "\"lob\"")), "signature");
    assert_eq!(seen.unwrap(), b"");
    let mut boastful = callee.subject.clone();
    boastful.simulated = false;
    let boast = Card::sign(br#"{"name":"lab"}"#, &boastful, callee.identity.holder()).unwrap();
    refused(check(boast.as_json().to_string()), "holder: expected true, found false");

    let [signed, shown] = [&caller, &callee].map(|vm| {
        sealroom_credentials::HandshakeClaims::new(vm.identity.holder().key()).to_bytes()
    });
    let swapper =
        Thief(&caller, |challenge| proof_with_claims(&caller, &challenge, &signed, &shown));
    refused(serve(&server, async |wire| intrude(&swapper, wire).await).await.1, "report_data");
}

#[tokio::test]
async fn a_revoked_peer() {
    let domain = Domain::new(true);
    let caller = domain.vm("job", 1);
    let callee = domain.vm("job", 2);
    domain.revoke(&[1]);
    for policy in domain.policies("job").into_iter().skip(1) {
        refused(
            serve(&callee.endpoint(policy), async |wire| intrude(&*caller.identity, wire).await)
                .await
                .1,
            "revoked",
        );
    }
    let outage = sealroom_peer::Revocation::fetching(|_| Err(io::Error::other("no network")));
    let issuer = sealroom_peer::Issuer::new(&domain.trust, vec!["job".parse().unwrap()], outage);
    let server = caller.endpoint(Policy::credential(vec![issuer]).unwrap());
    refused(
        serve(&server, async |wire| intrude(&*callee.identity, wire).await).await.1,
        "cannot decide: no network",
    );
}

#[tokio::test]
async fn a_simulated_peer_under_an_amd_policy() {
    let domain = Domain::new(true);
    let hardware = Domain::new(false);
    let caller = domain.vm("job", 1);
    let callee = domain.vm("job", 2);
    for (policy, cause) in [
        (Policy::evidence(Roots::amd(), image()), "root"),
        (Policy::credential(hardware.allowing("job")).unwrap(), "issuer"),
    ] {
        refused(
            serve(&callee.endpoint(policy), async |wire| intrude(&*caller.identity, wire).await)
                .await
                .1,
            cause,
        );
    }
    assert!(Policy::both(Roots::amd(), image(), domain.allowing("job")).is_err());
    assert!(
        Policy::credential(
            [&domain, &hardware].into_iter().flat_map(|it| it.allowing("job")).collect()
        )
        .is_err()
    );
}

#[tokio::test]
async fn a_fall_back_to_plain_tls() {
    let domain = Domain::new(true);
    let vm = domain.vm("job", 1);
    let server = vm.endpoint(domain.both("job"));
    let mut unnamed = (*tls::bare_key_client(vm.identity.key(), b"none").unwrap()).clone();
    unnamed.alpn_protocols.clear();
    let pinned = tls::Server::Pinned(vm.identity.public_key().clone());
    for (config, cause) in [
        (unnamed.into(), "does not speak the attested handshake"),
        (tls::bare_key_client(vm.identity.key(), b"sealroom-attested/1").unwrap(), "protocol"),
        (
            tls::grpc_client(&Credentials::new_pinned("client").unwrap(), pinned).unwrap(),
            "broke off",
        ),
    ] {
        let plain = async |wire| {
            let mut tls = TlsConnector::from(config).connect(tls::unnamed_server(), wire).await?;
            tls.write_all(b"GET / HTTP/1.1\r\n\r\n").await?;
            tls.read_to_end(&mut Vec::new()).await
        };
        refused(serve(&server, plain).await.1, cause);
    }
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_stalls() {
    let domain = Domain::new(true);
    let vm = domain.vm("job", 1);
    let server = vm.endpoint(domain.both("job"));
    refused(serve(&server, async |silent| silent).await.1, "within 30 s");
    let after_tls = async |wire| {
        let config = tls::bare_key_client(vm.identity.key(), b"sealroom-peer/2").unwrap();
        let mut tls =
            TlsConnector::from(config).connect(tls::unnamed_server(), wire).await.unwrap();
        tls.write_all(&[7; 33]).await.map(|()| tls)
    };
    refused(serve(&server, after_tls).await.1, "within 30 s");
    let (near, _silent) = duplex(1 << 16);
    refused(say_hello(&server, Target::AnyAllowed, near).await, "within 30 s");
}
