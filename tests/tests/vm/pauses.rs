//! `kill -9` at each step of `sandbox pause`, which saves the sandbox's `/workspace` on the host, encrypted.

use std::fs;

use rustix::process::Signal;
use sealroom_tests::{Stack, eventually, in_ci_or_soak, signal};

use crate::workspaces::open;

const HOSTD: &str = "sealroom-hostd";
const VERIFIER: &str = "sealroom-verifier";
const VM: &str = "qemu-system";

#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
enum Step {
    Asked,
    Uploading,
    Uploaded,
    Committed,
}

fn version(stack: &Stack) -> u64 {
    stack.run(&["workspace", "list", "--json"]).json()[0]["version"].as_u64().unwrap()
}

/// Holds the pause at `step` by freezing the daemon that it needs next. Returns whether it still succeeded.
fn pause_and_kill(stack: &Stack, id: &str, step: Step, victim: &str) -> bool {
    let before = version(stack);
    let old = crate::stored(stack);
    let victim_pid = stack.only(victim);
    let await_new = |start: &[u8]| {
        let is_it = |path: &_| {
            !old.contains(path) && fs::read(path).is_ok_and(|bytes| bytes.starts_with(start))
        };
        eventually("the host has stored it", || {
            crate::stored(stack).iter().any(is_it).then_some(())
        });
    };
    let hostd = stack.only(HOSTD);
    let verifier = stack.only(VERIFIER);
    let pausing = stack.start(&["sandbox", "pause", id]);
    let mut frozen = Vec::new();
    if step >= Step::Uploading {
        await_new(b"");
    }
    if step >= Step::Uploaded {
        signal(verifier, Signal::STOP);
        await_new(b"sealroom-seal/2");
        frozen.push(verifier);
    }
    if step >= Step::Committed {
        // By then hostd has answered for the head, the object that lists the workspace's other objects.
        std::thread::sleep(std::time::Duration::from_secs(2));
        signal(hostd, Signal::STOP);
        signal(frozen.remove(0), Signal::CONT);
        eventually("it is committed", || (version(stack) > before).then_some(()));
        frozen.push(hostd);
    }
    if stack.processes(victim).contains(&victim_pid) {
        stack.end(victim_pid, Signal::KILL);
    }
    frozen.into_iter().filter(|pid| *pid != victim_pid).for_each(|pid| signal(pid, Signal::CONT));
    let succeeded = pausing.finish().code == Some(0);
    stack.dev("up").ok();
    succeeded
}

#[test]
fn no_crash_loses_a_committed_version() {
    // A kill can leave the guest waiting for its storage deadline of 120 s.
    let stack = Stack::up().slow();
    stack.workload("work", "value");
    // Whether the client then repeats the pause, or gives the sandbox up.
    let victims = [(HOSTD, true), (HOSTD, false), (VERIFIER, true), (VERIFIER, false), (VM, false)];
    let all = [Step::Asked, Step::Uploading, Step::Uploaded, Step::Committed]
        .into_iter()
        .flat_map(|step| victims.map(|it| (step, it)));
    let cases = in_ci_or_soak(vec![(Step::Uploading, (HOSTD, true))], all.collect());

    let mut committed = String::new();
    for case @ (step, (victim, repeats)) in cases {
        let id = &open(&stack, &[]).ok();
        let before = version(&stack);
        assert_eq!(stack.sh(id, "cksum * 2>/dev/null; true").ok(), committed, "before {case:?}");
        let written = stack
            .sh(id, "[ -e same ] || seq 500000 >same; head -c 12000000 /dev/urandom >data; cksum *")
            .ok();
        let mut succeeded = pause_and_kill(&stack, id, step, victim);
        if repeats && stack.sandbox("show", id, &["--json"]).json()["state"] != "killed" {
            stack.sandbox("pause", id, &[]).ok();
            succeeded = true;
        }
        stack.sandbox("kill", id, &[]).ok();
        if version(&stack) > before {
            committed = written;
        } else {
            assert!(!succeeded && step != Step::Committed, "{case:?}");
        }
    }
    assert_eq!(stack.sh(&open(&stack, &[]).ok(), "cksum *").ok(), committed);
    assert!(!crate::audit(&stack, "workspace_sealed").is_empty());
}
