//! Reports that real chips signed. They are kept outside the repository.

use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::Value;

use crate::policies::loosened;
use crate::scene::{SKIPS, Scene};

struct Case {
    folder: PathBuf,
    facts: Value,
}

impl Case {
    fn all() -> Vec<Self> {
        let reports = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/evidence/reports");
        if !reports.is_dir() {
            assert!(env::var_os("CI").is_none(), "{} is absent", reports.display());
            eprintln!("skipped: {} is absent", reports.display());
            return Vec::new();
        }
        let load = |folder: PathBuf| {
            let facts = serde_json::from_slice(&fs::read(folder.join("case.json")).unwrap());
            Self { folder, facts: facts.unwrap() }
        };
        fs::read_dir(reports).unwrap().map(|entry| load(entry.unwrap().path())).collect()
    }

    fn stated(&self, pointer: &str) -> &str {
        self.facts.pointer(pointer).unwrap().as_str().unwrap()
    }

    fn having(&self, names: &[&'static str]) -> Vec<&'static str> {
        names.iter().copied().filter(|name| self.folder.join(name).exists()).collect()
    }

    /// The flags that it needs, except for its leaf certificate (the VCEK or VLEK).
    fn setting(&self) -> String {
        let at = format!("--at {}", self.stated("/verify_at"));
        match self.stated("/signer") {
            "VLEK" => format!(
                "{at} --cert ../../roots/{}/asvk.pem",
                self.stated("/product").to_lowercase()
            ),
            _ => at,
        }
    }

    fn status(&self) -> i32 {
        if self.facts["genuine"] == true { 1 } else { 3 }
    }
}

const REPORT_FILES: [&str; 4] = ["hcl.bin", "original.hex", "original.json", "report.bin"];
const LEAF_FILES: [&str; 4] = ["certtable.bin", "original.json", "vcek.der", "vlek.der"];

#[test]
fn every_file_of_every_case_gets_its_stated_verdict_and_claims() {
    let scene = Scene::new();
    for case in Case::all() {
        for report in case.having(&REPORT_FILES) {
            for leaf in case.having(&LEAF_FILES) {
                let arguments = format!("verify {report} --cert {leaf} {} --json", case.setting());
                let verdict = scene.run_in(&case.folder, &arguments).exits(case.status()).json();
                let claims = &verdict["claims"];
                assert_eq!(verdict["simulated"], false);
                assert_eq!(claims["version"], case.facts["report_version"]);
                for key in ["product", "vmpl", "measurement", "report_data", "host_data", "chip_id"]
                {
                    assert_eq!(claims[key], case.facts[key], "{key} of {}", case.facts["name"]);
                }
                let is_wrapped = case.facts["hcl"].is_object() && report != "report.bin";
                assert_eq!(claims["azure_claims"]["keys"].is_array(), is_wrapped);
            }
        }
    }
}

#[test]
fn every_case_verifies_as_a_folder() {
    let scene = Scene::new();
    for case in Case::all() {
        let run = scene.run_in(&case.folder, &format!("verify . {} --json", case.setting()));
        let summary =
            run.exits(case.status()).notes("ignored ./case.json").json()["summary"].clone();
        let genuine = if case.status() == 1 { "refused" } else { "not_genuine" };
        assert_eq!([&summary["reports"], &summary[genuine]], [case.having(&REPORT_FILES).len(); 2]);
    }
}

#[test]
fn a_starter_can_be_loosened_to_accept_any_genuine_case() {
    let scene = Scene::new();
    for case in Case::all().iter().filter(|case| case.status() == 1) {
        let evidence =
            format!("report.bin --cert {} {}", case.stated("/leaf/file"), case.setting());
        let starter =
            scene.run_in(&case.folder, &format!("policy init --from {evidence}")).exits(0);
        scene.write("start.toml", loosened(&starter.stdout));
        let mut verify = scene.command(&format!("verify {evidence}"));
        let output =
            verify.current_dir(&case.folder).arg("--policy").arg(scene.path("start.toml")).output();
        assert!(output.unwrap().status.success(), "{}", starter.stdout);
    }
}

#[test]
fn changed_azure_claims_are_not_genuine() {
    let scene = Scene::new();
    for case in Case::all().iter().filter(|case| case.facts["hcl"].is_object()) {
        let mut wrapper = fs::read(case.folder.join("hcl.bin")).unwrap();
        wrapper[1400] ^= 1;
        scene.write("hcl.bin", wrapper);
        scene.write("vcek.der", fs::read(case.folder.join("vcek.der")).unwrap());
        let run = scene.run(&format!("verify hcl.bin --cert vcek.der {} --json", case.setting()));
        assert_eq!(run.exits(3).failed()[0], "azure_claims");
    }
}

#[test]
fn no_crl_or_an_expired_one_refuses_a_report_that_is_otherwise_accepted() {
    let scene = Scene::new();
    for case in Case::all().iter().filter(|case| case.facts["name"] == "milan-v5-stogas") {
        let arguments =
            format!("verify report.bin --cert vcek.der {SKIPS} {} --json", case.setting());
        assert_eq!(scene.run_in(&case.folder, &arguments).exits(1).failed(), ["crl"]);
        let with_crl = format!("{arguments} --crl ../../roots/milan/crl-2026-06-22.der");
        assert_eq!(scene.run_in(&case.folder, &with_crl).failed(), ["crl"]);
    }
}
