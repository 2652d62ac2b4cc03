//! Stock SPIFFE clients inside real sandboxes.

use std::fs;
use std::process::Command;

use sealroom_sdk::Client;
use sealroom_tests::{Outcome, Run, Stack, eventually, repository, third_party};

use crate::audit;
use crate::scenarios::each_of;

/// A sandbox that holds `spiffe-client`.
struct Sandbox<'a> {
    stack: &'a Stack,
    id: String,
    spiffe_id: String,
}

impl<'a> Sandbox<'a> {
    fn new(stack: &'a Stack, flags: &[&str]) -> Self {
        stack
            .run(&[&["workload", "create", "work", "--allow-audience", "db"], flags].concat())
            .ok();
        let id = stack.create("work").ok();
        let client = third_party::interop("spiffe-client");
        stack.run(&["sandbox", "cp", client.to_str().unwrap(), &format!("{id}:client")]).ok();
        stack.sh(&id, "chmod +x client").ok();
        let identity = stack.run(&["sandbox", "identity", &id, "--json"]).json();
        Self { stack, id, spiffe_id: identity["spiffe_id"].as_str().unwrap().to_owned() }
    }

    fn start(&self, command: &[&str]) -> Run {
        self.stack.start(&[&["sandbox", "exec", &self.id, "--"], command].concat())
    }

    fn client(&self, arguments: &[&str]) -> Outcome {
        self.start(&[&["./client"], arguments].concat()).finish()
    }

    /// Runs one side of mutual TLS over `wire`, and returns its standard error.
    async fn greet(&self, side: &str, peer: &str, wire: tokio::io::DuplexStream) -> String {
        let client = Client::from_config(&self.stack.state().join("client.toml")).unwrap();
        let sandbox = client.connect(self.id.parse().unwrap()).await.unwrap();
        let (input, output) = tokio::io::split(wire);
        let mut stderr = Vec::new();
        let command = sealroom_sdk::Command::new(["./client", side, peer]);
        // A side whose peer has gone cannot write its last bytes.
        drop(sandbox.exec(&command, input, output, &mut stderr).await);
        String::from_utf8(stderr).unwrap()
    }
}

#[test]
fn stock_clients_follow_renewals_and_new_issuing_keys_until_the_policy_tightens() {
    let stack = Stack::up();
    let image = repository("target/peers/image");
    let sandbox =
        Sandbox::new(&stack, &["--identity-lifetime", "30", "--image", image.to_str().unwrap()]);
    let id = &sandbox.id;
    assert_eq!(
        sandbox.spiffe_id,
        format!("spiffe://simulated.sealroom.test/workload/work/sandbox/{id}")
    );

    let script = fs::read_to_string(repository("tests/interop/follow.py")).unwrap();
    let followers =
        [sandbox.start(&["./client", "follow"]), sandbox.start(&["python3", "-c", &script])];
    followers.iter().for_each(Run::await_output);
    stack.verifier(&["rotate", "--overlap", "0"]).ok();
    for follower in followers {
        let seen = follower.finish().ok();
        assert!(seen.starts_with(&format!("{} 1\n", sandbox.spiffe_id)), "{seen}");
        assert!(seen.ends_with(&format!("{} 2", sandbox.spiffe_id)), "{seen}");
    }
    assert!(!audit(&stack, "renewed").is_empty());

    let saved =
        stack.run(&["sandbox", "identity", id, "--out", &stack.path("out"), "--json"]).json();
    let mut openssl = Command::new("openssl");
    openssl.args([
        "verify",
        "-x509_strict",
        "-no_check_time",
        "-purpose",
        "sslclient",
        "-CAfile",
        "bundle.pem",
        "svid.pem",
    ]);
    assert_eq!(
        Run::start(openssl.current_dir(stack.path("out")), b"").finish().ok(),
        "svid.pem: OK"
    );
    assert_eq!(saved["simulated"], true);

    // No client connects from here on, so it is the guest's own renewal that is refused.
    let default = sealroom_tests::built("images/default");
    stack
        .run(&["workload", "update", "work", "--image", default.to_str().unwrap(), "--cut-off"])
        .ok();
    eventually("the guest stops", || stack.processes("qemu").is_empty().then_some(()));
    assert_eq!(audit(&stack, "credentials_withdrawn").len(), 1);
    stack.run(&["sandbox", "identity", id]).fails("has no identity");
}

#[test]
fn svids_work_across_federated_domains_and_open_nothing_of_ours() {
    let ours = Stack::named("hospital.test");
    let theirs = Stack::named("lab.test");
    let url = theirs.web() + "/spiffe/bundle";
    let wrong_anchor = ours.path("state/trust.pem");
    ours.verifier(&["federate", "--url", &url, "--domain", "lab.test", "--ca", &wrong_anchor])
        .fails("cannot fetch");
    ours.federate_with(&theirs);
    theirs.federate_with(&ours);
    let hospital = Sandbox::new(&ours, &["--federate-with", "lab.test"]);
    let lab = Sandbox::new(&theirs, &["--federate-with", "hospital.test"]);

    each_of(scenarios![
        x509_svids_authenticate_both_sides(&hospital, &lab),
        jwt_svids_hold_for_their_audience_and_issuer(&hospital, &lab),
        the_workload_api_needs_its_metadata(&hospital),
        an_svid_opens_nothing(&hospital),
    ]);
}

#[tokio::main(flavor = "current_thread")]
async fn x509_svids_authenticate_both_sides(hospital: &Sandbox<'_>, lab: &Sandbox<'_>) {
    let meet = async |expected_caller| {
        let (near, far) = tokio::io::duplex(1 << 16);
        tokio::join!(
            hospital.greet("connect", &lab.spiffe_id, near),
            lab.greet("accept", expected_caller, far)
        )
    };
    assert_eq!(meet(&hospital.spiffe_id).await, ("heard accept".into(), "heard connect".into()));
    let (caller, callee) = meet(&lab.spiffe_id).await;
    assert!(!caller.contains("heard") && !callee.contains("heard"), "{caller} {callee}");
}

fn jwt_svids_hold_for_their_audience_and_issuer(hospital: &Sandbox<'_>, lab: &Sandbox<'_>) {
    let ours = hospital.stack;
    let theirs = lab.stack;
    let token = hospital.client(&["token", "db"]).ok();
    assert_eq!(hospital.client(&["token", "db"]).ok(), token);
    assert_eq!(audit(ours, "token_issued").len(), 1);
    hospital.client(&["token", "bank"]).fails("only those that workload work lists");
    assert_eq!(lab.client(&["validate", "db", &token]).ok(), hospital.spiffe_id);
    lab.client(&["validate", "bank", &token]).fails("audience: expected");

    fs::write(ours.path("token"), &token).unwrap();
    let by_discovery = |stack: &Stack, audience| {
        crate::credentials::node(stack, &["svid", &ours.path("token"), &stack.web(), audience]).code
    };
    assert_eq!(
        [by_discovery(ours, "db"), by_discovery(ours, "bank"), by_discovery(theirs, "db")],
        [Some(0), Some(1), Some(1)]
    );
}

fn the_workload_api_needs_its_metadata(sandbox: &Sandbox<'_>) {
    let bare = "curl -si --http2-prior-knowledge --unix-socket ${SPIFFE_ENDPOINT_SOCKET#unix://} \
        -H content-type:application/grpc --data-binary @- localhost/SpiffeWorkloadAPI/FetchX509SVID";
    let answer = sandbox.stack.sh(&sandbox.id, &format!("head -c5 /dev/zero | {bare}")).ok();
    assert!(answer.contains("grpc-status: 3"), "without the metadata: {answer}");
}

#[tokio::main(flavor = "current_thread")]
async fn an_svid_opens_nothing(sandbox: &Sandbox<'_>) {
    let [key, svid]: [Vec<u8>; 2] =
        serde_json::from_value(sandbox.client(&["key"]).json()).unwrap();
    let stack = sandbox.stack;
    let id = sandbox.id.parse().unwrap();
    let blocks = [pem::Pem::new("PRIVATE KEY", key), pem::Pem::new("CERTIFICATE", svid)];
    fs::write(stack.path("state/svid.pem"), pem::encode_many(&blocks)).unwrap();
    let config = fs::read_to_string(stack.path("state/client.toml")).unwrap();
    fs::write(stack.path("state/svid.toml"), config.replace("owner.pem", "svid.pem")).unwrap();

    let client = Client::from_config(&stack.state().join("svid.toml")).unwrap();
    assert!(client.sandbox(id).await.is_err());
    // A kill that cannot reach the verifier still tries the host.
    assert!(client.kill(id).await.is_err());
    for log in ["verifier.log", "hostd/hostd.log"] {
        let refused = || {
            fs::read_to_string(stack.state().join(log))
                .unwrap()
                .contains("invalid peer certificate")
        };
        eventually("the daemon logs its refusal", || refused().then_some(()));
    }
    assert_eq!(stack.sh(&sandbox.id, "echo running").ok(), "running");
}
