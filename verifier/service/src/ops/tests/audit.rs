//! No change or release happens without its audit record.

use serde_json::json;

use super::scene::{Scene, Vm, refused};
use crate::error::Error;

#[test]
fn nothing_is_changed_or_released_if_its_record_cannot_be_written() {
    for at_commit in [false, true] {
        let scene = Scene::new();
        scene.put("job", "key", "value").unwrap();
        let (vm, guest) = scene.claimed();
        let waiting = scene.vm("job");
        let new = scene.vm("job");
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
        let before = state();
        let recorded = scene.events().len();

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
fn refusals_past_their_budget_stand_unrecorded_and_use_up_no_other() {
    let mut scene = Scene::new();
    let budget = crate::config::Limits {
        recorded_refusals_per_minute: std::num::NonZeroU32::MIN,
        ..Default::default()
    };
    scene.verifier.limits = crate::limits::Limits::new(&budget);
    let (vm, guest) = scene.claimed();
    let mut unfit = scene.vm("job");
    unfit.launch.measurement = [2; 48];
    refused(
        scene.verifier.admit_peer(&guest, vm.key.public(), b"junk", scene.now),
        Error::Denied,
        "",
    );
    assert_eq!(scene.events().len(), 3, "an unauthenticated peer's junk is not recorded");
    for _ in 0..8 {
        refused(
            scene.connect(&Vm { replays: true, ..vm.clone() }),
            Error::GuestRefused,
            "report_data",
        );
        refused(scene.connect(&unfit), Error::GuestRefused, "measurement");
        refused(scene.token(&guest, &["other"]), Error::Denied, "audience");
    }
    scene.revoke(&vm).unwrap();
    refused(scene.enrol(&vm), Error::GuestRefused, "was killed");
    let events = scene.events();
    assert!(
        events[3..5] == ["guest_refused", "denied"]
            && events.len() < 12
            && events.last().unwrap() == "guest_refused"
    );
}

#[test]
fn a_copied_credential_uses_up_no_budget_but_that_of_peers() {
    let mut scene = Scene::new();
    let budget = crate::config::Limits {
        recorded_refusals_per_minute: std::num::NonZeroU32::MIN,
        ..Default::default()
    };
    scene.verifier.limits = crate::limits::Limits::new(&budget);
    let (vm, guest) = scene.claimed();
    let copied = scene.issue(&vm, &guest).unwrap().0.cose;
    refused(
        scene.verifier.admit_peer(&guest, vm.key.public(), &copied, scene.now),
        Error::Denied,
        "peer",
    );
    refused(scene.token(&guest, &["other"]), Error::Denied, "audience");
    assert_eq!(scene.records().pop().unwrap()["operation"], "IssueJwtSvid");
}

#[test]
fn only_the_log_gets_the_cause_of_a_fault() {
    let status = tonic::Status::from(Error::internal("private cause"));
    assert_eq!(status.code(), tonic::Code::Internal);
    assert!(!status.message().contains("private cause"));
}
