//! Warm pools: many creates at once, the refill after them, and the first cell of code.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed benchmark")]

mod support;

use std::time::Instant;

use sealroom_sdk::{Client, Code, LaunchOptions};
use sealroom_tests::{Stack, eventually, processor_time};
use support::{at_least, at_most, median};

const POOL: u8 = 8;
const RUNS: usize = 3;

fn main() {
    crowd();
    first_cell();
}

/// The seconds of one `sandbox create`, and the sandbox's ID.
fn create(stack: &Stack) -> (f64, String) {
    let start = Instant::now();
    let created = stack.command(&["sandbox", "create", "--workload", "work"]).output().unwrap();
    assert!(created.status.success(), "{created:?}");
    (start.elapsed().as_secs_f64(), String::from_utf8(created.stdout).unwrap().trim().to_owned())
}

fn crowd() {
    let stack = Stack::with_pools_of(POOL).slow();
    stack.workload("work", "value");
    let ended = |(seconds, id): (f64, String)| {
        stack.sandbox("kill", &id, &[]).ok();
        seconds
    };
    ended(create(&stack));

    eventually("the pool begins to fill", || stack.processes("qemu-system").pop());
    let start = Instant::now();
    stack.await_vms("warm", POOL);
    let used = stack.processes("qemu-system").into_iter().map(processor_time);
    let used = used.sum::<std::time::Duration>().as_secs_f64();
    let seconds = start.elapsed().as_secs_f64();
    let cores = std::thread::available_parallelism().unwrap().get().min(POOL.into());
    println!("{POOL} warm guests in {seconds:.1} s, on {:.2} of {cores} cores", used / seconds);
    at_least("the share of the cores that a refill uses", used / seconds / cores as f64, 0.75);

    let alone = |_| {
        stack.await_idle_pool(POOL);
        ended(create(&stack))
    };
    let single = median((0..RUNS).map(alone).collect());
    stack.await_idle_pool(POOL);
    let all: Vec<_> = std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..POOL).map(|_| scope.spawn(|| create(&stack))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let slowest = all.into_iter().map(ended).fold(0.0, f64::max);
    println!("one create {single:.3} s, the slowest of {POOL} {slowest:.3} s");
    at_most("the slowest of 8 creates at once against a single one", slowest / single, 8.0);
}

#[tokio::main]
async fn first_cell() {
    let stack = Stack::warm().slow();
    stack.run(&["workload", "create", "work", "--image", "data-science"]).ok();
    stack.run(&["run", "--workload", "work", "--", "true"]).ok();
    let client = Client::from_config(&stack.state().join("client.toml")).unwrap();
    let (mut first, mut later) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        stack.await_idle_pool(1);
        let options = LaunchOptions::default();
        let sandbox = client.create_sandbox(&"work".parse().unwrap(), &options).await.unwrap();
        for call in 0..6 {
            let start = Instant::now();
            let code = Code::new("import pandas");
            let ran = sandbox.run_code(&code, tokio::io::sink(), tokio::io::sink()).await.unwrap();
            if call == 0 { &mut first } else { &mut later }.push(start.elapsed().as_secs_f64());
            assert!(ran.error.is_none(), "{ran:?}");
        }
        client.kill(sandbox.id()).await.unwrap();
    }
    let [first, later] = [first, later].map(median);
    println!("the first cell {:.1} ms, a later one {:.1} ms", first * 1e3, later * 1e3);
    at_most("the first cell against a later one", first / later, 3.0);
}
