//! Nothing happens without its record.

use serde_json::json;

use super::scene::{Scene, Vm, refused};
use crate::error::Error;

#[test]
fn nothing_is_changed_or_released_if_its_record_cannot_be_written() {
    for at_commit in [false, true] {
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
                scene.verifier.refresh_secrets(&guest, 0, scene.now).map(drop),
                scene.revoke(&vm).map(drop),
            ]
        };
        let state = || {
            scene.column::<String>(
                "SELECT name FROM workloads UNION SELECT name FROM secrets
                 UNION SELECT id || coalesce(claimant, '') || revoked FROM sandboxes ORDER BY 1",
            )
        };
        let (before, recorded) = (state(), scene.events().len());

        scene.break_the_log(Some(at_commit));
        for attempt in attempts() {
            refused(attempt, Error::Internal, "database");
        }
        assert_eq!(state(), before);

        scene.break_the_log(None);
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
                "refreshed",
                "revoked"
            ]
        );
    }
}

#[test]
fn refusals_are_recorded_and_replayed_reports_are_not() {
    let scene = Scene::new();
    let (vm, guest) = scene.claimed();
    let mut other_image = scene.vm("job");
    other_image.launch.measurement = [2; 48];
    refused(scene.connect(&other_image), Error::GuestRefused, "measurement");
    refused(scene.connect(&Vm { replays: true, ..vm.clone() }), Error::GuestRefused, "report_data");
    refused(scene.connect(&scene.vm("undefined")), Error::GuestRefused, "host_data");
    refused(scene.admit(&guest, &scene.owner), Error::Denied, "only its claimant");
    scene.revoke(&vm).unwrap();
    refused(scene.admit(&guest, &scene.user), Error::GuestRefused, "was killed");

    assert_eq!(scene.events()[3..], ["guest_refused", "denied", "revoked", "guest_refused"]);
    let [.., unfit, denied, _, killed] = &scene.records()[..] else { unreachable!() };
    assert_eq!(json!([unfit["failed"], killed["failed"]]), json!([["measurement"], []]));
    assert_eq!(
        json!([denied["by"]["client"], denied["operation"], denied["sandbox"]]),
        json!(["owner", "Admit", vm.id()])
    );
}

#[test]
fn one_chip_cannot_flood_the_log() {
    let scene = Scene::new();
    let chip = scene.connect(&scene.vm("job")).unwrap().evidence.unchecked_report().chip_id();
    let mut unfit = scene.vm("job");
    unfit.launch.measurement = [2; 48];
    let (count, error) = sealroom_tests::eventually("the limit holds", || {
        while scene.verifier.limits.refusals.take(&chip).is_ok() {}
        let count = scene.events().len();
        scene
            .connect(&unfit)
            .err()
            .filter(|error| matches!(error, Error::Busy(_)))
            .map(|error| (count, error))
    });
    assert!(error.to_string().contains("10 refused guests a second"));
    assert_eq!(scene.events().len(), count);
    scene.enrol(&scene.vm("job")).unwrap();
}

#[test]
fn only_the_log_hears_the_cause_of_a_fault() {
    let status = tonic::Status::from(Error::internal("private cause"));
    assert_eq!(status.code(), tonic::Code::Internal);
    assert!(!status.message().contains("private cause"));
}
