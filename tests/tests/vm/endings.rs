//! Unless a sandbox is killed, its workspace (an encrypted copy of `/workspace`) is saved when it ends.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use sealroom_tests::{Run, Stack, built, eventually, signal};
use serde_json::{Value, json};

use crate::workspaces::open;

const RUN: [&str; 6] = ["run", "--workload", "work", "--workspace", "notes", "--"];

fn stack() -> Stack {
    let stack = Stack::up();
    stack.workload("work", "value");
    stack
}

fn start(stack: &Stack, script: &str) -> Run {
    stack.start(&[&RUN[..], &["sh", "-c", script]].concat())
}

fn workspace(stack: &Stack) -> Value {
    stack.run(&["workspace", "list", "--json"]).json()[0].clone()
}

#[test]
fn a_run_saves_after_a_closed_pipe() {
    let stack = stack();
    let mut shell = Command::new("sh");
    shell.env("SEALROOM_CONFIG", stack.state().join("client.toml"));
    shell.args(["-c", r#""$@" | head -1"#, "sh"]).arg(built("sealroom")).args(RUN);
    assert_eq!(Run::start(shell.args(["sh", "-c", "touch piped; yes"]), b"").finish().ok(), "y");
    assert_eq!(start(&stack, "ls").finish().ok(), "piped");
}

#[test]
fn a_run_saves_after_ctrl_c() {
    let stack = stack();
    let run = start(&stack, "touch interrupted; echo ready; sleep 600");
    run.await_output();
    signal(run.pid(), Signal::INT);
    assert_eq!(run.finish().code, Some(130));
    assert_eq!(workspace(&stack)["version"], 1);
}

#[test]
fn a_run_saves_after_hostd_has_restarted() {
    let stack = stack();
    let run = start(&stack, "touch kept; echo ready; sleep 600");
    run.await_output();
    let _hostd = stack.restart_hostd(Signal::KILL, |config| config);
    let outcome = run.finish();
    assert!(outcome.code == Some(125) && !outcome.stderr.contains("rustls"), "{}", outcome.stderr);
    assert_eq!(start(&stack, "ls").finish().ok(), "kept");
}

#[test]
fn the_end_of_a_lifetime_saves_and_says_so() {
    let stack = stack();
    let id = &open(&stack, &["--lifetime", "20"]).ok();
    let message = stack
        .sh(id, "touch late; sleep 600")
        .fails(&format!("the lifetime of sandbox {id} is over"));
    assert!(message.contains("as version 1"), "{message}");
    assert_eq!(stack.sandbox("show", id, &["--json"]).json()["state"], "expired");
    assert_eq!(start(&stack, "ls").finish().ok(), "late");
    assert_eq!(crate::audit(&stack, "workspace_sealed").len(), 2);
}

#[test]
fn dev_down_saves_first() {
    let stack = stack();
    stack.sh(&open(&stack, &[]).ok(), "touch kept").ok();
    stack.kill("sealroom-verifier");
    stack.dev("down").fails("the stack stays up");
    stack.dev("up").ok();
    stack.dev("down").ok();
    stack.dev("up").ok();
    assert_eq!(workspace(&stack)["version"], 1);
}

#[test]
fn checkpoints_come_when_asked_and_while_it_changes_and_a_kill_lists_the_rest() {
    let stack = stack();
    let id = &open(&stack, &["--checkpoint-interval", "1"]).ok();
    stack.sh(id, "touch automatic").ok();
    eventually("it is saved", || (workspace(&stack)["version"] == 1).then_some(()));
    std::thread::sleep(Duration::from_secs(3));
    assert_eq!(workspace(&stack)["version"], 1, "nothing has changed");
    assert!(stack.sandbox("kill", id, &[]).stderr.contains("Nothing was unsaved"));

    let id = &open(&stack, &[]).ok();
    stack.sh(id, "head -c 6000000 /dev/urandom >large; (while sleep 0.1; do date >/tmp/beat; done) >/dev/null 2>&1 &").ok();
    let checkpoint = || stack.sandbox("checkpoint", id, &["--json"]).json();
    let first = checkpoint();
    let sum = stack
        .sh(id, "mkdir more; rm /tmp/beat; until [ -e /tmp/beat ]; do sleep 0.1; done; cksum large")
        .ok();
    let second = checkpoint();
    assert!(second["version"].as_u64() > first["version"].as_u64());
    assert!(second["uploaded_bytes"].as_u64() < Some(100_000), "{second}");
    stack.sh(id, "touch more/lost").ok();
    let unsaved = &stack.sandbox("kill", id, &["--json"]).json()["unsaved"];
    assert_eq!(
        (&unsaved["paths"], &unsaved["version"]),
        (&json!(["more", "more/lost"]), &second["version"])
    );
    assert_eq!(
        start(&stack, "cksum large; ls automatic; ls more").finish().ok(),
        sum + "\nautomatic"
    );
    assert_eq!(crate::audit(&stack, "workspace_sealed").len(), 4);
}

#[test]
fn a_new_image_lets_sandboxes_finish_and_a_cut_off_lets_them_save() {
    let stack = stack();
    let [old, new] = ["default", "data-science"].map(|it| built("images").join(it));
    let id = &open(&stack, &[]).ok();
    stack.run(&["workload", "update", "work", "--image", new.to_str().unwrap()]).ok();
    stack.sh(id, "touch kept").ok();
    stack
        .run(&["sandbox", "create", "--workload", "work", "--image", old.to_str().unwrap()])
        .fails("has another image by now");

    let updated = stack.run(&["workload", "update", "work", "--cut-off", "--json"]).json();
    assert_eq!([&updated["cut_off"], &updated["unconfirmed"]], [&json!([id]), &json!([])]);
    assert_eq!(start(&stack, "ls kept").finish().ok(), "kept");
    assert_eq!(crate::audit(&stack, "workspace_sealed").len(), 2);
}

#[test]
fn a_full_workspace_opens_with_its_earlier_size() {
    let stack = stack();
    let id = &open(&stack, &["--memory", "264M"]).ok();
    let room = |id: &str| {
        stack.sandbox("usage", id, &["--json"]).json()["workspace_limit_bytes"].as_u64().unwrap()
    };
    let before = room(id);
    let sum = stack.sh(id, "yes >full 2>/dev/null; cksum full").ok();
    stack.sandbox("pause", id, &[]).ok();
    // Slightly less, since the free memory varies between boots.
    let id = &open(&stack, &["--memory", "256M"]).ok();
    assert_eq!((stack.sh(id, "cksum full").ok(), room(id)), (sum, before));
    stack.sandbox("pause", id, &[]).ok();
    assert_eq!(room(&open(&stack, &[]).ok()), before);
}

#[test]
fn a_workspace_that_is_being_paused_is_waited_for() {
    let stack = stack();
    let id = &open(&stack, &[]).ok();
    stack.sh(id, "head -c 60000000 /dev/urandom >large").ok();
    let pausing = stack.start(&["sandbox", "pause", id]);
    eventually("the upload has begun", || crate::stored(&stack).first().map(drop));
    // Long enough for another guest to boot and be claimed.
    let vm = stack.only("qemu-system");
    let opening = start(&stack, "ls");
    signal(vm, Signal::STOP);
    std::thread::sleep(Duration::from_secs(10));
    signal(vm, Signal::CONT);
    assert_eq!(opening.finish().ok(), "large");
    pausing.finish().ok();
}

#[test]
fn no_pause_hangs_on_a_host_that_cannot_write() {
    let stack = stack();
    let id = &open(&stack, &[]).ok();
    stack.sh(id, "head -c 5000000 /dev/urandom >large").ok();
    let uploads = stack.state().join("hostd/uploads");
    fs::remove_dir_all(&uploads).unwrap();
    for _ in 0..40 {
        let start = Instant::now();
        stack.sandbox("pause", id, &[]).fails("nothing was saved");
        assert!(start.elapsed() < Duration::from_secs(100), "it waited for its deadline");
    }
    fs::create_dir(&uploads).unwrap();
    stack.sandbox("pause", id, &[]).ok();
}

#[test]
fn a_write_through_a_mapping_counts_after_its_writer_has_gone() {
    let stack = stack();
    let id = &open(&stack, &[]).ok();
    let writer = "import mmap, os, time
file = open('mapped', 'w+b'); file.truncate(1); memory = mmap.mmap(file.fileno(), 1); memory[0] = 1
print(flush=True)
while not os.path.exists('/tmp/go'): time.sleep(0.1)
memory[0] = 2";
    let writing = stack.start(&["sandbox", "exec", id, "--", "python3", "-c", writer]);
    writing.await_output();
    stack.sandbox("checkpoint", id, &[]).ok();
    stack.sh(id, "touch /tmp/go").ok();
    writing.finish().ok();
    assert_eq!(stack.sandbox("kill", id, &["--json"]).json()["unsaved"]["count"], 1);
}
