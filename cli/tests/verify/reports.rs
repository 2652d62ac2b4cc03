//! One report at a time.

use std::time::Duration;

use sealroom_fake_amd::{Model, Product};
use sealroom_identity::{Credentials, TrustBundle};
use sealroom_util::{EvidenceKind, Timestamp};
use serde_json::json;

use crate::scene::{CHAIN, SKIPS, Scene, guest};

#[test]
fn each_conclusion_has_its_status_its_headline_and_its_json() {
    let scene = Scene::new();
    let late = format!("report.bin {CHAIN} --policy right.toml --at 2101-01-01");
    for (arguments, status, headline, genuine) in [
        (format!("report.bin {CHAIN} --policy right.toml"), 0, "ACCEPTED", json!(true)),
        (format!("report.bin {CHAIN} --policy wrong.toml"), 1, "REFUSED", json!(true)),
        (format!("report.bin {CHAIN}"), 1, "REFUSED", json!(true)),
        (format!("changed.bin {CHAIN} --policy right.toml"), 3, "NOT GENUINE", json!(false)),
        (late, 3, "NOT GENUINE", json!(false)),
        ("report.bin --trust ark.der --policy right.toml".into(), 4, "CANNOT DECIDE", json!(null)),
    ] {
        let text = scene.run(&format!("verify {arguments}")).exits(status);
        assert!(text.stdout.starts_with(&format!("{headline} (simulated):")), "{}", text.stdout);

        let verdict = scene.run(&format!("verify {arguments} --json")).exits(status).json();
        assert_eq!(verdict["genuine"], genuine);
        assert_eq!(verdict["accepted"], status == 0);
        assert_eq!(verdict["simulated"], true);
        assert_eq!(verdict["claims"]["measurement"], "ab".repeat(48));
    }
}

#[test]
fn simulated_evidence_without_trust_is_not_genuine_and_says_why() {
    let scene = Scene::new();
    let arguments =
        "verify report.bin --cert ark.der --cert ask.der --cert vcek.der --policy right.toml";
    scene.run(arguments).exits(3).prints("NOT GENUINE (simulated)").prints("--trust DIR/trust.pem");
    assert_eq!(scene.run(&format!("{arguments} --json")).json()["simulated"], true);
}

#[test]
fn a_trust_bundle_chooses_the_simulated_root_or_amds() {
    let scene = Scene::new();
    for (simulated, status) in [(true, 0), (false, 3)] {
        let domain = "example.org".parse().unwrap();
        let lifetime = Duration::from_secs(60);
        let kind = if simulated { EvidenceKind::Simulated } else { EvidenceKind::Amd };
        let anchor = Credentials::new_anchor(domain, kind, Timestamp::now(), lifetime).unwrap();
        let root = simulated.then(|| scene.chip.root_der().to_vec());
        let bundle =
            TrustBundle::from_certificates(anchor.chain().iter().cloned().chain(root).collect());
        scene.write("trust.pem", bundle.unwrap().to_pem());
        scene
            .run(&format!(
                "verify report.bin --trust trust.pem --cert vcek.der --cert ask.der {SKIPS}"
            ))
            .exits(status);
    }
}

#[test]
fn one_wrong_digit_is_shown_as_rule_expected_and_actual_and_nothing_else_fails() {
    let scene = Scene::new();
    let expected = "ab".repeat(47) + "ac";
    let actual = "ab".repeat(48);
    let arguments = format!("verify report.bin {CHAIN} --policy wrong.toml");
    let block = format!(
        "FAILED measurement\n  expected      {expected}\n  actual        {actual}\n  what to do"
    );
    let text = scene.run(&arguments).prints(&block).stdout;
    assert_eq!(text.matches("FAILED").count(), 1);
    assert!(!text.contains(['\\', '{']), "{text}");
    assert_eq!(scene.run(&format!("{arguments} --json")).failed(), ["measurement"]);
}

#[test]
fn flags_supply_expectations_and_a_refusal_names_the_missing_ones() {
    let scene = Scene::new();
    let verify = |flags: &str| scene.run(&format!("verify report.bin {CHAIN} {flags}"));
    let right = "AB".repeat(48);
    let wrong = "cd".repeat(48);
    let [host_data, report_data] = [32, 64].map(|length| "00".repeat(length));
    verify("").exits(1).prints("--measurement HEX").prints("--policy FILE");
    let partly = verify(&format!("--measurement {right}")).exits(1).prints("--report-data HEX");
    assert!(!partly.stdout.contains("--measurement"));

    let others = format!("--host-data {host_data} --report-data 0x{report_data}");
    verify(&format!("--measurement {wrong} --measurement {right} {others}")).exits(0);
    verify(SKIPS).exits(0);
    let all_wrong =
        format!("--measurement {wrong} {} --policy right.toml --json", others.replace("00", "01"));
    assert_eq!(verify(&all_wrong).failed(), ["measurement", "host_data", "report_data"]);
    verify(&format!("--measurement skip --measurement {right}")).exits(2).notes("stand alone");
}

#[test]
fn standard_input_may_hold_a_report_and_its_table() {
    let scene = Scene::new();
    let table = scene.chip.certificate_table();
    scene.write("extended.hex", hex::encode([&scene.chip.sign(&guest())[..], &table].concat()));
    scene.run_fed(&format!("verify - --trust ark.der {SKIPS}"), "extended.hex").exits(0);
    scene
        .run_fed("verify -", "vcek.der")
        .exits(2)
        .notes("standard input: expected an SEV-SNP report");
    scene.write("large.bin", vec![0; (1 << 20) + 1]);
    scene.run_fed("verify -", "large.bin").exits(2).notes("standard input: larger than the limit");
}

#[test]
fn each_product_and_signer_is_named_and_never_assumed() {
    for product in [Product::Milan, Product::Genoa, Product::Turin] {
        for (csp_id, signer) in [(None, "VCEK"), (Some("CN=cloud.example".into()), "VLEK")] {
            let scene = Scene::of(Model { product, csp_id, ..Model::default() });
            let verdict = scene.run(&format!("verify report.bin {CHAIN} --json")).exits(1).json();
            assert_eq!(verdict["claims"]["product"], format!("{product:?}"));
            assert_eq!(verdict["claims"]["signer"], signer);
        }
    }
}

#[test]
fn versions_2_to_6_are_genuine_and_7_is_refused_by_number() {
    let scene = Scene::new();
    for version in 2..=7 {
        let report = scene.chip.sign_edited(&guest(), |report| {
            report[0] = version;
            report[0x1f8..0x208].fill(0);
            if version == 2 {
                report[0x188..0x18b].fill(0);
            }
        });
        scene.write("report.bin", report);
        let run = scene.run(&format!("verify report.bin {CHAIN}"));
        match version {
            7 => run.exits(2).notes("report.bin: expected report version 2 to 6, found version 7"),
            _ => run.exits(1).prints(&format!("version {version} report")),
        };
    }
}

#[test]
fn unreadable_input_is_status_2_and_names_its_cause() {
    let scene = Scene::new();
    scene.write("large.bin", vec![0; (1 << 20) + 1]);
    scene.write("short.bin", &scene.chip.sign(&guest())[..1000]);
    scene.write("typo.toml", "version = 1\n[guest]\ndebgu = 'allowed'\n");
    for (arguments, file, cause) in [
        ("absent.bin", "absent.bin", "os error"),
        ("large.bin", "large.bin", "larger than the limit"),
        ("short.bin", "short.bin", "truncated report"),
        ("vcek.der", "vcek.der", "found a certificate"),
        ("typo.toml", "typo.toml", "found text"),
        ("report.bin --cert absent.der", "absent.der", "os error"),
        ("report.bin --cert right.toml", "right.toml", "DER or PEM"),
        ("report.bin --cert changed.bin", "changed.bin", "found an SEV-SNP report"),
        ("report.bin --crl vcek.der", "vcek.der", "expected a CRL"),
        ("report.bin --policy typo.toml", "typo.toml", "line 3: unknown field `debgu`"),
        ("report.bin --trust vcek.der", "vcek.der", "self-signed"),
        ("report.bin --at yesterday", "--at", "expected a time"),
        ("report.bin --measurement abc", "--measurement", "expected 96 hex digits"),
    ] {
        let run = scene.run(&format!("verify {arguments}")).exits(2).notes(file).notes(cause);
        assert_eq!(run.stdout, "");
    }
}
