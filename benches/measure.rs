//! `sealroom measure` as a process, against only hashing its inputs.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed benchmark")]

mod support;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::Command;

use aws_lc_rs::digest::{Algorithm, Context, Digest, SHA256, SHA384};
use sealroom_tests::{built, third_party};
use support::{Bench, at_most, succeed};

fn main() {
    let ovmf = third_party::debian("usr/share/ovmf/OVMF.amdsev.fd");
    let [kernel, initrd] = ["images/default/kernel", "images/default/initrd"].map(built);
    let mut ours = Command::new(built("sealroom"));
    ours.arg("measure");
    let mut theirs = Command::new(third_party::sev_snp_measure("sev-snp-measure"));
    let [our_digest, their_digest] = [&mut ours, &mut theirs].map(|command| {
        command.args(["--mode", "snp", "--vcpus", "4", "--vcpu-type", "EPYC-Milan"]);
        command.arg("--ovmf").arg(&ovmf).arg("--kernel").arg(&kernel).arg("--initrd").arg(&initrd);
        command.args(["--append", "console=ttyS0"]).output().unwrap().stdout
    });
    assert_eq!(our_digest, their_digest);

    let mut bench = Bench::new();
    let ours = bench.time("sealroom measure", || succeed(&mut ours));
    let hashing = bench.time("hashing its inputs", || {
        [hash(&SHA384, &ovmf), hash(&SHA256, &kernel), hash(&SHA256, &initrd)]
    });
    at_most("sealroom measure / hashing its inputs", ours / hashing, 1.3);
}

fn hash(algorithm: &'static Algorithm, path: &Path) -> Digest {
    let mut file = File::open(path).unwrap();
    let mut hasher = Context::new(algorithm);
    let mut buffer = vec![0; 1 << 16];
    while let count @ 1.. = file.read(&mut buffer).unwrap() {
        hasher.update(&buffer[..count]);
    }
    hasher.finish()
}
