//! One command through the Python SDK, compared with the same through the Rust client.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed benchmark")]

mod support;

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::{Duration, Instant};

use sealroom_sdk::{Client, Command};
use sealroom_tests::{Stack, built, repository};
use support::{at_most, median};

const RUNS: usize = 101;

#[tokio::main]
async fn main() {
    let stack = Stack::up();
    stack.workload("work", "value");
    let id = stack.create("work").ok();
    let config = stack.state().join("client.toml");
    let sandbox = Client::from_config(&config).unwrap().connect(id.parse().unwrap()).await.unwrap();
    let mut python = std::process::Command::new(built("python/bin").join("python"));
    python.arg(repository("benches/time_commands.py")).arg(&id).env("SEALROOM_CONFIG", config);
    let mut python = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut requests = python.stdin.take().unwrap();
    let mut times = BufReader::new(python.stdout.take().unwrap()).lines();
    let command = Command::shell("echo hello").timeout(Duration::from_secs(60));
    let mut samples = [const { Vec::new() }; 3];
    for _ in 0..RUNS {
        let start = Instant::now();
        let mut output = Vec::new();
        sandbox.exec(&command, tokio::io::empty(), &mut output, tokio::io::sink()).await.unwrap();
        samples[0].push(start.elapsed().as_secs_f64());
        writeln!(requests).unwrap();
        samples[1..]
            .iter_mut()
            .for_each(|form| form.push(times.next().unwrap().unwrap().parse().unwrap()));
    }
    drop(requests);
    assert!(python.wait().unwrap().success());
    let [rust, blocking, on_loop] = samples.map(median);
    println!(
        "Rust {:.1} ms, blocking {:.1} ms, asyncio {:.1} ms",
        rust * 1e3,
        blocking * 1e3,
        on_loop * 1e3
    );
    at_most("a command in blocking Python against Rust", blocking / rust, 1.2);
    at_most("a command in asyncio against Rust", on_loop / rust, 1.2);
}
