//! Tests on real VMs, with simulated evidence.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

#[macro_use]
mod scenarios;

mod approvals;
mod boots;
mod bring_up;
mod browser;
mod chaos;
mod claims;
mod coding_agent;
mod commands;
mod compatibility;
mod confinement;
mod controls;
mod copies;
mod credentials;
mod crowds;
mod cuts;
mod data_science;
mod debian;
mod demo;
mod dockerfile;
mod doctor;
mod egress;
mod endings;
mod files;
mod gateway;
mod hostile;
mod hosts;
mod jobs;
mod kvm;
mod leaks;
mod limits;
mod locked;
mod manual;
mod oci;
mod outages;
mod packages;
mod pauses;
mod peers;
mod pools;
mod privileges;
mod processes;
mod python;
mod python_sdk;
mod secrecy;
mod signed_images;
mod spiffe;
mod stock_clients;
mod system;
mod tampering;
mod workspaces;

use sealroom_sdk::Client;
use sealroom_tests::Stack;
use serde_json::Value;

/// The verifier's audit log, which must pass `audit verify`.
fn log(stack: &Stack) -> Vec<Value> {
    let export = stack.path("audit.jsonl");
    stack.run(&["audit", "export", "--out", &export]).ok();
    stack.run(&["audit", "verify", &export, "--trust", &stack.path("state/trust.pem")]).ok();
    let lines = std::fs::read_to_string(export).unwrap();
    lines.lines().map(|line| line.parse().unwrap()).collect()
}

/// The audit log's records of one kind.
fn audit(stack: &Stack, event: &str) -> Vec<Value> {
    log(stack).into_iter().filter(|line| line["event"] == event).collect()
}

/// How many times the verifier has released a secret to a guest.
fn released_secret_count(stack: &Stack) -> usize {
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

/// Fails if any file of the stack's daemons holds `marker`.
fn assert_hidden(stack: &Stack, marker: &str) {
    for path in sealroom_tests::files_under(&stack.state()) {
        assert!(!sealroom_tests::holds(&path, marker), "{}", path.display());
    }
}

/// The scratch disk of the stack's one VM.
fn scratch_disk(stack: &Stack) -> std::path::PathBuf {
    let files = sealroom_tests::files_under(&stack.state().join("hostd/vms"));
    files.into_iter().find(|path| path.ends_with(sealroom_qemu::SCRATCH_FILE)).unwrap()
}

/// All that hostd keeps of workspaces and results.
fn stored(stack: &Stack) -> Vec<std::path::PathBuf> {
    sealroom_tests::files_under(&stack.state().join("hostd/workspaces"))
}
