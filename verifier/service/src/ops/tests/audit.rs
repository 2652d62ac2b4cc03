//! Nothing happens without its record, and the record is enough to check it.

use aws_lc_rs::digest::{SHA512, digest};
use sealroom_appraisal::{Appraiser, Endorsements, Policy, Report, Roots};
use sealroom_formats::Sha256Digest;
use sealroom_identity::SandboxId;
use serde_json::{Value, json};

use super::scene::{CHIP, Scene, refused};
use crate::error::Error;

const REFUSE_THE_INSERT: &str =
    "CREATE TRIGGER fault BEFORE INSERT ON audit BEGIN SELECT RAISE(ABORT, 'full'); END";
const REFUSE_THE_COMMIT: &str = "
    CREATE TABLE dangling (name TEXT REFERENCES workloads DEFERRABLE INITIALLY DEFERRED);
    CREATE TRIGGER fault AFTER INSERT ON audit BEGIN INSERT INTO dangling VALUES ('none'); END";

#[test]
fn nothing_is_changed_or_released_if_its_record_cannot_be_written() {
    for fault in [REFUSE_THE_INSERT, REFUSE_THE_COMMIT] {
        let scene = Scene::new();
        scene.put("job", "key", "value").unwrap();
        let ((vm, guest), waiting, new) = (scene.claimed(), scene.vm("job"), scene.vm("job"));
        scene.enrol(&waiting).unwrap();
        let attempts = || {
            [
                scene.define("other", |_| {}),
                scene.put("job", "second", "value"),
                scene.enrol(&new).map(drop),
                scene.enrol(&vm).map(drop),
                scene.claim(&scene.user, waiting.claim()).map(drop),
                scene.admit(&guest, &scene.user).map(drop),
                scene.revoke(&vm).map(drop),
            ]
        };
        let state = || {
            scene.column::<String>(
                "SELECT name FROM workloads UNION SELECT name FROM secrets
                 UNION SELECT json_array(id, claimant, revoked) FROM sandboxes",
            )
        };
        let (before, recorded) = (state(), scene.events().len());

        scene.execute(fault);
        for attempt in attempts() {
            refused(attempt, Error::Internal, "database");
        }
        assert_eq!(state(), before);

        scene.execute("DROP TRIGGER fault");
        attempts().into_iter().for_each(Result::unwrap);
        // Killing twice is no error and no second event.
        scene.revoke(&vm).unwrap();
        assert_eq!(
            scene.events()[recorded..],
            [
                "workload_defined",
                "secret_stored",
                "enrolled",
                "renewed",
                "claimed",
                "admitted",
                "revoked"
            ]
        );
    }
}

#[test]
fn the_records_suffice_to_repeat_the_appraisal_and_check_the_claim() {
    let scene = Scene::new();
    scene.put("job", "key", "value").unwrap();
    let (vm, guest) = scene.claimed();
    scene.admit(&guest, &scene.user).unwrap();
    scene.define("job", |job| job.measurements[0] = "22".repeat(48).parse().unwrap()).unwrap();

    let records = scene.column::<String>("SELECT record FROM audit ORDER BY sequence");
    let records: Vec<Value> = records.iter().map(|text| text.parse().unwrap()).collect();
    for record in &records {
        assert_eq!(
            json!([record["version"], record["simulated"], record["at"]]),
            json!([1, true, scene.now])
        );
    }
    let [_, _, enrolled, claimed, admitted, _] = &records.try_into().unwrap();
    let bytes = |field: &Value| hex::decode(field.as_str().unwrap()).unwrap();
    let attachment = |digest: &Value| {
        let query = format!(
            "SELECT content FROM attachments WHERE digest = '{}'",
            digest.as_str().unwrap()
        );
        let content = scene.column::<Vec<u8>>(&query).remove(0);
        assert_eq!(json!(Sha256Digest::of(&content)), *digest);
        content
    };
    for record in [enrolled, admitted] {
        let report = Report::parse(&bytes(&record["report"])).unwrap();
        let policy = Policy::from_toml(&attachment(&record["policy"])).unwrap();
        let mut endorsements = Endorsements::default();
        for digest in record["endorsements"].as_array().unwrap() {
            endorsements.add_der(&attachment(digest)).unwrap();
        }
        let appraiser = Appraiser::new(Roots::simulated(CHIP.root_der()).unwrap());
        appraiser.appraise(&report, &endorsements, &policy, scene.now).into_accepted().unwrap();

        let (binding, key) = (bytes(&record["binding"]), bytes(&record["attester_key"]));
        assert_eq!(digest(&SHA512, &binding).as_ref(), report.report_data().as_bytes());
        assert!(
            key == vm.key.public().as_der() && binding.windows(key.len()).any(|part| part == key)
        );
        assert_eq!(
            record["sandbox"],
            json!(SandboxId::of_report_id(report.report_id().as_bytes()))
        );
    }
    assert_eq!(json!([admitted["client"], admitted["released"]]), json!(["user", ["key"]]));

    let client = scene.user.caller.certificate();
    assert_eq!(claimed["client_key"], json!(client.key()));
    vm.claim().verify(&scene.verifier.anchor, client, &bytes(&claimed["signature"])).unwrap();
}

#[test]
fn only_the_log_hears_the_cause_of_a_fault() {
    let status = tonic::Status::from(Error::internal("private cause"));
    assert_eq!(status.code(), tonic::Code::Internal);
    assert!(!status.message().contains("private cause"));
}
