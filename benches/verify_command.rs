//! `sealroom verify` as a whole: its time against snpguest, and its memory over many reports.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed benchmark")]

mod support;

use std::fs;
use std::path::Path;
use std::process::Command;

use sealroom_tests::built;
use support::{Bench, Turin, at_most, cost, succeed};

fn main() {
    let turin = Turin::load();
    let folder = tempfile::tempdir().unwrap();
    let policy = folder.path().join("policy.toml");
    let certificates = folder.path().join("certificates");
    fs::write(&policy, turin.policy()).unwrap();
    fs::create_dir(&certificates).unwrap();
    for (name, source) in
        [("ark.der", &turin.ark), ("ask.der", &turin.ask), ("vcek.der", &turin.vcek)]
    {
        fs::copy(source, certificates.join(name)).unwrap();
    }
    let verify = |reports: &Path| {
        let mut command = Command::new(built("sealroom"));
        command.env("SEALROOM_CACHE", folder.path().join("cache"));
        command
            .arg("verify")
            .arg(reports)
            .arg("--cert")
            .arg(&turin.vcek)
            .arg("--policy")
            .arg(&policy);
        command.args(["--offline", "--at", turin.fact("verify_at")]);
        command
    };

    let mut bench = Bench::new();
    let mut command = verify(&turin.report);
    let ours = bench.time("sealroom verify", || succeed(&mut command));
    let mut certs = Command::new("snpguest");
    let mut attestation = Command::new("snpguest");
    certs.args(["verify", "certs"]).arg(&certificates);
    attestation.args(["verify", "attestation"]).arg(&certificates).arg(&turin.report);
    let theirs = bench.time("snpguest verify certs and attestation", || {
        [&mut certs, &mut attestation].map(succeed)
    });
    at_most("sealroom verify / snpguest", ours / theirs, 0.4);

    let [few, many] = [1_000, 10_000].map(|count| {
        let reports = folder.path().join(count.to_string());
        fs::create_dir(&reports).unwrap();
        for index in 0..count {
            fs::copy(&turin.report, reports.join(format!("{index}.bin"))).unwrap();
        }
        let (seconds, kibibytes) = cost(&verify(&reports));
        println!("{count} reports: {seconds:.2} s, {kibibytes} KiB");
        kibibytes
    });
    at_most("memory of 10,000 reports / 1,000", many / few, 1.5);
}
