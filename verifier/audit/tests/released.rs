//! What the checker makes of the log that the first release wrote.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

use std::path::{Path, PathBuf};

use sealroom_audit::{Checkpoint, Expectations, InclusionProof};
use sealroom_identity::TrustBundle;
use serde_json::{Value, json};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/v1").join(name)
}

#[test]
fn its_records_are_counted_and_described() {
    let read = |name| std::fs::read(fixture(name)).unwrap();
    let trust = TrustBundle::load(&fixture("state/verifier/trust.pem")).unwrap();
    let checkpoint = read("audit/checkpoint");
    let inclusion_proof = read("audit/receipt");
    assert!(InclusionProof::begins(&inclusion_proof) && !InclusionProof::begins(&checkpoint));
    let mut expected = Expectations::default();
    expected.checkpoints = vec![
        Checkpoint::open(&checkpoint, trust.anchor()).unwrap(),
        InclusionProof::open(&inclusion_proof, &trust).unwrap().checkpoint().clone(),
    ];
    let export = read("audit/export.jsonl");
    let mut rows = Vec::new();
    let summary = sealroom_audit::check(&export[..], &trust, &expected, |row| {
        rows.push(json!(row));
        Ok(())
    });
    let summary = summary.unwrap();
    assert_eq!((rows.len(), summary.claims, summary.refusals), (25, 2, 0));
    assert_eq!((summary.appraisals, summary.releases, summary.restores), (13, 1, 0));

    let lines = serde_json::Deserializer::from_slice(&export).into_iter::<Value>();
    let records = lines.map(Result::unwrap).filter(|line| line.get("event").is_some());
    for (row, record) in rows.iter().zip(records) {
        let subject = record.get("appraisal").unwrap_or(&record);
        assert_eq!(row["event"], record["event"]);
        assert_eq!(
            [&row["workload"], &row["sandbox"]],
            [&subject["workload"], &subject["sandbox"]]
        );
        assert!(record["by"].is_null() || row["client"] == record["by"]["client"], "{row}");
        assert!(
            record["secret"].is_null() || row["secrets"][0]["secret"] == record["secret"],
            "{row}"
        );
    }
}
