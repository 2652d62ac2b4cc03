//! MCP's `read_file` deep in a large file, compared with the same at its start.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed benchmark")]

mod support;

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::Instant;

use sealroom_tests::Stack;
use serde_json::{Value, json};
use support::{at_most, median};

const RUNS: usize = 31;

fn main() {
    let stack = Stack::up();
    stack.workload("work", "value");
    let id = stack.create("work").ok();
    stack.sh(&id, "yes 'a line of text' | head -c 40M >large").ok();
    let mut server = stack.command(&["mcp", "--sandbox", &id]);
    let mut server = server.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut requests = server.stdin.take().unwrap();
    let mut replies = BufReader::new(server.stdout.take().unwrap()).lines();
    let mut ask = move |method: &str, params: Value| {
        let request = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        requests.write_all(format!("{request}\n").as_bytes()).unwrap();
        replies.next().unwrap().unwrap().parse::<Value>().unwrap()
    };
    let client = json!({ "name": "bench", "version": "1" });
    ask(
        "initialize",
        json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client }),
    );
    let mut samples = [const { Vec::new() }; 2];
    for _ in 0..RUNS {
        for (samples, offset) in samples.iter_mut().zip([0, 39 << 20]) {
            let arguments = json!({ "path": "large", "offset": offset });
            let start = Instant::now();
            let reply = ask("tools/call", json!({ "name": "read_file", "arguments": arguments }));
            samples.push(start.elapsed().as_secs_f64());
            assert_eq!(reply["result"]["structuredContent"]["next_offset"], offset + (48 << 10));
        }
    }
    drop(ask);
    assert!(server.wait().unwrap().success());
    let [near, far] = samples.map(median);
    println!("at the start {:.1} ms, at 39 MiB {:.1} ms", near * 1e3, far * 1e3);
    at_most("read_file at 39 MiB against offset 0", far / near, 1.5);
}
