//! Reports that real chips signed. They are kept outside the repository.

use std::path::{Path, PathBuf};
use std::{env, fs};

use sealroom_appraisal::{
    Appraiser, Endorsements, Outcome, Policy, Report, Roots, RootsError, Signer, Verdict,
};
use sealroom_util::{EvidenceKind, Timestamp};
use serde_json::{Value, json};

use crate::scene::{self, Scene, bag, refused};

fn evidence() -> Option<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/evidence");
    if folder.is_dir() {
        return Some(folder);
    }
    assert!(env::var_os("CI").is_none(), "{} is absent", folder.display());
    eprintln!("skipped: {} is absent", folder.display());
    None
}

struct Case {
    folder: PathBuf,
    facts: Value,
    report: Report,
    endorsements: Endorsements,
    at: Timestamp,
}

impl Case {
    fn load(evidence: &Path, name: &str) -> Self {
        let folder = evidence.join("reports").join(name);
        let read = |file: &str| fs::read(folder.join(file)).unwrap();
        let facts: Value = serde_json::from_slice(&read("case.json")).unwrap();
        let report = Report::parse(&read("report.bin")).unwrap();
        let mut endorsements = bag(&[&read(facts["leaf"]["file"].as_str().unwrap())]);
        if report.signer() == Some(Signer::Vlek) {
            let product = facts["product"].as_str().unwrap().to_lowercase();
            endorsements
                .add_der_or_pem(&root_file(evidence, &format!("{product}/asvk.pem")))
                .unwrap();
        }
        let at = facts["verify_at"].as_str().unwrap().parse().unwrap();
        Self { folder, facts, report, endorsements, at }
    }

    fn all(evidence: &Path) -> Vec<Self> {
        let cases: Vec<Self> = fs::read_dir(evidence.join("reports"))
            .unwrap()
            .map(|entry| Self::load(evidence, entry.unwrap().file_name().to_str().unwrap()))
            .collect();
        assert!(!cases.is_empty());
        cases
    }

    fn verdict(&self) -> Verdict {
        let policy = Policy::default()
            .expecting_measurements([self.report.measurement()])
            .expecting_host_data(self.report.host_data())
            .expecting_report_data(self.report.report_data());
        Appraiser::new(Roots::amd()).appraise(&self.report, &self.endorsements, &policy, self.at)
    }
}

fn root_file(evidence: &Path, name: &str) -> Vec<u8> {
    fs::read(evidence.join("roots").join(name)).unwrap()
}

fn outcome(verdict: &Verdict, name: &str) -> Outcome {
    verdict.checks().iter().find(|check| check.name == name).unwrap().outcome
}

#[test]
fn every_case_gets_its_stated_verdict_and_claims() {
    let Some(evidence) = evidence() else { return };
    for case in Case::all(&evidence) {
        let verdict = case.verdict();
        let report = &case.report;
        let name = &case.facts["name"];
        let product = verdict.product().unwrap();
        let in_hex = |bits: u64| format!("{bits:#x}");
        let found = json!({
            "genuine": verdict.genuine(),
            "debug": outcome(&verdict, "debug") == Outcome::Failed,
            "product": product,
            "report_version": report.version(),
            "signer": report.signer().unwrap().to_string(),
            "cpuid": report.cpuid().map(|id| json!({"family": id.family, "model": id.model, "stepping": id.stepping})),
            "measurement": report.measurement(),
            "report_data": report.report_data(),
            "host_data": report.host_data(),
            "policy": in_hex(report.guest_policy()),
            "vmpl": report.vmpl(),
            "platform_info": in_hex(report.platform_info()),
            "reported_tcb": report.reported_tcb().decode(product),
            "current_tcb": report.current_tcb().decode(product),
            "committed_tcb": report.committed_tcb().decode(product),
            "launch_tcb": report.launch_tcb().decode(product),
            "current_firmware": report.current_firmware(),
            "committed_firmware": report.committed_firmware(),
            "launch_mit_vector": report.launch_mitigations().map(in_hex),
            "current_mit_vector": report.current_mitigations().map(in_hex),
            "family_id": report.family_id(),
            "image_id": report.image_id(),
            "id_key_digest": report.id_key_digest().map_or(scene::hex(0, 48), |key| key.to_string()),
            "author_key_digest": report.author_key_digest().map_or(scene::hex(0, 48), |key| key.to_string()),
            "report_id": report.report_id(),
            "report_id_ma": report.migration_agent_id(),
            "chip_id": report.chip_id(),
        });
        for (key, value) in found.as_object().unwrap() {
            assert_eq!(*value, case.facts[key], "{key} of {name}: {:?}", refused(&verdict));
        }
        // This case states 11, the low half of a field that has 32 bits and is signed whole.
        let svn =
            if name == "genoa-v3-azure-hcl" { &json!(0x1000b) } else { &case.facts["guest_svn"] };
        assert_eq!(report.guest_svn(), *svn, "{name}");
        for (stated, ours) in [
            ("report_signature", "signature"),
            ("leaf_signed_by_amd_intermediate", "chain"),
            ("tcb_matches_leaf", "tcb_binding"),
            ("chip_id_matches_leaf", "chip_binding"),
        ] {
            assert_eq!(
                outcome(&verdict, ours) == Outcome::Failed,
                case.facts["checks"][stated] == false,
                "{ours} of {name}"
            );
        }
        assert_eq!(outcome(&verdict, "tcb_order"), Outcome::Passed, "{name}");
        assert_eq!(verdict.evidence_kind(), EvidenceKind::Amd);
    }
}

#[test]
fn the_default_policy_tells_current_firmware_from_old() {
    let Some(evidence) = evidence() else { return };
    for name in ["turin-v5-aci", "siena-v5-b64", "milan-v5-stogas"] {
        // None has a CRL of its own date.
        let verdict = Case::load(&evidence, name).verdict();
        assert_eq!(
            (refused(&verdict), verdict.genuine(), verdict.evidence_kind().is_non_confidential()),
            (vec!["crl"], Some(true), false)
        );
    }
    assert_eq!(
        refused(&Case::load(&evidence, "turin-v5-oak").verdict()),
        ["crl", "tcb_floor", "mitigations"]
    );
}

#[test]
fn real_certificate_tables_complete_a_chain() {
    let Some(evidence) = evidence() else { return };
    for name in ["genoa-v3-certtable", "milan-v3-certtable"] {
        let mut case = Case::load(&evidence, name);
        let table = fs::read(case.folder.join("certtable.bin")).unwrap();
        case.endorsements = Endorsements::from_certificate_table(&table).unwrap();
        assert_eq!(case.verdict().genuine(), Some(true));
    }
}

#[test]
fn a_vlek_without_its_asvk_decides_nothing() {
    let Some(evidence) = evidence() else { return };
    let mut case = Case::load(&evidence, "milan-v3-vlek");
    case.endorsements = bag(&[&fs::read(case.folder.join("vlek.der")).unwrap()]);
    assert_eq!(case.verdict().genuine(), None);
}

#[test]
fn real_crls_are_authenticated_and_dated() {
    let Some(evidence) = evidence() else { return };
    for (name, crl, at, revocation, currency) in [
        (
            "milan-v3-aci",
            "milan/crl-2026-06-22.der",
            "2026-07-01",
            Outcome::Passed,
            Outcome::Passed,
        ),
        (
            "milan-v3-aci",
            "milan/crl-2022-05-09.der",
            "2026-07-01",
            Outcome::Passed,
            Outcome::Failed,
        ),
        (
            "genoa-v3-aci",
            "genoa/crl-2022-10-31.der",
            "2023-01-01",
            Outcome::Passed,
            Outcome::Passed,
        ),
        (
            "genoa-v3-aci",
            "milan/crl-2026-06-22.der",
            "2026-07-01",
            Outcome::Skipped,
            Outcome::Failed,
        ),
    ] {
        let mut case = Case::load(&evidence, name);
        case.at = at.parse().unwrap();
        // It shares its name with the current ASK, and must not be taken for it.
        case.endorsements.add_der(&root_file(&evidence, "genoa/ask-revoked-020001.der")).unwrap();
        case.endorsements.add_der(&root_file(&evidence, crl)).unwrap();
        let verdict = case.verdict();
        assert_eq!(
            [outcome(&verdict, "revocation"), outcome(&verdict, "crl")],
            [revocation, currency],
            "{crl}"
        );
    }
}

#[test]
fn amd_and_simulation_never_mix() {
    let Some(evidence) = evidence() else { return };
    for product in ["milan", "genoa", "turin"] {
        let root = root_file(&evidence, &format!("{product}/ark.der"));
        assert!(matches!(Roots::simulated(&root), Err(RootsError::NotSimulated(_))));
    }
    let mut case = Case::load(&evidence, "genoa-v3-aci");
    for file in ["genoa/ark.der", "genoa/ask.der"] {
        case.endorsements.add_der(&root_file(&evidence, file)).unwrap();
    }
    let appraiser = scene::appraiser(&Scene::new().chip());
    let verdict = appraiser.appraise(&case.report, &case.endorsements, &Policy::default(), case.at);
    assert_eq!(verdict.genuine(), Some(false));
}

/// One bit of each byte of one report; with `SEALROOM_SOAK=1`, every bit of every report.
#[test]
fn no_single_bit_change_is_genuine() {
    let Some(evidence) = evidence() else { return };
    let soak = env::var_os("SEALROOM_SOAK").is_some_and(|value| value == "1");
    let cases =
        if soak { Case::all(&evidence) } else { vec![Case::load(&evidence, "turin-v5-aci")] };
    let appraiser = Appraiser::new(Roots::amd());
    let policy = Policy::default();
    for case in cases {
        for (byte, bit) in (0..Report::LEN).flat_map(|byte| (0..8).map(move |bit| (byte, bit))) {
            if !soak && bit != byte % 8 {
                continue;
            }
            let mut bytes = *case.report.as_bytes();
            bytes[byte] ^= 1 << bit;
            if let Ok(report) = Report::parse(&bytes) {
                let verdict = appraiser.appraise(&report, &case.endorsements, &policy, case.at);
                assert_eq!(
                    verdict.genuine(),
                    Some(false),
                    "{} byte {byte:#x} bit {bit}",
                    case.facts["name"]
                );
            }
        }
    }
}
