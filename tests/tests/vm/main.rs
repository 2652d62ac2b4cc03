//! Tests on real VMs, with simulated evidence.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

mod boots;
mod bring_up;
mod claims;
mod commands;
mod credentials;
mod data_science;
mod demo;
mod doctor;
mod kvm;
mod oci;
mod outages;
mod peers;
mod releases;
mod secrecy;
mod spiffe;
mod tampering;

use sealroom_tests::Stack;
use serde_json::Value;

/// The verifier's audit records of one kind.
fn audit(stack: &Stack, event: &str) -> Vec<Value> {
    let database = rusqlite::Connection::open(stack.state().join("verifier/verifier.db")).unwrap();
    let mut query =
        database.prepare("SELECT record FROM audit WHERE record ->> 'event' = ?").unwrap();
    let records = query.query_map([event], |row| row.get::<_, String>(0)).unwrap();
    records.map(|record| serde_json::from_str(&record.unwrap()).unwrap()).collect()
}

/// How many times the verifier has let a secret out.
fn releases(stack: &Stack) -> usize {
    audit(stack, "admitted").iter().map(|record| record["released"].as_array().unwrap().len()).sum()
}
