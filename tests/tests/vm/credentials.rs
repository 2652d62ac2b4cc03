//! A real sandbox's DIDs and credentials, checked by our own command and by third-party libraries.

use std::fs;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sealroom_tests::{Outcome, Run, Stack, repository, third_party};
use sealroom_util::Sha256Digest;
use serde_json::{Value, json};

use crate::scenarios::each_of;

const CHALLENGE_AND_AUDIENCE: [&str; 4] = ["--challenge", "n-1", "--audience", "lab"];

fn run_in_out(stack: &Stack, command: &mut Command) -> Outcome {
    fs::create_dir_all(stack.path("out")).unwrap();
    Run::start(command.current_dir(stack.path("out")), b"").finish()
}

/// Runs `check.mjs`, trusting the root CA of `stack` for HTTPS.
pub(crate) fn node(stack: &Stack, arguments: &[&str]) -> Outcome {
    let mut node = Command::new("node");
    node.arg(repository("target/peers/interop/check.mjs")).args(arguments);
    run_in_out(stack, node.env("NODE_EXTRA_CA_CERTS", stack.path("state/trust.pem")))
}

/// Runs `anp_check.py`, which uses the Python package of ANP (Agent Network Protocol).
pub(crate) fn anp(stack: &Stack, arguments: &[&str]) -> Outcome {
    let mut python = Command::new(repository("target/peers/interop/python/bin").join("python"));
    run_in_out(stack, python.arg(repository("tests/interop/anp_check.py")).args(arguments))
}

fn verify(stack: &Stack, arguments: &[&str]) -> (i32, String) {
    let outcome =
        run_in_out(stack, stack.command(&["credential", "verify", "--json"]).args(arguments));
    let verdict: Value = serde_json::from_slice(&outcome.stdout).unwrap_or_default();
    (outcome.code.unwrap(), verdict["refusal"]["cause"].as_str().unwrap_or_default().to_owned())
}

/// Writes `altered-NAME`: still well formed, but with other content under the old signature.
fn alter(stack: &Stack, name: &str) -> String {
    let mut bytes = fs::read(stack.path(&format!("out/{name}"))).unwrap();
    if name.ends_with(".jwt") {
        let mut parts: Vec<_> = bytes.split(|byte| *byte == b'.').map(<[u8]>::to_vec).collect();
        let payload = URL_SAFE_NO_PAD.decode(&parts[1]).unwrap();
        parts[1] = URL_SAFE_NO_PAD.encode([&b"{\"extra\":1,"[..], &payload[1..]].concat()).into();
        bytes = parts.join(&b'.');
    } else {
        let offset = memchr::memmem::find(&bytes, b"\"work\"").unwrap();
        bytes[offset + 1] = b'f';
    }
    fs::write(stack.path(&format!("out/altered-{name}")), bytes).unwrap();
    format!("altered-{name}")
}

fn save(stack: &Stack, name: &str, text: String) {
    fs::write(stack.path(&format!("out/{name}")), text).unwrap();
}

/// Calls the sandbox's identity API from inside.
fn ask(stack: &Stack, id: &str, path: &str, body: Value) -> Outcome {
    stack.sh(id, &format!("curl -sS --fail-with-body --unix-socket $SEALROOM_IDENTITY_SOCKET localhost/v1/{path} -d '{body}'"))
}

#[test]
fn what_a_sandbox_is_issued_is_accepted_until_it_is_killed() {
    let stack = Stack::up();
    stack.run(&["workload", "create", "work"]).ok();
    let id = stack.create("work").ok();
    let identity =
        stack.run(&["sandbox", "identity", &id, "--out", &stack.path("out"), "--json"]).json();
    let did = |name: &str| identity[name].as_str().unwrap();
    for file in sealroom_tests::files_under(stack.path("out").as_ref()) {
        assert!(memchr::memmem::find(&fs::read(file).unwrap(), b"PRIVATE").is_none());
    }

    let issuer = stack.web().replace(':', "%3A").replace("https%3A//", "did:web:");
    for (name, did) in
        [("issuer.json", &*issuer), ("holder.json", did("did_key")), ("wba.json", did("did_wba"))]
    {
        save(&stack, name, stack.run(&["did", "resolve", did]).ok());
    }
    save(&stack, "context.json", stack.run(&["credential", "context"]).ok());
    for (name, form) in [("presentation.jwt", "jwt"), ("presentation.json", "data_integrity")] {
        save(
            &stack,
            name,
            ask(
                &stack,
                &id,
                "presentation",
                json!({ "challenge": "n-1", "audience": "lab", "form": form }),
            )
            .ok(),
        );
    }
    each_of(scenarios![
        the_workload_cannot_have_its_own_bytes_signed(&stack, &id),
        other_libraries_agree(&stack),
        the_anp_package_accepts_a_signed_request(&stack, &id),
        our_own_command_gives_each_verdict(&stack, did("spiffe_id")),
        a_kill_revokes_them(&stack, &id, did("did_wba")),
    ]);
}

fn the_workload_cannot_have_its_own_bytes_signed(stack: &Stack, id: &str) {
    assert_eq!(
        ask(stack, id, "presentation", json!({ "challenge": "a", "audience": "b", "bytes": "c" }))
            .code,
        Some(22)
    );
    assert_eq!(ask(stack, id, "sign", json!({})).code, Some(22));
}

fn the_anp_package_accepts_a_signed_request(stack: &Stack, id: &str) {
    let url = "https://lab.test/results?id=7";
    let request =
        json!({ "method": "POST", "url": url, "body_sha256": Sha256Digest::of(b"hello") });
    let headers = ask(stack, id, "http-signature", request).ok();
    anp(stack, &["wba.json", url, "hello", &headers]).ok();
    anp(stack, &["did.json", url, "other", &headers]).fails("the signature is refused");
    save(
        stack,
        "altered-did.json",
        fs::read_to_string(stack.path("out/did.json")).unwrap().replace("true", "false"),
    );
    anp(stack, &["altered-did.json"]).fails("the document is refused");
}

fn our_own_command_gives_each_verdict(stack: &Stack, spiffe_id: &str) {
    let accepted = (0, String::new());
    for name in ["credential.jwt", "credential.cose", "credential.json"] {
        assert_eq!(verify(stack, &[name]), accepted);
        assert_eq!(verify(stack, &[&alter(stack, name)]), (3, "signature".into()));
    }
    for name in ["presentation.jwt", "presentation.json"] {
        assert_eq!(verify(stack, &[&[name], &CHALLENGE_AND_AUDIENCE[..]].concat()), accepted);
        assert_eq!(
            verify(stack, &[name, "--challenge", "n-1", "--audience", "bank"]),
            (1, "audience".into())
        );
        assert_eq!(verify(stack, &[name]).0, 2);
    }
    assert_eq!(verify(stack, &["/dev/zero"]), (2, "size".into()));
    let text = stack.run(&["credential", "verify", &stack.path("out/credential.jwt")]).ok();
    assert!(
        text.starts_with("Accepted, on simulated evidence") && text.contains(spiffe_id),
        "{text}"
    );
}

fn a_kill_revokes_them(stack: &Stack, id: &str, did_wba: &str) {
    let accepted = (0, String::new());
    stack.run(&["sandbox", "identity", id, "--out", &stack.path("out")]).ok();
    stack.run(&["sandbox", "kill", id]).ok();
    assert_eq!(verify(stack, &["credential.jwt"]), (1, "revoked".into()));
    stack.run(&["did", "resolve", did_wba]).fails("404");
    node(stack, &["credential", "credential.json", "issuer.json", "context.json"]).fails("revoked");

    stack.dev("down").ok();
    let trust = stack.path("state/trust.pem");
    assert_eq!(verify(stack, &["credential.jwt", "--offline", "--trust", &trust]), accepted);
    fs::remove_file(stack.path("out/status.jwt")).unwrap();
    assert_eq!(verify(stack, &["credential.jwt", "--offline"]), (4, "status".into()));
    assert_eq!(verify(stack, &["credential.jwt", "--skip-status"]), accepted);
}

fn other_libraries_agree(stack: &Stack) {
    let ssi = |name: &str| {
        run_in_out(
            stack,
            Command::new(third_party::interop("ssi-check")).args(["issuer.json", name]),
        )
    };
    if sealroom_tests::in_ci_or_soak(false, true) {
        ssi("status.jwt").ok();
        for name in ["credential.jwt", "credential.cose", "presentation.jwt"] {
            ssi(name).ok();
            ssi(&alter(stack, name)).fails("invalid signature");
        }
    }
    for (kind, name) in [
        ("jwt", "credential.jwt"),
        ("credential", "credential.json"),
        ("presentation", "presentation.json"),
    ] {
        let check =
            |name: &str| node(stack, &[kind, name, "issuer.json", "holder.json", "context.json"]);
        check(name).ok();
        check(&alter(stack, name)).fails("signature");
    }
}
