//! Working in a sandbox. Most scenarios share one VM.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::Signal;
use sealroom_tests::{Run, Stack, built, eventually, in_ci_or_soak, signal};

use crate::scenarios::each_of;
use crate::{confinement, files, processes, system};

#[test]
fn a_sandbox_from_creation_to_its_end() {
    let stack = Stack::up();
    stack.workload("work", "first\n");
    let id = &stack.create("work").ok();

    each_of(scenarios![
        the_verifier_describes_it(&stack, id),
        streams_and_exit_codes_pass_through(&stack, id),
        commands_end_with_their_timeout_or_their_client(&stack, id),
        processes::background_commands_are_found_again(&stack, id),
        processes::terminals_have_a_size_and_keys(&stack, id),
        processes::a_slow_reader_holds_up_only_its_writer(&stack, id),
        processes::ports_are_forwarded(&stack, id),
        files::folders_are_managed_and_watched(&stack, id),
        confinement::holds_for_the_user_and_for_root(&stack, id),
        system::root_changes_the_system(&stack, id),
        files_cross_whole(&stack, id),
        copies_have_only_the_rights_of_the_workload(&stack, id),
        a_changed_secret_arrives(&stack, id),
        a_kill_ends_the_sandbox(&stack, id),
    ]);
}

/// Each exchange moves one of the channel's receive buffers, which fragments the guest's bounce buffers.
#[test]
fn large_reads_and_output_follow_a_long_interactive_session() {
    let (stack, id) = &crate::working();
    let session = "
import subprocess, sys
cat = subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
for _ in range(1500):
    cat.stdin.write(b'x')
    assert cat.stdout.read(1) == b'x'
cat.stdin.close()
sys.exit(cat.wait())";
    for folder in ["bin", "lib", "share"] {
        let cat = stack.command(&["sandbox", "exec", id, "--", "cat"]);
        let mut typist = Command::new("python3");
        typist.args(["-c", session]).arg(cat.get_program()).args(cat.get_args());
        typist.envs(cat.get_envs().filter_map(|(name, value)| Some((name, value?))));
        Run::start(&mut typist, b"").finish().ok();
        let read = format!("find /usr/{folder} -type f -readable -exec cat {{}} + >/dev/null");
        stack.sh(id, &read).ok();
        let output = stack.sh(id, "head -c 4000000 /dev/zero");
        assert_eq!((output.code, output.stdout.len()), (Some(0), 4_000_000));
    }
}

fn a_changed_secret_arrives(stack: &Stack, id: &str) {
    assert_eq!(stack.sh(id, "cat /run/secrets/key").stdout, b"first\n");
    stack.pipe(b"second", &["secret", "put", "key", "--workload", "work"]).ok();
    assert_eq!(stack.sh(id, "cat /run/secrets/key").ok(), "second");
}

fn a_kill_ends_the_sandbox(stack: &Stack, id: &str) {
    // A repeated kill succeeds too.
    for _ in 0..2 {
        stack.run(&["sandbox", "kill", id]).ok();
    }
    assert_eq!(stack.processes("qemu-system"), [0; 0]);
    stack.sh(id, "true").fails("was killed");
    assert_eq!(stack.run(&["sandbox", "list", "--json"]).json(), serde_json::json!([]));
    assert_eq!(stack.run(&["sandbox", "list", "--all", "--json"]).json()[0]["state"], "killed");
}

/// The attester is the guest's first process, which serves the client's calls.
#[test]
fn a_workload_that_stops_all_it_can_does_not_stop_the_attester() {
    let (stack, id) = &crate::working();
    let stopper = stack.start(&[
        "sandbox",
        "exec",
        id,
        "--user=root",
        "--",
        "sh",
        "-c",
        "echo started; while :; do kill -STOP -1; done",
    ]);
    stopper.await_output();
    for _ in 0..in_ci_or_soak(3, 30) {
        let outcome =
            stack.run(&["sandbox", "exec", id, "--timeout", "0.5", "--", "sleep", "9999"]);
        assert_eq!(outcome.code, Some(124), "{}", outcome.stderr);
    }
    drop(stopper);
    a_kill_ends_the_sandbox(stack, id);
}

fn the_verifier_describes_it(stack: &Stack, id: &str) {
    let shown = stack.run(&["sandbox", "show", id, "--json"]).json();
    let predicted = stack
        .run(&[
            "image",
            "measure",
            built("images/default").to_str().unwrap(),
            "--platform",
            "simulated",
        ])
        .ok();
    assert_eq!((&shown["measurement"], &shown["simulated"]), (&predicted.into(), &true.into()));
    assert_eq!(stack.run(&["sandbox", "list", "--json"]).json()[0]["id"], id);
    for arguments in [&["sandbox", "list"][..], &["sandbox", "show", id]] {
        let text = stack.run(arguments).ok();
        assert!(
            text.contains(id) && text.contains("running") && text.contains("simulated"),
            "{text}"
        );
    }
}

fn streams_and_exit_codes_pass_through(stack: &Stack, id: &str) {
    let outcome = stack.sh(id, "echo out >/dev/stdout; echo err >&2; exit 7");
    assert_eq!(
        (outcome.code, &outcome.stdout[..], &outcome.stderr[..]),
        (Some(7), &b"out\n"[..], "err\n")
    );

    let bytes: Vec<u8> = (0..=250).cycle().take(in_ci_or_soak(3, 100) << 20).collect();
    assert!(stack.pipe(&bytes, &["sandbox", "exec", id, "--", "cat"]).stdout == bytes);
    assert_eq!(
        stack.pipe(&bytes, &["sandbox", "exec", id, "--", "echo", "$HOME; *"]).ok(),
        "$HOME; *"
    );

    let code = |program| stack.run(&["sandbox", "exec", id, "--", program]).code;
    assert_eq!((code("no-such-program"), code("/etc/passwd")), (Some(127), Some(126)));
    assert_eq!(stack.sh(id, "kill -KILL $$").code, Some(137));
    assert_eq!(
        stack.sh(id, "python3 -c 'import ssl; print(6 * 7)' && curl --version >/dev/null").ok(),
        "42"
    );
}

fn commands_end_with_their_timeout_or_their_client(stack: &Stack, id: &str) {
    let await_no_sleeper = || {
        let sleepers = "grep -l '^sleep' /proc/[0-9]*/comm";
        eventually("no sleep is left", || stack.sh(id, sleepers).stdout.is_empty().then_some(()));
    };
    let timed = stack.run(&[
        "sandbox",
        "exec",
        id,
        "--timeout",
        "1",
        "--",
        "sh",
        "-c",
        "setsid sleep 9999 & (sleep 9999 &); sleep 9999",
    ]);
    assert_eq!(timed.code, Some(124));
    await_no_sleeper();

    let client =
        stack.start(&["sandbox", "exec", id, "--", "sh", "-c", "sleep 9999 & echo started; wait"]);
    client.await_output();
    signal(client.pid(), Signal::KILL);
    await_no_sleeper();

    // A background process neither holds the command up nor dies with it.
    let background = stack.sh(id, "sleep 9999 & echo $!").ok();
    stack.sh(id, &format!("kill {background}")).ok();
    await_no_sleeper();
}

fn files_cross_whole(stack: &Stack, id: &str) {
    let script = stack.path("a: script");
    let empty = stack.path("empty");
    let back = stack.path("back");
    fs::write(&script, "#!/bin/sh\necho ran\n").unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    fs::write(&empty, "").unwrap();
    stack.run(&["sandbox", "cp", &script, &format!("{id}:new/folder/")]).ok();
    stack.run(&["sandbox", "cp", &empty, &format!("{id}:/tmp/renamed")]).ok();
    assert_eq!(
        stack.sh(id, "new/folder/'a: script'; stat -c '%u %s' /tmp/renamed").ok(),
        "ran\n1000 0"
    );

    stack.run(&["sandbox", "cp", &format!("{id}:new/folder/a: script"), &back]).ok();
    stack.run(&["sandbox", "cp", &format!("{id}:missing"), &back]).fails("missing: No such file");
    assert_eq!(
        fs::read(back).unwrap(),
        fs::read(script).unwrap(),
        "a failed copy leaves the old file"
    );
}

fn copies_have_only_the_rights_of_the_workload(stack: &Stack, id: &str) {
    stack.sh(id, "ln -s /proc/self/maps maps; ln -s /proc/self/exe exe; ln -s /run/secrets secrets; mkfifo pipe").ok();
    let out = stack.path("out");
    for (path, cause) in [
        ("maps", "No such file"),
        ("exe", "No such file"),
        ("pipe", "not a regular file"),
        ("/run/devices/vda", "No such file"),
        ("/proc/1/root/run/devices/vda", "Permission denied"),
    ] {
        stack.run(&["sandbox", "cp", &format!("{id}:{path}"), &out]).fails(cause);
    }
    fs::write(stack.path("planted"), "").unwrap();
    stack
        .run(&["sandbox", "cp", &stack.path("planted"), &format!("{id}:secrets/key")])
        .fails("read-only");
}

#[test]
fn mistakes_are_named() {
    let stack = Stack::up();
    stack.workload("work", "value");
    stack.run(&["workload", "create", "work"]).ok();
    stack
        .run(&["workload", "create", "work", "--allow-client", "other"])
        .fails("exists with another definition");
    stack.run(&["workload", "create", "work", "--allow-client", "other", "--replace"]).ok();
    stack.run(&["workload", "create", "a/b"]).fails("expected a workload name");
    stack.run(&["secret", "put", "key", "--workload", "work"]).fails("standard input is empty");
    stack
        .pipe(&vec![1; 65_537], &["secret", "put", "key", "--workload", "work"])
        .fails("at most 65536 bytes");
    stack.create("absent").fails("there is no workload absent");
    stack.run(&["sandbox", "create", "--workload", "work", "--memory", "1M"]).fails("256");
    stack.run(&["sandbox", "create", "--workload", "work", "--cpus", "3"]).fails("vCPU");
    stack.sh(&"0".repeat(32), "true").fails("there is no sandbox");
}
