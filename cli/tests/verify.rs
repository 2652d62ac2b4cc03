//! `sealroom verify`, as an auditor runs it.
#![cfg(test)]

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use sealroom_fake_amd::{FakeAmd, Guest};
use serde_json::{Value, json};
use tempfile::TempDir;

const CHAIN: &str = "--simulated-root ark.der --cert vcek.der --cert ask.der";

struct Run {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Run {
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

fn verify(folder: &Path, arguments: &str) -> Run {
    let output = Command::new(env!("CARGO_BIN_EXE_sealroom"))
        .current_dir(folder)
        .arg("verify")
        .args(arguments.split_whitespace())
        .output()
        .unwrap();
    Run {
        status: output.status.code().unwrap(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

fn simulated_evidence() -> TempDir {
    let chip = FakeAmd::generate().unwrap();
    let report = chip.sign(&Guest { measurement: [0xab; 48], ..Guest::default() });
    let mut changed = report;
    changed[0x140] ^= 1;
    let policy = |byte: &str| {
        let measurement = byte.repeat(48);
        format!(
            "version = 1\n[guest]\nmeasurement = '{measurement}'\nhost_data = 'skip'\nreport_data = 'skip'\n"
        )
    };
    let folder = TempDir::new().unwrap();
    for (name, bytes) in [
        ("report.bin", &report[..]),
        ("changed.bin", &changed),
        ("large.bin", &vec![0; (1 << 20) + 1]),
        ("ark.der", chip.root_der()),
        ("ask.der", chip.intermediate_der()),
        ("vcek.der", chip.leaf_der()),
        ("right.toml", policy("AB").as_bytes()),
        ("wrong.toml", policy("cd").as_bytes()),
        ("typo.toml", b"version = 1\n[guest]\ndebgu = 'allowed'\n"),
    ] {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    folder
}

#[test]
fn each_conclusion_has_its_status_its_headline_and_its_json() {
    let folder = simulated_evidence();
    for (arguments, status, headline, genuine) in [
        (format!("report.bin {CHAIN} --policy right.toml"), 0, "ACCEPTED", json!(true)),
        (format!("report.bin {CHAIN} --policy wrong.toml"), 1, "REFUSED", json!(true)),
        (format!("report.bin {CHAIN}"), 1, "REFUSED", json!(true)),
        (format!("changed.bin {CHAIN} --policy right.toml"), 3, "NOT GENUINE", json!(false)),
        (
            format!("report.bin {CHAIN} --policy right.toml --at 2101-01-01"),
            3,
            "NOT GENUINE",
            json!(false),
        ),
        (
            "report.bin --simulated-root ark.der --policy right.toml --offline".into(),
            4,
            "CANNOT DECIDE",
            json!(null),
        ),
    ] {
        let text = verify(folder.path(), &arguments);
        assert_eq!(text.status, status, "{arguments}: {}", text.stderr);
        assert!(text.stdout.starts_with(&format!("{headline} (simulated):")), "{}", text.stdout);

        let run = verify(folder.path(), &format!("{arguments} --json"));
        let verdict = run.json();
        assert_eq!(run.status, status);
        assert_eq!(verdict["genuine"], genuine);
        assert_eq!(verdict["accepted"], status == 0);
        assert_eq!(verdict["simulated"], true);
        assert_eq!(verdict["claims"]["measurement"], "ab".repeat(48));
    }
}

#[test]
fn a_root_given_as_a_certificate_is_not_trusted() {
    let arguments = "report.bin --cert ark.der --cert ask.der --cert vcek.der --policy right.toml";
    assert_eq!(verify(simulated_evidence().path(), arguments).status, 3);
}

#[test]
fn a_refusal_shows_expected_actual_and_the_next_step() {
    let folder = simulated_evidence();
    let (expected, actual) = ("cd".repeat(48), "ab".repeat(48));
    let arguments = format!("report.bin {CHAIN} --policy wrong.toml");
    let block = format!(
        "FAILED measurement\n  expected      {expected}\n  actual        {actual}\n  what to do"
    );
    assert!(verify(folder.path(), &arguments).stdout.contains(&block));

    let verdict = verify(folder.path(), &format!("{arguments} --json")).json();
    let checks = verdict["checks"].as_array().unwrap();
    let failed: Vec<_> = (checks.iter().filter(|check| check["outcome"] == "failed"))
        .map(|check| json!([check["name"], check["expected"], check["actual"]]))
        .collect();
    assert_eq!(failed, [json!(["measurement", expected, actual])]);

    assert!(verify(folder.path(), &format!("report.bin {CHAIN}")).stdout.contains("--policy FILE"));
}

#[test]
fn unreadable_input_is_status_2_and_names_its_cause() {
    let folder = simulated_evidence();
    for (arguments, causes) in [
        ("absent.bin", ["absent.bin", "os error"]),
        ("large.bin", ["large.bin", "larger than the limit"]),
        ("typo.toml", ["typo.toml", "1184 bytes"]),
        ("report.bin --cert absent.der", ["absent.der", "os error"]),
        ("report.bin --cert right.toml", ["right.toml", "DER or PEM"]),
        ("report.bin --crl vcek.der", ["vcek.der", "expected a CRL"]),
        ("report.bin --policy typo.toml", ["typo.toml", "line 3: unknown field `debgu`"]),
        ("report.bin --simulated-root vcek.der", ["vcek.der", "self-signed"]),
        ("report.bin --at yesterday", ["--at", "expected a time"]),
    ] {
        let run = verify(folder.path(), arguments);
        assert_eq!((run.status, run.stdout.as_str()), (2, ""), "{arguments}");
        assert!(causes.iter().all(|cause| run.stderr.contains(cause)), "{}", run.stderr);
    }
}

#[test]
fn hardware_reports_get_their_stated_verdicts_and_claims() {
    let reports = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/evidence/reports");
    if !reports.is_dir() {
        assert!(env::var_os("CI").is_none(), "{} is absent", reports.display());
        return eprintln!("skipped: {} is absent", reports.display());
    }
    for folder in fs::read_dir(&reports).unwrap().map(|entry| entry.unwrap().path()) {
        let case: Value =
            serde_json::from_slice(&fs::read(folder.join("case.json")).unwrap()).unwrap();
        let stated = |pointer| case.pointer(pointer).unwrap().as_str().unwrap();
        let mut arguments = format!(
            "report.bin --json --cert {} --at {}",
            stated("/leaf/file"),
            stated("/verify_at")
        );
        if stated("/signer") == "VLEK" {
            arguments +=
                &format!(" --cert ../../roots/{}/asvk.pem", stated("/product").to_lowercase());
        }
        let run = verify(&folder, &arguments);
        assert_eq!(run.status, if case["genuine"] == true { 1 } else { 3 }, "{}", case["name"]);
        let verdict = run.json();
        assert_eq!(verdict["simulated"], false);
        assert_eq!(verdict["claims"]["version"], case["report_version"]);
        for key in ["product", "vmpl", "measurement", "report_data", "host_data", "chip_id"] {
            assert_eq!(verdict["claims"][key], case[key], "{key} of {}", case["name"]);
        }
    }

    let with_crl =
        "report.bin --cert vcek.der --crl ../../roots/milan/crl-2026-06-22.der --at 2026-11-14";
    assert!(verify(&reports.join("milan-v3-aci"), with_crl).stdout.contains("FAILED crl"));
}
