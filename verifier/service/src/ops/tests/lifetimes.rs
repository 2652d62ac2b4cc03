//! The lifetime, labels and request ID that a client sets when it claims (takes) a sandbox.

use std::time::Duration;

use super::scene::{Scene, refused};
use crate::error::Error;
use crate::store::ClaimTerms;

#[test]
fn a_sandbox_ends_with_its_lifetime_which_only_an_extension_changes() {
    let mut scene = Scene::new();
    let vm = scene.vm("job");
    let start = scene.now;
    let seconds = Duration::from_secs;
    let guest = scene.enrol(&vm).unwrap();
    scene
        .claim_on(
            &scene.user,
            vm.claim(),
            &ClaimTerms { lifetime: Some(seconds(60)), ..Default::default() },
        )
        .unwrap();
    let extend = |scene: &Scene, by| {
        scene
            .verifier
            .extend(&scene.user.caller, vm.id(), seconds(by), scene.now)
            .map(|it| it.ends_at.unwrap().since(start).as_secs())
    };
    let listed = |scene: &Scene, all| {
        scene.verifier.sandboxes(&scene.user.caller, None, all, scene.now).unwrap().0.len()
    };
    assert_eq!(scene.admit(&guest, &scene.user).unwrap().update.renew_after, seconds(60));
    assert_eq!(scene.issue(&vm, &guest).unwrap().0.until, start.plus(seconds(60)));
    assert_eq!([extend(&scene, 1).unwrap(), extend(&scene, 100).unwrap()], [60, 100]);
    refused(extend(&scene, 31 * 86_400), Error::Invalid, "1 to 2592000 seconds");

    scene.wait(99);
    assert_eq!(
        (scene.verifier.enrol(&guest, scene.now).unwrap().renew_after, listed(&scene, false)),
        (seconds(1), 1)
    );
    scene.wait(1);
    refused(scene.enrol(&vm), Error::GuestRefused, "lifetime is over");
    refused(extend(&scene, 100), Error::Conflict, "has ended");
    assert_eq!([listed(&scene, false), listed(&scene, true)], [0, 1]);
}

#[test]
fn a_request_has_one_live_sandbox_and_labels_are_bounded() {
    let scene = Scene::new();
    let [first, second, third] = [(); 3].map(|()| scene.vm("job"));
    let terms = |value: &str| ClaimTerms {
        labels: [("key".to_owned(), value.to_owned())].into(),
        request_id: Some("once".into()),
        ..Default::default()
    };
    for vm in [&first, &second, &third] {
        scene.enrol(vm).unwrap();
    }
    for value in ["a\nb", &"x".repeat(257)] {
        refused(
            scene.claim_on(&scene.user, first.claim(), &terms(value)),
            Error::Invalid,
            "at most 32 labels",
        );
    }
    assert_eq!(
        scene.claim_on(&scene.user, first.claim(), &terms("private")).unwrap().labels["key"],
        "private"
    );
    refused(
        scene.claim_on(&scene.user, second.claim(), &terms("")),
        Error::Conflict,
        "already has sandbox",
    );
    scene.claim_on(&scene.owner, third.claim(), &terms("")).unwrap();
    let found = |id| {
        scene
            .verifier
            .requested_sandbox(&scene.user.caller, id, scene.now)
            .map(|it| it.map(|it| it.id))
    };
    assert_eq!(found("once").unwrap(), Some(first.id()));
    refused(found("\0"), Error::Invalid, "request ID");
    scene
        .revoke(&first)
        .and_then(|_| scene.claim_on(&scene.user, second.claim(), &terms("")))
        .unwrap();
    assert!(!scene.export().contains("private"));
}
