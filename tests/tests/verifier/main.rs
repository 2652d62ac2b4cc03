//! The verifier as a running service, with guests that have no VM.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

mod auditing;
mod crashes;
mod operation;
mod report;
mod roles;
mod storage;

use std::io::{Read, Write};

use sealroom_tests::{Caller, Postgres, Server, Verifier};

/// A running verifier with the workload `job`, and its administrator `owner`.
async fn serving(settings: &str) -> (Verifier, Server, Caller) {
    let verifier = Verifier::configured(settings).init();
    let server = verifier.serve();
    let owner = verifier.issue("owner", "administrator");
    owner.create_job(&server).await;
    verifier.act_as("owner", &server);
    (verifier, server, owner)
}

fn postgres_settings(postgres: &Postgres) -> String {
    format!("{}\ndatabase.postgres.connection = '{}'", Verifier::UNLIMITED, postgres.connection())
}

/// The whole answer of the listener for metrics.
fn get(server: &Server, path: &str) -> String {
    let mut stream = std::net::TcpStream::connect(server.address("metrics")).unwrap();
    let mut answer = String::new();
    write!(stream, "GET {path} HTTP/1.1\r\nhost: test\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).map(|_| answer).unwrap()
}
