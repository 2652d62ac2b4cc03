//! A command that takes too much ends, and the sandbox does not. A lifetime ends the sandbox.

use sealroom_tests::{Stack, eventually};

use crate::scenarios::each_of;

#[test]
fn a_bomb_a_hog_and_a_full_disk_end_only_their_command() {
    let (stack, id) = &crate::working();
    let bystander = stack.sandbox("exec", id, &["--background", "--", "sleep", "9999"]).ok();

    each_of(scenarios![
        a_memory_hog_is_killed(stack, id),
        a_fork_bomb_is_killed(stack, id),
        a_write_to_a_full_folder_fails(stack, id),
        only_the_bystander_is_left(stack, id, &bystander),
    ]);
}

fn a_memory_hog_is_killed(stack: &Stack, id: &str) {
    let hog = stack.sandbox(
        "exec",
        id,
        &["--", "python3", "-c", "x = [bytearray(b'x') * 2**24 for _ in range(999)]"],
    );
    assert_eq!(hog.code, Some(137));
    hog.fails("ran out of memory");
}

fn a_fork_bomb_is_killed(stack: &Stack, id: &str) {
    let bomb = "import os\nwhile True:\n  try: os.fork()\n  except OSError: pass";
    assert_eq!(stack.sandbox("exec", id, &["--", "python3", "-c", bomb]).code, Some(137));
    let sleepers = stack.sh(id, "b() { while :; do sleep 9999 & done; }; b");
    assert!(sleepers.stderr.contains("too many processes"), "{}", sleepers.stderr);
}

fn a_write_to_a_full_folder_fails(stack: &Stack, id: &str) {
    for folder in ["/dev/shm", "/workspace", "/tmp", "/usr/local"] {
        stack.sh(id, &format!("cat /dev/zero >{folder}/fill")).fails("No space left");
    }
    stack
        .pipe(b"x", &["sandbox", "cp", "/dev/stdin", &format!("{id}:more")])
        .fails("No space left");
    let usage = stack.sandbox("usage", id, &["--json"]).json();
    assert_eq!(usage["workspace_bytes"], usage["workspace_limit_bytes"]);
    assert_eq!(stack.sh(id, "rm fill; echo alive").ok(), "alive");
}

fn only_the_bystander_is_left(stack: &Stack, id: &str, bystander: &str) {
    eventually("only the bystander is left", || {
        (stack.sandbox("usage", id, &["--json"]).json()["processes"] == 1).then_some(())
    });
    assert_eq!(stack.sandbox("ps", id, &["--json"]).json()[0]["id"].to_string(), bystander);
}

#[test]
fn a_sandbox_is_found_by_label_and_request_and_can_be_extended() {
    let stack = Stack::up();
    stack.workload("work", "value");
    let create = [
        "sandbox",
        "create",
        "--workload",
        "work",
        "--lifetime",
        "600",
        "--label",
        "team=a b",
        "--request-id",
        "first",
    ];
    let [id, twin] = [stack.start(&create), stack.start(&create)].map(|run| run.finish().ok());
    assert_eq!([&twin, &stack.run(&create).ok()], [&id, &id]);
    let other = sealroom_tests::built("images/example-job");
    stack
        .run(&[&create[..], &["--image", other.to_str().unwrap()]].concat())
        .fails("not what is asked for now");
    assert_eq!(
        (stack.processes("qemu-system").len(), crate::audit(&stack, "claimed").len()),
        (1, 1)
    );
    let count = |label| {
        stack.run(&["sandbox", "list", "--label", label, "--json"]).json().as_array().unwrap().len()
    };
    assert_eq!(["team=a b", "team=a"].map(count), [1, 0]);

    let end =
        || stack.sandbox("show", &id, &["--json"]).json()["ends_at"].as_str().unwrap().to_owned();
    let first = end();
    stack.sh(&id, "true").ok();
    stack.sandbox("extend", &id, &["--lifetime", "1"]).ok();
    assert_eq!(end(), first, "neither a connection nor a short extension moves the end");
    stack.sandbox("extend", &id, &["--lifetime", "7200"]).ok();
    assert!(end() > first);
    stack.sandbox("kill", &id, &[]).ok();
}

#[test]
fn a_sandbox_ends_with_its_lifetime() {
    let stack = Stack::up();
    stack.workload("work", "value");
    let brief = stack.run(&["sandbox", "create", "--workload", "work", "--lifetime", "15"]).ok();
    eventually("it stops itself", || stack.processes("qemu-system").is_empty().then_some(()));
    assert_eq!(stack.sandbox("show", &brief, &["--json"]).json()["state"], "expired");
    stack.sh(&brief, "true").fails("lifetime");
}
