//! Workspaces (encrypted copies of `/workspace` that outlive their sandbox) and scratch disks.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use sealroom_tests::{Outcome, Run, S3, Stack};

const MARKER: &str = "marker-e80c4b17d5f2a963";
const LISTING: &str = "find . -printf '%p %y %m %n %u %T@ %l\\n' | grep -v ' d ' | sort; find . -type d -printf '%p %m %T@\\n' | sort; find . -type f -readable -exec cksum {} + | sort";

pub(crate) fn open(stack: &Stack, more: &[&str]) -> Outcome {
    stack
        .run(&[&["sandbox", "create", "--workload", "work", "--workspace", "notes"], more].concat())
}

fn copy(from: &str, to: &str) {
    Run::start(Command::new("cp").args(["-aT", from, to]), b"").finish().ok();
}

#[test]
fn three_rounds_keep_every_byte_mode_and_link_and_no_older_copy_opens() {
    let stack = Stack::up();
    stack.workload("work", "value");
    let storage = stack.path("state/hostd/workspaces");
    let older = stack.path("older");
    let mut listing = None;
    let first = format!(
        "mkdir -p a/b empty; head -c 5000000 /dev/urandom >a/b/large; echo {MARKER} >{MARKER}; ln a/b/large twin; ln -s /etc/passwd away
        mkfifo pipe; : >shut; chmod 0 shut; chmod 1700 empty; truncate -s 9M holes; (while :; do date >/tmp/clock; done) >/dev/null 2>&1 &"
    );
    // The second keeps the file's size and time, as a host that freezes the clock could have it.
    let second = "touch -r twin /tmp/time; echo changed | dd of=twin conv=notrunc; touch -r /tmp/time twin; mv a c; chmod 500 c";
    for (round, (script, flags)) in [
        (&*first, &["--data-label", "phi"][..]),
        (second, &["--disk", "64M"]),
        ("rm away; echo more >>twin", &[]),
    ]
    .into_iter()
    .enumerate()
    {
        let id = &open(&stack, flags).ok();
        assert!(
            listing.is_none_or(|listing| stack.sh(id, LISTING).ok() == listing),
            "round {round}"
        );
        assert_eq!(stack.sandbox("show", id, &["--json"]).json()["data_labels"][0], "phi");
        if round == 1 {
            open(&stack, &[]).fails(&format!("is held by sandbox {id}"));
            copy(&storage, &older);
        }
        stack.sh(id, script).ok();
        listing = Some(stack.sh(id, LISTING).ok());
        let paused = stack.sandbox("pause", id, &["--json"]).json();
        assert_eq!(
            (&paused["version"], paused["uploaded_bytes"].as_u64() < Some(600_000)),
            (&(round + 1).into(), round > 0)
        );
    }
    crate::assert_hidden(&stack, MARKER);
    let id = &open(&stack, &["--disk", "16M"]).ok();
    assert_eq!(Some(stack.sh(id, LISTING).ok()), listing);
    stack.sandbox("kill", id, &[]).ok();

    fs::remove_dir_all(&storage).unwrap();
    copy(&older, &storage);
    open(&stack, &[]).fails("rollback");
    assert_eq!(crate::audit(&stack, "workspace_sealed").len(), 3);
    stack.run(&["workspace", "delete", "notes"]).ok();
    assert!(crate::stored(&stack).is_empty());
}

#[test]
fn a_replayed_block_is_an_error() {
    let stack = &Stack::up();
    stack.workload("work", "value");
    let id = &open(stack, &["--disk", "16M"]).ok();
    let write = |text| {
        stack.sh(id, &format!("yes {text} | head -c 65536 | dd of=block conv=notrunc; sync")).ok()
    };
    let read = || stack.sh(id, "sleep 1; dd if=block iflag=direct bs=64k count=1 status=none");
    write("old");
    let disk = crate::scratch_disk(stack);
    let old = fs::read(crate::scratch_disk(stack)).unwrap();
    write("new");
    assert!(read().ok().starts_with("new\nnew"));
    std::os::unix::fs::FileExt::write_all_at(
        &fs::File::options().write(true).open(disk).unwrap(),
        &old,
        0,
    )
    .unwrap();
    // The guest caches ciphertext for a moment.
    sealroom_tests::eventually("it is read from the host", || {
        let outcome = read();
        assert!(outcome.stdout.is_empty() || outcome.stdout == b"new\n".repeat(16384));
        (outcome.code != Some(0)).then_some(())
    });
    stack.sandbox("pause", id, &[]).fails("the host has changed or failed the scratch disk");
    stack.sandbox("kill", id, &[]).ok();
}

#[test]
fn hosts_that_share_a_bucket_share_its_workspaces() {
    let Some(s3) = S3::start() else { return };
    let stack = Stack::up();
    stack.workload("work", "value");
    fs::write(stack.path("state/hostd/s3.toml"), S3::CREDENTIALS).unwrap();
    let table = s3.table("s3.toml");
    let _first = stack.restart_hostd(Signal::TERM, |config| {
        // A running hostd would change its files under the copy.
        copy(&stack.path("state/hostd"), &stack.path("state/second"));
        config + &table
    });
    let run = |script| {
        stack
            .run(&["run", "--workload", "work", "--workspace", "notes", "--", "sh", "-c", script])
            .ok()
    };
    s3.allow_deletes(false);
    let sum = run("head -c 5000000 /dev/urandom >data; cksum data");
    run("touch data");
    run("touch data");
    s3.allow_deletes(true);

    let second = stack.path("state/second/hostd.toml");
    let client = stack.path("state/client.toml");
    fs::write(&second, fs::read_to_string(&second).unwrap() + &table).unwrap();
    let mut hostd = stack.start(&["hostd", "serve", "--config", &second]);
    let [new, old] =
        [hostd.first_line(), fs::read_to_string(stack.path("state/hostd/hostd.json")).unwrap()]
            .map(|ready| ready.parse::<serde_json::Value>().unwrap()["address"].to_string());
    fs::write(&client, fs::read_to_string(&client).unwrap().replace(&old, &new)).unwrap();
    assert_eq!(run("cksum data; rm data"), sum);
    assert!(crate::stored(&stack).is_empty());
    assert_eq!(s3.count_objects(), 2, "a head and one pack");
    stack.run(&["workspace", "delete", "notes"]).ok();
    assert_eq!(s3.count_objects(), 0);
}
