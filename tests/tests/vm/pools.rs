//! Warm guests.

use rustix::process::Signal;
use sealroom_tests::{Stack, eventually, signal};

#[test]
fn a_pool_refills_is_never_out_of_date_and_makes_way() {
    let stack = Stack::warm();
    stack.workload("work", "value");
    let _hostd = stack.restart_hostd(Signal::TERM, |config| format!("max_vms = 1\n{config}"));
    let run = |workload| {
        stack
            .run(&[
                "run",
                "--workload",
                workload,
                "--",
                "sh",
                "-c",
                "ls /run/secrets . -A; touch used",
            ])
            .ok()
    };
    let launches =
        || ["cold", "warm"].map(|outcome| stack.host_metric("launch_seconds_count", outcome));
    let next_guest = |before: u32| {
        eventually("the old guest has gone", || {
            (!stack.processes("qemu-system").contains(&before)).then_some(())
        });
        stack.await_vms("warm", 1);
        stack.only("qemu-system")
    };

    let fresh = run("work");
    let first = next_guest(0);
    assert_eq!(crate::releases(&stack), 1, "a warm guest holds nothing");
    assert_eq!((run("work"), launches()), (fresh.clone(), [1.0, 1.0]));

    let second = next_guest(first);
    stack.run(&["workload", "update", "work", "--identity-lifetime", "120"]).ok();
    let third = next_guest(second);

    // One that is dead on arrival costs only time.
    signal(third, Signal::KILL);
    assert_eq!(run("work"), fresh);

    next_guest(third);
    stack.run(&["workload", "create", "other"]).ok();
    assert!(!run("other").contains("key"), "the only place went to a client");
}
