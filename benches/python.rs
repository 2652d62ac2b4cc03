//! A command and a forwarded port through the Python SDK, compared with the Rust client and the CLI.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed benchmark")]

mod support;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;
use std::time::{Duration, Instant};

use sealroom_sdk::{Client, Command};
use sealroom_tests::{Stack, built, repository};
use support::{at_most, median};

const RUNS: usize = 101;
/// The pause keeps the two writes apart on their way, as a server's headers and body often are.
const SERVER: &str = "import socket, threading, time
def serve(client):
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    while client.recv(1):
        client.send(b'a')
        time.sleep(0.002)
        client.send(b'b')
server = socket.create_server(('127.0.0.1', 8000))
print('listening', flush=True)
while True:
    threading.Thread(target=serve, args=server.accept()[:1]).start()";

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
    let forwarded = format!("127.0.0.1:{}", times.next().unwrap().unwrap());
    two_writes(&stack, &id, &forwarded);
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

/// With Nagle's algorithm on, the second write of a reply would wait for a delayed ACK.
fn two_writes(stack: &Stack, id: &str, through_python: &str) {
    let mut server = stack.start(&["sandbox", "exec", id, "--", "python3", "-c", SERVER]);
    server.first_line();
    let mut forward = stack.start(&["sandbox", "forward", id, "8000", "--local", "0"]);
    let mut paths = [through_python, forward.first_line().trim()]
        .map(|address| (TcpStream::connect(address).unwrap(), Vec::new()));
    for _ in 0..RUNS {
        for (socket, samples) in &mut paths {
            let start = Instant::now();
            socket.write_all(b"?").and_then(|()| socket.read_exact(&mut [0; 2])).unwrap();
            samples.push(start.elapsed().as_secs_f64());
        }
    }
    let [python, cli] = paths.map(|(_, samples)| median(samples));
    println!("a reply in two writes: Python {:.1} ms, the CLI {:.1} ms", python * 1e3, cli * 1e3);
    // The same, to within the noise.
    at_most("a reply in two writes through Python against the CLI", python / cli, 1.1);
}
