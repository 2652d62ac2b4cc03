//! Our VMM on real KVM, which an emulated AMD machine provides.

use std::process::Command;

use sealroom_tests::{Run, repository};

fn nested(cgroups: &str, script: &str, expected: &[&str]) {
    let mut machine = Command::new(repository("tests/nested/run.sh"));
    let console = Run::start(machine.args([cgroups, &format!("tests/nested/{script}")]), b"")
        .slow()
        .finish()
        .ok();
    for words in expected.iter().chain(&["the script ended with 0"]) {
        assert!(console.contains(words), "{words:?} in:\n{console}");
    }
}

#[test]
fn the_main_job_runs_in_a_jailed_vmm() {
    let expected = [
        "backend=kvm",
        "secret: a made-up key\nvcpus: 2\nhigh RAM: 1\ndata: whole\n",
        "user: 1879048192\nthreads unconfined: 0\ncapabilities: 0000000000000000\nfiles: 0\n",
        "largest file: 33554432\n",
        &["mnt", "net", "ipc", "uts", "cgroup"]
            .map(|kind| format!("own namespace: {kind}\n"))
            .concat(),
        "limits: 3482320896 300000 100000 10\n",
        "in the cgroup as 1879048192: sealroom-simula",
        "after kill: gone",
        "the kernel does not match its measured hash",
    ];
    nested("v2", "main-job.sh", &expected);
}

#[test]
#[ignore = "it takes a minute or more, so `make soak` runs it"]
fn doctor_chooses_kvm_and_launches_under_version_1_cgroups() {
    let expected = [
        "cgroups: 3\nlimits: 641728512\n",
        "The backend is kvm",
        "The digests match",
        "left behind: 0",
    ];
    nested("v1", "doctor.sh", &expected);
}
