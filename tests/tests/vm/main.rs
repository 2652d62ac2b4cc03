//! Tests on real VMs, with simulated evidence.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

mod approvals;
mod boots;
mod bring_up;
mod claims;
mod commands;
mod credentials;
mod data_science;
mod demo;
mod doctor;
mod egress;
mod files;
mod gateway;
mod hosts;
mod kvm;
mod limits;
mod oci;
mod outages;
mod peers;
mod pools;
mod processes;
mod python;
mod releases;
mod rounds;
mod secrecy;
mod spiffe;
mod stock_clients;
mod tampering;

use sealroom_sdk::Client;
use sealroom_tests::Stack;
use serde_json::Value;

/// The verifier's audit records of one kind, from a log that replays.
fn audit(stack: &Stack, event: &str) -> Vec<Value> {
    let export = stack.path("audit.jsonl");
    stack.run(&["audit", "export", "--out", &export]).ok();
    stack.run(&["audit", "verify", &export, "--trust", &stack.path("state/trust.pem")]).ok();
    let lines = std::fs::read_to_string(export).unwrap();
    lines
        .lines()
        .map(|line| line.parse::<Value>().unwrap())
        .filter(|line| line["event"] == event)
        .collect()
}

/// How many times the verifier has let a secret out.
fn releases(stack: &Stack) -> usize {
    audit(stack, "admitted").iter().map(|record| record["released"].as_array().unwrap().len()).sum()
}

fn client(stack: &Stack) -> Client {
    Client::from_config(&stack.state().join("client.toml")).unwrap()
}

/// A stack with the workload `work`, and the ID of one sandbox.
fn working() -> (Stack, String) {
    let stack = Stack::up();
    stack.workload("work", "value");
    let id = stack.create("work").ok();
    (stack, id)
}
