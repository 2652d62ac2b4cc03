//! Warm guests: VMs that hostd boots ahead of time, and keeps in a pool until a client takes one.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;
use sealroom_tests::{Run, Stack, Wrappers, eventually, in_ci_or_soak, signal};

#[test]
fn a_pool_refills_is_never_out_of_date_and_makes_way() {
    let stack = Stack::warm();
    let up = |warm| stack.run(&["dev", "up", "--state", &stack.path("state"), "--warm", warm]);
    up("2").fails("runs with --warm 1, not 2");
    up("1").ok();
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
    assert_eq!(crate::released_secret_count(&stack), 1, "a warm guest holds nothing");
    assert_eq!((run("work"), launches()), (fresh.clone(), [1.0, 1.0]));

    let second = next_guest(first);
    stack.run(&["workload", "update", "work", "--identity-lifetime", "120"]).ok();
    let third = next_guest(second);

    // A warm guest that has died costs the client only time.
    signal(third, Signal::KILL);
    assert_eq!(run("work"), fresh);

    next_guest(third);
    stack.run(&["workload", "create", "other"]).ok();
    assert!(!run("other").contains("key"), "the only VM slot went to a client");
}

#[tokio::test]
async fn a_full_host_waits_for_a_vm_that_stops_in_the_background() {
    let stack = Stack::up();
    stack.workload("work", "value");
    let _hostd = stack.restart_hostd(Signal::TERM, |config| format!("max_vms = 1\n{config}"));
    let client = crate::client(&stack);
    let sandbox =
        client.create_sandbox(&"work".parse().unwrap(), &Default::default()).await.unwrap();
    let supervisor = stack.only("sealroom-supervisor");
    signal(supervisor, Signal::STOP);
    client.dispose(sandbox).await.unwrap();
    assert_eq!(crate::audit(&stack, "revoked").len(), 1);

    let next = stack.start(&["run", "--workload", "work", "--", "true"]);
    // Time for the launch to arrive. If it needs more, the test still passes but covers less.
    sleep(Duration::from_secs(2));
    signal(supervisor, Signal::CONT);
    next.finish().ok();
    stack.await_vms("held", 0);
}

/// While the file `hold` exists, a VM notes its process in `held` and does not boot.
const HOLDING: &str = r#"[ -e "$DIR/hold" ] && echo $$ >>"$DIR/held"
while [ -e "$DIR/hold" ]; do sleep 0.1; done
exec "$REAL" "$@""#;

#[test]
fn a_warm_guest_that_dies_as_it_is_taken_gives_way_to_a_cold_one() {
    let stack = Stack::up_with(&Wrappers { qemu: Some(HOLDING), ..Wrappers::default() });
    stack.workload("work", "value");
    let _hostd = stack.restart_hostd(Signal::TERM, |config| config.replace("warm = 0", "warm = 1"));
    let create = |request| {
        stack.start(&["sandbox", "create", "--workload", "work", "--request-id", request])
    };
    let succeeds = |creating: Run| {
        let id = creating.finish().ok();
        assert_eq!(stack.sh(&id, "cat /run/secrets/key").ok(), "value");
        stack.sandbox("kill", &id, &[]).ok();
        stack.await_vms("warm", 1);
    };
    // A new version of the workload makes the pool start another guest.
    let stuck_guest = |lifetime| {
        for name in ["held", "hold"] {
            fs::write(stack.path(name), "").unwrap();
        }
        stack.run(&["workload", "update", "work", "--identity-lifetime", lifetime]).ok();
        eventually("the pool's next guest is held", || {
            fs::read_to_string(stack.path("held")).unwrap().split_once('\n')?.0.parse().ok()
        })
    };
    let dies = |guest| {
        assert!(stack.end(guest, Signal::KILL));
        fs::remove_file(stack.path("hold")).unwrap();
    };
    succeeds(create("first"));

    // A VM's supervisor (its parent process) removes its folder before hostd learns that the VM has ended.
    let entries = fs::read_dir(stack.state().join("hostd/vms")).unwrap();
    let folder = entries.map(|entry| entry.unwrap().path()).find(|path| path.is_dir());
    fs::remove_dir_all(folder.unwrap()).unwrap();
    succeeds(create("folder"));

    // A call and its repeat wait for one guest, and both get its successor.
    let guest = stuck_guest("1001");
    let call = create("twice");
    let repeat = create("twice");
    stack.await_vms("held", 1);
    // Time for the slower call to arrive. If it needs more, the test still passes but covers less.
    sleep(Duration::from_secs(1));
    dies(guest);
    call.finish().ok();
    succeeds(repeat);
    assert_eq!(crate::audit(&stack, "claimed").len(), 3);

    // So late, a second boot could outlast the client's wait.
    if in_ci_or_soak(false, true) {
        let guest = stuck_guest("1002");
        let late = create("late");
        stack.await_vms("held", 1);
        sleep(Duration::from_secs(20));
        dies(guest);
        late.finish().fails("stopped before it attested");
    }
}
