//! `sealroom measure` against sev-snp-measure, each as a process.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed benchmark")]

mod support;

use std::process::Command;

use sealroom_tests::{built, third_party};
use support::{Bench, at_least, succeed};

fn main() {
    let mut ours = Command::new(built("sealroom"));
    ours.arg("measure");
    let mut theirs = Command::new(third_party::sev_snp_measure("sev-snp-measure"));
    let [our_digest, their_digest] = [&mut ours, &mut theirs].map(|command| {
        command.args(["--mode", "snp", "--vcpus", "4", "--vcpu-type", "EPYC-Milan"]);
        command.arg("--ovmf").arg(third_party::debian("usr/share/ovmf/OVMF.amdsev.fd"));
        command.arg("--kernel").arg(built("images/default/kernel"));
        command.arg("--initrd").arg(built("images/default/initrd"));
        command.args(["--append", "console=ttyS0"]).output().unwrap().stdout
    });
    assert_eq!(our_digest, their_digest);

    let mut bench = Bench::new();
    let ours = bench.time("sealroom measure", || succeed(&mut ours));
    let theirs = bench.time("sev-snp-measure", || succeed(&mut theirs));
    at_least("sev-snp-measure / sealroom measure", theirs / ours, 5.0);
}
