//! Our VMM against QEMU's microvm, both on real KVM inside an emulated machine.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed benchmark")]

mod support;

use std::process::Command;

use sealroom_tests::repository;
use support::{at_most, median};

fn main() {
    let mut nested = Command::new(repository("tests/nested/run.sh"));
    let output = nested
        .args(["v2", "tests/nested/speed.sh", "/usr/bin/qemu-system-x86_64"])
        .output()
        .unwrap();
    let console = String::from_utf8_lossy(&output.stdout);
    assert!(console.contains("the script ended with 0"), "{console}");
    let figures = |name: &str| {
        let lines = console.lines().filter_map(|line| line.strip_prefix(name)?.trim().parse().ok());
        median(lines.collect())
    };
    at_most("MiB of the VMM's own", figures("resident") / 1024.0, 5.0);
    let ours = figures("kvm");
    let theirs = figures("emulated");
    println!("to the attester's first bytes: {ours:.0} ms, QEMU's microvm {theirs:.0} ms");
    at_most("our VMM / QEMU", ours / theirs, 1.0);
}
