//! The host gives false boot hints (the RAM size and the TSC rate), and changes a disk while it is read.

use std::fs;
use std::os::unix::fs::FileExt;

use sealroom_tests::{Stack, Wrappers, in_ci_or_soak};

use super::report;

const HINTING: &str = r#"
    if [ -e "$DIR/hint" ]; then dd if="$DIR/hint" of=hints.bin bs=4 seek="$(cat "$DIR/index")" conv=notrunc status=none; fi
    exec "$REAL" "$@""#;

#[derive(Debug, Clone, Copy)]
enum Hint {
    MemoryMib,
    TscKhz,
}

#[test]
fn an_extreme_hint_stops_the_guest_or_changes_nothing() {
    let stack = Stack::up_with(&Wrappers { qemu: Some(HINTING), ..Wrappers::default() });
    stack.workload("work", "value");
    let run = |hint: Hint, value: u32| {
        fs::write(stack.path("index"), (hint as u8).to_string()).unwrap();
        fs::write(stack.path("hint"), value.to_le_bytes()).unwrap();
        stack.run(&["run", "--workload", "work", "--", "cat", "/run/secrets/key"])
    };
    for (hint, values, cause) in [
        (Hint::MemoryMib, [0, 255, 262_145, u32::MAX], "the RAM size is out of bounds"),
        (Hint::TscKhz, [0, 99_999, 10_000_001, u32::MAX], "the TSC rate is out of bounds"),
    ] {
        for value in values {
            report((hint, value), run(hint, value).fails(cause));
        }
    }
    assert_eq!(crate::released_secret_count(&stack), 0);

    // Hints that are within their bounds, yet false. hostd waits two minutes for a guest that hangs.
    let false_ones = [
        (Hint::MemoryMib, 256),
        (Hint::MemoryMib, 262_144),
        (Hint::TscKhz, 100_000),
        (Hint::TscKhz, 10_000_000),
    ];
    for (hint, value) in in_ci_or_soak(&[][..], &false_ones) {
        let outcome = run(*hint, *value);
        if outcome.code == Some(0) {
            assert_eq!(outcome.ok(), "value");
            report((hint, value), "it works as before");
        } else {
            assert_eq!((outcome.code, &outcome.stdout[..]), (Some(125), &b""[..]));
            report((hint, value), outcome.stderr);
        }
    }
}

#[test]
fn a_disk_that_changes_while_it_is_read_gives_no_wrong_byte() {
    let stack = Stack::up();
    stack.workload("work", "value");
    let id = stack.run(&["sandbox", "create", "--workload", "work", "--disk", "16M"]).ok();
    let script = "yes abcdefg | head -c 1048576 >data; sync
        while dd if=data iflag=direct bs=64k status=none; do sleep 0.1; done";
    let reading = stack.start(&["sandbox", "exec", &id, "--", "sh", "-c", script]);
    reading.await_output();

    let disk = fs::File::options().write(true).open(crate::scratch_disk(&stack)).unwrap();
    for block in 0..4096 {
        disk.write_all_at(b"changed", block * 4096 + 100).unwrap();
    }
    let outcome = reading.finish();
    let is_named = outcome.stderr.contains("the host has changed or failed the scratch disk");
    assert!(outcome.code == Some(125) && is_named, "{}", outcome.stderr);
    assert!(outcome.stdout.chunks(8).all(|line| line == b"abcdefg\n"));
    stack.sandbox("ps", &id, &[]).fails("the host has changed or failed the scratch disk");
    report("changing the scratch disk", outcome.stderr);
}
