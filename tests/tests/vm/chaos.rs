//! Clients work while daemons and VMs are killed at random.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::Signal;
use sealroom_tests::{Outcome, Stack, eventually, files_under, in_ci_or_soak};
use sealroom_util::Sha256Digest;

/// The processes to kill. A supervisor is the parent process that hostd starts for each VM.
const VICTIMS: [&str; 4] =
    ["sealroom-hostd", "sealroom-verifier", "qemu-system", "sealroom-supervisor"];
/// A guest that no client claims (takes as its sandbox) is refused after 10 minutes, when it next attests, up to 5
/// minutes later.
const LAST_GUEST: Duration = Duration::from_mins(17);

#[derive(Default)]
struct Tally {
    /// The sandboxes that showed their secret.
    served: BTreeSet<String>,
    failures: usize,
}

impl Tally {
    /// A failure must be the command's own report: no signal, and no panic.
    fn take(&mut self, outcome: Outcome) -> Option<String> {
        if outcome.code == Some(0) {
            return Some(outcome.ok());
        }
        assert!(matches!(outcome.code, Some(1 | 125)), "{:?}: {}", outcome.code, outcome.stderr);
        self.failures += 1;
        thread::sleep(Duration::from_millis(200));
        None
    }
}

fn work(stack: &Stack, is_over: &AtomicBool) -> Tally {
    let mut tally = Tally::default();
    while !is_over.load(Ordering::Relaxed) {
        let Some(id) = tally.take(stack.create("work")) else { continue };
        for _ in 0..3 {
            if let Some(secret) = tally.take(stack.sh(&id, "sleep 0.5; cat /run/secrets/key")) {
                assert_eq!(secret, "value");
                tally.served.insert(id.clone());
            }
        }
        tally.take(stack.sandbox("kill", &id, &[]));
    }
    tally
}

/// Kills each kind of process once, and then at random. Returns how often each was killed.
fn kill_at_random(stack: &Stack, length: Duration) -> [usize; 4] {
    let start = Instant::now();
    let mut kills = [0; 4];
    for round in 0_usize.. {
        if round >= VICTIMS.len() && start.elapsed() >= length {
            break;
        }
        let [pause, kind, which, ..] = *Sha256Digest::of(&round.to_le_bytes()).as_bytes();
        thread::sleep(Duration::from_millis(in_ci_or_soak(20, 100) * u64::from(pause)));
        let kind = if round < VICTIMS.len() { round } else { usize::from(kind) % VICTIMS.len() };
        eventually("a victim dies", || {
            let living = stack.processes(VICTIMS[kind]);
            let pid = living.get(usize::from(which).checked_rem(living.len())?)?;
            stack.end(*pid, Signal::KILL).then_some(())
        });
        kills[kind] += 1;
        // Long enough for clients to notice the outage.
        thread::sleep(Duration::from_millis(500));
        stack.dev("up").ok();
    }
    kills
}

/// Stops the clients even if the test fails.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn random_kills_hang_nobody_leak_nothing_and_hide_no_release() {
    // A kill can leave a client waiting for the launch deadline of 150 s.
    let stack = Stack::up().slow();
    let is_over = AtomicBool::new(false);
    stack.workload("work", "value");
    stack.run(&["workload", "update", "work", "--identity-lifetime", "15"]).ok();
    let (kills, tallies) = thread::scope(|scope| {
        let clients = Vec::from_iter(
            (0..in_ci_or_soak(2, 3)).map(|_| scope.spawn(|| work(&stack, &is_over))),
        );
        let kills = {
            let _stop = StopOnDrop(&is_over);
            kill_at_random(&stack, Duration::from_mins(in_ci_or_soak(0, 20)))
        };
        (kills, Vec::from_iter(clients.into_iter().map(|client| client.join().unwrap())))
    });
    let mut served = BTreeSet::from_iter(tallies.iter().flat_map(|it| it.served.clone()));
    let failures: usize = tallies.iter().map(|it| it.failures).sum();
    println!(
        "kills of {VICTIMS:?}: {kills:?}; {} sandboxes served; {failures} calls failed",
        served.len()
    );

    let last = stack.create("work").ok();
    assert_eq!(stack.sh(&last, "cat /run/secrets/key").ok(), "value");
    served.insert(last);
    for record in crate::audit(&stack, "admitted") {
        if record["released"] != serde_json::json!([]) {
            served.remove(record["appraisal"]["sandbox"].as_str().unwrap());
        }
    }
    assert_eq!(served, BTreeSet::new(), "these showed a secret that has no record");

    for sandbox in stack.run(&["sandbox", "list", "--json"]).json().as_array().unwrap() {
        stack.sandbox("kill", sandbox["id"].as_str().unwrap(), &[]).ok();
    }
    let start = Instant::now();
    while in_ci_or_soak(false, true) && !stack.processes("qemu-system").is_empty() {
        assert!(start.elapsed() < LAST_GUEST, "an unclaimed guest does not stop itself");
        thread::sleep(Duration::from_secs(1));
    }
    eventually("hostd knows of each VM that is left, and of each one's files", || {
        let folders = fs::read_dir(stack.state().join("hostd/vms")).unwrap().flatten();
        let folders = folders.filter(|entry| entry.path().is_dir()).count();
        let processes = stack.processes("").len();
        let known = stack.host_metric("vms", "");
        (processes == 2 + 3 * folders && known == folders as f64).then_some(())
    });
    stack.dev("down").ok();
    assert_eq!(stack.processes(""), [0; 0]);
    assert!(files_under(&stack.state().join("hostd/vms")).is_empty());
    for log in ["verifier.log", "hostd/hostd.log"] {
        assert!(
            !fs::read_to_string(stack.state().join(log)).unwrap().contains("panicked"),
            "{log}"
        );
    }
}
