//! `sealroom doctor`, and asking for hardware that is not there.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use sealroom_tests::{Outcome, Run, built, processes_under};
use serde_json::Value;
use tempfile::TempDir;

fn sealroom(folder: &TempDir, arguments: &[&str]) -> Outcome {
    let mut command = Command::new(built("sealroom"));
    Run::start(command.args(arguments).current_dir(folder).env("TMPDIR", folder.path()), b"")
        .finish()
}

#[test]
fn a_launch_is_compared_explained_and_cleaned_up() {
    let folder = tempfile::tempdir().unwrap();
    let launch = ["doctor", "--launch", "--json", "--backend", "emulated"];
    let report = sealroom(&folder, &launch).json();
    let image = built("images/default");
    let digest = sealroom(
        &folder,
        &["image", "measure", image.to_str().unwrap(), "--platform", "simulated"],
    )
    .ok();
    assert_eq!([&report["predicted"], &report["reported"]], [&digest, &digest]);
    assert_eq!(
        serde_json::from_slice::<Value>(
            &fs::read(folder.path().join("sealroom-doctor.json")).unwrap()
        )
        .unwrap(),
        report
    );
    assert_eq!(
        (processes_under(folder.path()), fs::read_dir(&folder).unwrap().count()),
        (vec![], 1)
    );

    // A security processor that counts three vCPUs. Its fifth argument is the VM's folder.
    let script = format!(
        "#!/bin/sh\nprintf '\\3\\0\\0\\0' >\"$5/vcpus.bin\"\nexec '{}' \"$@\"\n",
        built("sealroom-simulator").display()
    );
    let miscounting = folder.path().join("miscounting");
    Run::start(Command::new("tee").arg(&miscounting), script.as_bytes()).finish().ok();
    fs::set_permissions(&miscounting, fs::Permissions::from_mode(0o755)).unwrap();
    let outcome = sealroom(&folder, &[&launch[..], &["--simulator", "miscounting"]].concat());
    let report: Value = serde_json::from_slice(&outcome.stdout).unwrap();
    assert_eq!(
        (outcome.code, &report["explanation"]),
        (Some(1), &"The reported digest is that of 3 vCPUs.".into())
    );
}

#[test]
fn asking_for_snp_where_it_is_missing_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let has_snp = sealroom(&folder, &["doctor", "--json"]).json()["backend"] == "snp";
    let asked = sealroom(&folder, &["doctor", "--backend", "snp"]);
    assert_eq!(asked.code, Some((!has_snp).into()), "{}", asked.stderr);
    if !has_snp {
        for backend in ["snp", "snp-ovmf"] {
            sealroom(&folder, &["dev", "up", "--state", "stack", "--backend", backend])
                .fails("cannot run the backend");
        }
        let mut init = Command::new(built("sealroom-verifier"));
        Run::start(
            init.current_dir(&folder).args(["--state", "v", "init", "--trust-domain", "a.test"]),
            b"",
        )
        .finish()
        .ok();
        let config = "version = 1\nlisten = '127.0.0.1:0'\nbackend.snp.vmm = 'vmm'\ntenant = [{ trust = 'v/trust.pem', verifier = '' }]";
        fs::write(folder.path().join("hostd.toml"), config).unwrap();
        let mut hostd = Command::new(built("sealroom-hostd"));
        Run::start(hostd.current_dir(&folder).args(["serve", "--config", "hostd.toml"]), b"")
            .finish()
            .fails("cannot run the backend snp");
    }
}
