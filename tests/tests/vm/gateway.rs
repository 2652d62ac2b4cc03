//! `grpcurl` drives a sandbox through the gateway.
//!
//! The gateway (`sealroom gateway`) is a local gRPC server for clients that have no SDK.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use sealroom_tests::{Outcome, Run, Stack, signal, third_party};
use serde_json::{Value, json};

fn run_grpcurl(
    program: &Path,
    address: &str,
    headers: &[&str],
    method: &str,
    requests: &[Value],
) -> Outcome {
    let mut command = Command::new(program);
    command.args(["-plaintext", "-d", "@"]).args(headers.iter().flat_map(|header| ["-H", header]));
    let input: String = requests.iter().map(Value::to_string).collect();
    Run::start(command.arg(address).arg(format!("sealroom.v1.{method}")), input.as_bytes()).finish()
}

#[test]
fn a_client_with_only_the_protos_drives_a_sandbox() {
    let Some(program) = third_party::conda("grpcurl") else { return };
    let grpcurl = |address: &str, headers: &[&str], method: &str, requests: &[Value]| {
        run_grpcurl(&program, address, headers, method, requests)
    };
    let stack = Stack::up();
    stack.workload("work", "value");
    let socket = stack.path("gateway.sock");
    let token_file = stack.path("token");
    let mut private = stack.start(&["gateway", "--socket", &socket]);
    let address = private.first_line();
    assert_eq!(std::fs::metadata(&socket).unwrap().permissions().mode() & 0o777, 0o600);
    stack.run(&["gateway", "--socket", &socket]).fails("in use");

    let created = grpcurl(
        &address,
        &[],
        "Gateway/CreateSandbox",
        &[json!({ "workload": "work", "labels": { "by": "grpcurl" } })],
    )
    .json();
    let id = created["sandboxId"].as_str().unwrap();
    let header = format!("sandbox-id: {id}");
    let [data, expected] = ["sent ", "sent value"].map(|text| BASE64_STANDARD.encode(text));
    grpcurl(
        &address,
        &[&header],
        "Sandbox/WriteFile",
        &[json!({ "start": { "path": "file" } }), json!({ "data": data }), json!({ "finish": {} })],
    )
    .ok();
    let ran = grpcurl(
        &address,
        &[&header],
        "Sandbox/Exec",
        &[json!({ "start": { "script": "printf %s \"$(cat file /run/secrets/key)\"; exit 3" } })],
    )
    .ok();
    assert!(ran.contains(&expected) && ran.contains("\"code\": 3"), "{ran}");
    grpcurl(&address, &[&header], "Sandbox/StatFile", &[json!({ "path": "absent" })])
        .fails("NotFound");
    let large = BASE64_STANDARD.encode(vec![0; 5_000_000]);
    for (method, start, field) in [
        ("Sandbox/Exec", json!({ "script": "wc -c" }), "stdin"),
        ("Sandbox/WriteFile", json!({ "path": "file" }), "data"),
    ] {
        let requests = [json!({ "start": start }), json!({ field: large })];
        let refused = grpcurl(&address, &[&header], method, &requests).stderr;
        assert!(refused.contains("the limit is: 4194304 bytes"), "{refused}");
    }
    grpcurl(&address, &[], "Sandbox/GetUsage", &[]).fails("the header sandbox-id");
    signal(private.pid(), Signal::TERM);
    private.finish().ok();
    assert!(!Path::new(&socket).exists());

    stack
        .run(&["gateway", "--listen", "0.0.0.0:0", "--token-file", &token_file])
        .fails("only on loopback");
    let mut shared =
        stack.start(&["gateway", "--listen", "127.0.0.1:0", "--token-file", &token_file]);
    let address = shared.first_line();
    let token =
        format!("authorization: Bearer {}", std::fs::read_to_string(token_file).unwrap().trim());
    for wrong in ["x: y", &token[..token.len() - 1]] {
        grpcurl(&address, &[wrong, &header], "Sandbox/GetUsage", &[]).fails("Unauthenticated");
    }
    assert_eq!(
        grpcurl(&address, &[&token, &header], "Sandbox/StatFile", &[json!({ "path": "file" })])
            .json()["size"],
        "5"
    );
    let call = |method, request| grpcurl(&address, &[&token], method, &[request]).json();
    assert_eq!(
        call("Gateway/ListSandboxes", json!({ "labels": { "by": "grpcurl" } }))["sandboxes"][0]["sandboxId"],
        id
    );
    assert_ne!(
        call("Gateway/ExtendSandbox", json!({ "sandbox_id": id, "lifetime_seconds": 7200 }))["endsAt"],
        created["endsAt"]
    );
    assert_eq!(
        call("Gateway/KillSandbox", json!({ "sandbox_id": id }))["state"],
        "SANDBOX_STATE_KILLED"
    );
    grpcurl(&address, &[&token, &header], "Sandbox/GetUsage", &[]).fails("was killed");
}
