//! The kind of evidence that a job receipt states.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

use std::time::Duration;

use sealroom_appraisal::Outcome;
use sealroom_fake_amd::{Blueprint, Factory, Guest, Model};
use sealroom_identity::{Credentials, LaunchDocument, TrustBundle};
use sealroom_offline::ReceiptCheck;
use sealroom_receipt::{Draft, Statement};
use sealroom_util::{EvidenceKind, Measurement, Timestamp};

#[test]
fn a_receipt_has_the_trust_bundles_evidence_kind_or_none() {
    let chip = Factory::generate().unwrap().build(&Blueprint::new(Model::default())).unwrap();
    let now = Timestamp::now();
    let domain = "example.org".parse().unwrap();
    let root =
        Credentials::new_anchor(domain, EvidenceKind::Simulated, now, Duration::ZERO).unwrap();
    let certificates = root.chain().iter().cloned().chain([chip.root_der().to_vec()]);
    let trust = TrustBundle::from_certificates(certificates.collect()).unwrap();
    let launch = LaunchDocument::new(trust.anchor().clone(), "job".parse().unwrap());
    let mut check = ReceiptCheck::default();
    check.trust = Some(trust);

    for (evidence_kind, outcome) in [
        (None, None),
        (Some(EvidenceKind::Simulated), Some(Outcome::Passed)),
        (Some(EvidenceKind::BringUp), Some(Outcome::Failed)),
        (Some(EvidenceKind::Amd), Some(Outcome::Failed)),
    ] {
        let draft = Draft::new(&Statement {
            launch_digest: Measurement::from_bytes([1; 48]),
            launch_document: String::from_utf8(launch.to_bytes()).unwrap(),
            entry: vec!["true".into()],
            inputs: Default::default(),
            outputs: Default::default(),
            exit_status: 0,
            secrets: Default::default(),
            egress: Vec::new(),
            finished_at: now,
            evidence_kind,
        })
        .unwrap();
        let report = chip.sign(&Guest {
            measurement: [1; 48],
            host_data: launch.host_data(),
            report_data: draft.report_data(),
            ..Guest::default()
        });
        let endorsements = [chip.intermediate_der().to_vec(), chip.leaf_der().to_vec()];
        let findings = check.check(&draft.sign(&report, &endorsements, b"", now).unwrap()).unwrap();
        assert!(findings.proven.is_some());
        let found = findings.checks.iter().find(|it| it.name == "evidence_kind");
        assert_eq!(found.map(|it| it.outcome), outcome, "{evidence_kind:?}");
        assert_eq!(findings.to_json()["evidence_kind"], "simulated");
    }
}
