//! Whatever dies or freezes, the client gets an error and no process stays behind.

use rustix::process::Signal;
use sealroom_tests::{Run, Stack, eventually, signal};

use crate::released_secret_count;

fn long_command(stack: &Stack, id: &str) -> Run {
    let run = stack.start(&["sandbox", "exec", id, "--", "sh", "-c", "echo started; sleep 9999"]);
    run.await_output();
    run
}

#[track_caller]
fn assert_cut_off(run: Run) {
    let outcome = run.finish();
    assert_eq!(outcome.code, Some(125));
    assert!(outcome.stderr.contains("lost the connection to the sandbox"), "{}", outcome.stderr);
}

fn await_no_vm(stack: &Stack) {
    let gone = || {
        stack.processes("qemu-system").is_empty()
            && stack.processes("sealroom-simulator").is_empty()
    };
    eventually("no VM is left", || gone().then_some(()));
}

#[test]
fn a_frozen_or_dead_vm_is_an_error() {
    let stack = Stack::up();
    stack.workload("work", "value");
    let id = stack.create("work").ok();
    let qemu = stack.only("qemu-system");

    let running = long_command(&stack, &id);
    signal(qemu, Signal::STOP);
    stack.sh(&id, "true").fails("did not finish the handshake");
    assert_cut_off(running);
    signal(qemu, Signal::CONT);

    let running = long_command(&stack, &id);
    let watching = stack.start(&["sandbox", "watch", &id]);
    let coding =
        stack.start(&["sandbox", "python", &id, "import time; print('asleep'); time.sleep(9999)"]);
    watching.await_text("Watching");
    coding.await_text("asleep");
    signal(qemu, Signal::KILL);
    assert_cut_off(running);
    assert_cut_off(coding);
    watching.finish().fails("lost the connection");
    await_no_vm(&stack);
    stack.await_vms("held", 0);
    stack.sh(&id, "true").fails("is not running");
    stack.run(&["sandbox", "kill", &id]).ok();
}

#[test]
fn a_frozen_daemon_is_an_error() {
    let (stack, id) = crate::working();
    let verifier = stack.only("sealroom-verifier");
    let hostd = stack.only("sealroom-hostd");

    for (daemon, name) in [(verifier, "the verifier"), (hostd, "hostd")] {
        signal(daemon, Signal::STOP);
        stack.sh(&id, "true").fails(&format!("cannot reach {name}"));
        signal(daemon, Signal::CONT);
    }
    stack.sh(&id, "true").ok();
}

#[test]
fn a_dead_daemon_is_an_error_and_a_restart_keeps_the_sandbox() {
    let (stack, id) = crate::working();
    let running = long_command(&stack, &id);
    stack.sh(&id, "echo kept >file").ok();
    stack.kill("sealroom-hostd");
    assert_cut_off(running);
    stack.dev("up").ok();
    assert_eq!(stack.sh(&id, "cat file").ok(), "kept");

    // A connection that is open needs no verifier, and a new one works once that is back.
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let sandbox = runtime.block_on(crate::client(&stack).connect(id.parse().unwrap())).unwrap();
    stack.kill("sealroom-verifier");
    stack.create("work").fails("the verifier");
    assert_eq!(runtime.block_on(sandbox.stat("file")).unwrap().size, 5);
    stack.dev("up").ok();
    assert_eq!(stack.sh(&id, "cat file").ok(), "kept");
}

/// A supervisor is the parent process that hostd starts for each VM.
#[test]
fn no_vm_is_left_when_hostd_dies_during_a_boot_and_then_a_supervisor_dies() {
    let (stack, id) = crate::working();
    let supervisor = stack.only("sealroom-supervisor");
    let booting = stack.start(&["sandbox", "create", "--workload", "work"]);
    eventually("a second VM boots", || (stack.processes("qemu-system").len() == 2).then_some(()));
    stack.kill("sealroom-hostd");
    booting.finish().fails("hostd");
    stack.run(&["sandbox", "kill", &id]).fails("The sandbox is revoked");
    signal(supervisor, Signal::KILL);
    await_no_vm(&stack);
    stack.dev("up").ok();
    assert_eq!(
        sealroom_tests::files_under(&stack.state().join("hostd/vms")),
        [] as [std::path::PathBuf; 0]
    );
    assert_eq!(
        stack.run(&["run", "--workload", "work", "--", "cat", "/run/secrets/key"]).ok(),
        "value"
    );
}

#[test]
fn ctrl_c_and_dev_down_leave_no_process_and_spare_another_stack() {
    let stack = Stack::up();
    let neighbour = Stack::up();
    stack.workload("work", "value");
    let arguments = ["run", "--workload", "work", "--", "sh", "-c", "echo started; sleep 9999"];

    let booting = stack.start(&arguments);
    stack.only("qemu-system");
    signal(booting.pid(), Signal::INT);
    assert_eq!(booting.finish().code, Some(130));
    await_no_vm(&stack);
    assert_eq!(released_secret_count(&stack), 0);

    let working = stack.start(&arguments);
    working.await_output();
    signal(working.pid(), Signal::INT);
    assert_eq!(working.finish().code, Some(130));
    assert_eq!(stack.processes("qemu-system"), [0; 0]);

    stack.create("work").ok();
    stack.dev("up").ok();
    assert_eq!(stack.processes("").len(), 5, "two daemons and one VM's three processes");
    stack.dev("down").ok();
    assert_eq!(stack.processes(""), [0; 0]);
    neighbour.run(&["sandbox", "list"]).ok();
}

#[test]
fn a_guest_follows_its_secrets_and_stops_itself_though_the_host_keeps_it() {
    let stack = Stack::up();
    stack.workload("work", "first");
    stack.pipe(b"value", &["secret", "put", "spare", "--workload", "work"]).ok();
    stack
        .run(&[
            "workload",
            "create",
            "work",
            "--replace",
            "--identity-lifetime",
            "15",
            "--allow-client",
            "user",
        ])
        .ok();
    let user = crate::claims::add_client(&stack, "user");
    let id = stack.run(&["--config", &user, "sandbox", "create", "--workload", "work"]).ok();

    // One connection throughout, so the changes cannot arrive with the verifier's check of a new connection.
    let wait = "cd /run/secrets; cat key; until [ \"$(cat *)\" = second ]; do sleep 0.5; done";
    let waiting = stack.start(&["--config", &user, "sandbox", "exec", &id, "--", "sh", "-c", wait]);
    waiting.await_output();
    stack.pipe(b"second", &["secret", "put", "key", "--workload", "work"]).ok();
    stack.run(&["secret", "delete", "spare", "--workload", "work"]).ok();
    assert_eq!(waiting.finish().ok(), "first");
    assert!(!crate::audit(&stack, "refreshed").is_empty());

    // Nobody tells the host to stop it.
    assert_eq!(stack.run(&["client", "revoke", "user", "--json"]).json()["sandboxes"], 1);
    await_no_vm(&stack);
    let revoked = sealroom_sdk::Client::from_config(user.as_ref()).unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let image = sealroom_sdk::Image::open(&sealroom_tests::built("images/default")).unwrap();
    eventually("hostd refuses the client too", || {
        let created = runtime.block_on(revoked.workloads().create(
            &"other".parse().unwrap(),
            &image,
            &Default::default(),
        ));
        (created.unwrap_err().said_by() == Some(sealroom_sdk::Party::Host)).then_some(())
    });
}
