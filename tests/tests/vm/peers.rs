//! Sandboxes that call each other, on one host and on two.
//!
//! A *renewal* is a guest's periodic new attestation to the verifier.

use std::fs;
use std::process::Command;

use sealroom_tests::{Run, Stack, eventually, processes_under, repository};
use sealroom_util::Sha256Digest;
use serde_json::{Value, json};

use crate::audit;
use crate::scenarios::each_of;

/// curl's exit code for a reply that ended early.
const CURL_PARTIAL: i32 = 18;

fn url(id: &str, path: &str) -> String {
    format!("http://{id}.sandbox.internal:8000{path}")
}

/// Two sandboxes that each run `echo.py`.
struct Pair {
    stack: Stack,
    caller: String,
    callee: String,
}

impl Pair {
    /// Runs curl in the caller.
    fn curl(&self, arguments: &str) -> String {
        self.stack.sh(&self.caller, &format!("curl -sS {arguments}")).ok()
    }

    fn get(&self, path: &str) -> String {
        self.curl(&url(&self.callee, path))
    }

    fn allow(&self, workload: &str, peer: &str) {
        self.stack.run(&["workload", "update", workload, "--allow-peer", peer]).ok();
    }

    fn identity(&self, id: &str) -> Value {
        self.stack.run(&["sandbox", "identity", id, "--json"]).json()
    }

    /// Starts a stream from the callee, which holds its second line back until `/release`.
    fn follow_events(&self) -> Run {
        let url = url(&self.callee, "/events");
        let events =
            self.stack.start(&["sandbox", "exec", &self.caller, "--", "curl", "-sSN", &url]);
        events.await_output();
        events
    }
}

#[test]
fn listed_sandboxes_talk_and_the_callee_sees_nothing_of_others() {
    let stack = Stack::up();
    stack.run(&["workload", "create", "caller"]).ok();
    stack.run(&["workload", "create", "callee", "--identity-lifetime", "45"]).ok();
    let pair =
        &Pair { caller: stack.create("caller").ok(), callee: stack.create("callee").ok(), stack };
    // The caller has a server on the same port, which must not catch its calls.
    let servers = [&pair.caller, &pair.callee].map(|id| {
        pair.stack.start(&["sandbox", "exec", id, "--", "python3", "-c", include_str!("echo.py")])
    });
    servers.iter().for_each(Run::await_output);
    // Each scenario makes its change to the rules first, so the later ones can rely on it.
    each_of(scenarios![
        the_caller_must_list_the_callee(pair),
        the_callee_must_list_the_caller(pair),
        the_callee_must_open_its_port(pair),
        identity_headers_cannot_be_forged(pair),
        bodies_cross_whole_and_hide_no_request(pair),
        agents_are_described_and_called(pair),
        a_stream_outlives_a_renewal(pair),
        a_data_label_needs_a_cleared_peer(pair),
        a_renewal_cuts_a_peer_that_is_no_longer_listed(pair),
    ]);
}

fn the_caller_must_list_the_callee(pair: &Pair) {
    let Pair { stack, caller, callee } = pair;
    assert!(pair.get("/headers").contains("refuses sandbox"));
    // This client reads nothing until it has sent it all.
    let upload = format!(
        "import http.client
callee = http.client.HTTPConnection('{callee}.sandbox.internal', 8000)
callee.request('POST', '/', bytes(16 << 20))
print(callee.getresponse().read())"
    );
    let refusal = stack.sandbox("exec", caller, &["--", "python3", "-c", &upload]).ok();
    assert!(refusal.contains("refuses sandbox"), "{refusal}");
}

fn the_callee_must_list_the_caller(pair: &Pair) {
    let Pair { stack, caller, callee } = pair;
    pair.allow("caller", "callee");
    let refusal = pair.curl(&format!("-i {}", url(callee, "/.well-known/agent-card.json")));
    assert!(
        refusal.starts_with("HTTP/1.1 403") && refusal.contains("does not admit you"),
        "{refusal}"
    );
    stack.sh(callee, "test ! -e /tmp/connections").ok();
    assert!(pair.curl(&url(&"0".repeat(32), "/")).contains("no running sandbox of a listed peer"));
    assert_eq!(stack.sh(caller, "curl -s --noproxy '*' http://example.test/").code, Some(6));
}

fn the_callee_must_open_its_port(pair: &Pair) {
    let Pair { stack, callee, .. } = pair;
    pair.allow("callee", "caller");
    assert!(pair.get("/headers").contains("its workload needs --peer-port 8000"));
    stack.sh(callee, "test ! -e /tmp/connections").ok();
}

fn identity_headers_cannot_be_forged(pair: &Pair) {
    let Pair { stack, caller, callee } = pair;
    stack.run(&["workload", "update", "callee", "--peer-port", "8000", "--peer-port", "8001"]).ok();

    let own = pair.identity(caller);
    let theirs = pair.identity(callee);
    let headers = url(callee, "/headers");
    let digest = &stack.run(&["sandbox", "show", caller, "--json"]).json()["measurement"];
    let twice = pair.curl(&format!(
        "-H 'Sealroom-Peer-Did: forged' -H 'sealroom_peer_did: forged' {headers} {headers}"
    ));
    assert_eq!(twice.lines().count(), 2);
    for line in twice.lines() {
        let mut seen: Vec<(String, Value)> = serde_json::from_str(line).unwrap();
        seen.retain(|(name, _)| name.starts_with("sealroom"));
        seen.sort_by(|a, b| a.0.cmp(&b.0));
        let expected = json!([
            ["sealroom-peer-did", own["did_key"]],
            ["sealroom-peer-measurement", digest],
            ["sealroom-peer-simulated", "true"],
            ["sealroom-peer-spiffe-id", own["spiffe_id"]]
        ]);
        assert_eq!(json!(seen), expected);
    }
    let reply = pair.curl(&format!("-i {headers}"));
    assert!(
        !reply.contains("forged") && reply.contains(theirs["did_key"].as_str().unwrap()),
        "{reply}"
    );
}

fn bodies_cross_whole_and_hide_no_request(pair: &Pair) {
    let Pair { stack, caller, callee } = pair;
    let headers = url(callee, "/headers");
    // The server reads no body of a GET, and must not take this one for a request.
    stack.sh(caller, &format!("printf 'GET /smuggled HTTP/1.1\\r\\n\\r\\n' | curl -sS -X GET --data-binary @- {headers}")).ok();

    let upload = stack.sh(
        caller,
        &format!("head -c 5000000 /dev/zero | curl -sS --data-binary @- {}", url(callee, "/")),
    );
    assert_eq!(upload.json(), Sha256Digest::of(&vec![0; 5_000_000]).to_string());
    assert!(pair.curl(&format!("-H 'Upgrade: websocket' {headers}")).contains("cannot upgrade"));
    assert!(pair.curl(&headers.replace("8000", "8001")).contains("no answer at 127.0.0.1:8001"));

    stack.sh(callee, "test ! -e /tmp/smuggled").ok();
}

fn agents_are_described_and_called(pair: &Pair) {
    let Pair { stack, callee, .. } = pair;
    let theirs = pair.identity(callee);
    let document = |path| serde_json::from_str::<Value>(&pair.get(path)).unwrap();
    let card = document("/.well-known/agent-card.json");
    assert_eq!(card["capabilities"]["extensions"][0]["params"]["spiffeId"], theirs["spiffe_id"]);
    assert_eq!(
        document("/.well-known/agent-descriptions")["items"][0]["@id"],
        url(callee, "/ad.json")
    );
    assert_eq!(document("/ad.json")["did"], theirs["did_wba"]);
    assert_eq!(stack.run(&["agent", "card", callee]).json(), card);
    assert_eq!(stack.run(&["agent", "list", "--json"]).json().as_array().unwrap().len(), 2);
    assert_eq!(stack.run(&["agent", "call", callee, "one\ntwo\u{1b}"]).ok(), "one\ntwo\\u{1b}");
    stack.run(&["agent", "card", &format!("{callee}:9")]).fails("no answer at 127.0.0.1:9");
}

fn a_stream_outlives_a_renewal(pair: &Pair) {
    let Pair { stack, callee, .. } = pair;
    // The first line arrives while the second is held back, and the stream outlives a renewal.
    let events = pair.follow_events();
    let admitted = audit(stack, "peer_admitted").len();
    let renewed = audit(stack, "renewed").len();
    eventually("both attest again", || {
        (audit(stack, "peer_admitted").len() >= admitted + 2).then_some(())
    });
    eventually("the callee renews", || (audit(stack, "renewed").len() > renewed).then_some(()));
    pair.get("/release");
    assert_eq!(events.finish().ok(), "first\nsecond");

    // Any unauthenticated client can read a guest's claims (the statements in its evidence), so serving an agent
    // card must not have changed them.
    let renewals = audit(stack, "renewed").into_iter().chain(audit(stack, "enrolled"));
    let appraisals =
        renewals.map(|it| it["appraisal"].clone()).filter(|it| it["sandbox"] == *callee);
    let claims: Vec<_> = appraisals.map(|it| it["claims"].clone()).collect();
    assert!(claims.len() > 1 && claims.iter().all(|it| *it == claims[0] && it.is_string()));
}

fn a_data_label_needs_a_cleared_peer(pair: &Pair) {
    let Pair { stack, caller, .. } = pair;
    // A data-classification label (a mark for sensitive data) cuts the open connection, and only a peer that is cleared for it
    // gets a new one.
    stack
        .pipe(
            b"x",
            &["sandbox", "cp", "--data-label", "phi", "/dev/stdin", &format!("{caller}:record")],
        )
        .ok();
    assert!(pair.get("/headers").contains("a [[peer]] table for callee lacks cleared_for"));
    fs::write(
        stack.path("rules.toml"),
        "version = 1\npeer = [{ workload = 'callee', cleared_for = ['phi'] }]",
    )
    .unwrap();
    stack.run(&["workload", "update", "caller", "--rules", &stack.path("rules.toml")]).ok();
    assert!(pair.get("/headers").contains("sealroom-peer-did"));
}

fn a_renewal_cuts_a_peer_that_is_no_longer_listed(pair: &Pair) {
    // The next renewal cuts the kept connection, and what was under way does not look complete.
    let events = pair.follow_events();
    pair.allow("callee", "nobody");
    let cut = events.finish();
    assert_eq!(
        (cut.code, &cut.stdout[..]),
        (Some(CURL_PARTIAL), &b"first\n"[..]),
        "{}",
        cut.stderr
    );
    let refusal = pair.get("/headers");
    assert!(refusal.contains("does not admit you"), "{refusal}");
}

#[test]
#[ignore = "it takes a minute or more, so `make soak` runs it"]
fn stock_anp_agents_talk_across_two_hosts_under_the_sandboxs_did() {
    let ours = Stack::named("hospital.test").slow();
    let theirs = Stack::named("lab.test");
    ours.run(&["dev", "link", "--state", &ours.path("state"), "--with", &ours.path("state")])
        .fails("both stacks");
    ours.run(&["dev", "link", "--state", &ours.path("state"), "--with", &theirs.path("state")])
        .ok();
    let image = repository("target/peers/image");
    let [caller, callee] =
        [(&ours, "lab.test/work"), (&theirs, "hospital.test/work")].map(|(stack, peer)| {
            stack
                .run(&[
                    "workload",
                    "create",
                    "work",
                    "--image",
                    image.to_str().unwrap(),
                    "--peer-port",
                    "8000",
                    "--allow-peer",
                    peer,
                ])
                .ok();
            let id = stack.create("work").ok();
            stack
                .run(&[
                    "sandbox",
                    "cp",
                    repository("tests/interop/anp_agent.py").to_str().unwrap(),
                    &format!("{id}:agent.py"),
                ])
                .ok();
            id
        });
    let _server = theirs.start(&["sandbox", "exec", &callee, "--", "python3", "agent.py", "serve"]);
    eventually("the agent listens", || {
        std::thread::sleep(std::time::Duration::from_secs(1));
        theirs.sh(&callee, "cat /proc/net/tcp").ok().contains(":1F40 ").then_some(())
    });
    let seen =
        ours.sh(&caller, &format!("python3 agent.py ask {}", url(&callee, "/ad.json"))).json();
    assert_eq!(seen["sample"], "sample-17");

    let identity =
        ours.run(&["sandbox", "identity", &caller, "--out", &ours.path("out"), "--json"]).json();
    assert_eq!(seen["headers"]["sealroom-peer-spiffe-id"], identity["spiffe_id"]);
    let [url, body] = ["url", "body"].map(|name| seen[name].as_str().unwrap());
    crate::credentials::anp(&ours, &["did.json", url, body, &seen["headers"].to_string()]).ok();
}

#[test]
#[ignore = "it takes a minute or more, so `make soak` runs it"]
fn the_hospital_example_runs_on_the_stock_a2a_sdk() {
    let temporary = tempfile::tempdir().unwrap();
    let mut example = Command::new(repository("examples/agents/run.sh"));
    let story = Run::start(example.env("TMPDIR", temporary.path()), b"").slow().finish().ok();
    for words in [
        "outside.\nsample-17 is negative",
        "card is signed by spiffe://lab.test/workload/results/",
        "JSONRPC, in 4 streamed events: sample-17 is negative",
        "HTTP+JSON, in 4 streamed events: sample-17 is negative",
        "GRPC, in 4 streamed events: sample-17 is negative",
        "expected lab.test/results with the launch digest",
    ] {
        assert!(story.contains(words), "{words:?} in:\n{story}");
    }
    assert_eq!(
        (processes_under(temporary.path()), fs::read_dir(&temporary).unwrap().count()),
        (vec![], 0)
    );
}

#[test]
fn the_librarys_example_needs_no_vm() {
    let story = Run::start(&mut Command::new(sealroom_tests::built("examples/two_agents")), b"")
        .finish()
        .ok();
    assert!(
        story.contains("says: sample 17 is negative") && story.contains("measurement"),
        "{story}"
    );
}
