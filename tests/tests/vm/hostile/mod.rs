//! A hostile host. Each attempt ends in a named refusal or in unavailability, and is then printed.

mod bytes;
mod lies;
mod machine;
mod stalls;

use sealroom_sdk::{Client, Command, Error, Sandbox};
use sealroom_tests::Stack;
use sealroom_tests::hostile::HostBehaviour;

/// A client with the owner's credentials, whose host has this `behaviour`.
async fn client_of(behaviour: HostBehaviour, stack: &Stack) -> Client {
    Client::from_config(&behaviour.serve(stack, stack).await).unwrap()
}

/// Also returns what was printed before any error.
async fn run(sandbox: &Sandbox, script: &str, input: &[u8]) -> (Result<(), Error>, Vec<u8>) {
    let command = Command::new(["sh", "-c", script]);
    let mut output = Vec::new();
    (sandbox.exec(&command, input, &mut output, tokio::io::sink()).await.map(drop), output)
}

fn report(attempt: impl std::fmt::Debug, outcome: impl std::fmt::Display) {
    println!("attempt {attempt:?}: {}", outcome.to_string().replace('\n', " "));
}
