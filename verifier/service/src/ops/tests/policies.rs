//! The versions of a workload, and dry runs of an update. A sandbox is *cut off* when a workload
//! update stops trusting its image or its client.

use sealroom_util::{Measurement, Sha256Digest};

use super::scene::{Scene, refused};
use crate::error::Error;
use crate::ops::Update;

#[test]
fn a_trial_names_the_live_sandboxes_that_the_change_then_cuts_off() {
    let mut scene = Scene::new();
    let job = "job".parse().unwrap();
    let [old, new] = [1, 2].map(|byte| Measurement::from_bytes([byte; 48]));
    scene.define("job", |job| job.measurements = vec![old, new]).unwrap();
    let _silent = scene.claimed();
    scene.wait(601);
    let (outdated, guest) = scene.claimed();
    let (killed, _) = scene.claimed();
    let mut upgraded = scene.vm("job");
    upgraded.launch.measurement = *new.as_bytes();
    scene.enrol(&upgraded).and_then(|_| scene.revoke(&killed)).unwrap();
    let Scene { verifier, now, .. } = &scene;
    let owner = &scene.owner.caller;
    let events = scene.events();

    let update =
        Update { pinned: Some((Sha256Digest::of(b"new"), vec![new])), ..Update::default() };
    let trial = verifier.try_update(owner, &job, &update, *now).unwrap();
    assert_eq!((trial.live, trial.cut_off), (2, 0));
    let update = Update { cut_off: true, ..update };
    let trial = verifier.try_update(owner, &job, &update, *now).unwrap();
    let [(sandbox, _)] = &trial.listed[..] else { unreachable!() };
    assert_eq!((trial.live, trial.cut_off, sandbox.id), (2, 1, outdated.id()));
    let policy = Some(format!("version = 1\nplatform.chip_id = '{}'", "ab".repeat(64)));
    let trial =
        verifier.try_update(owner, &job, &Update { policy, ..Update::default() }, *now).unwrap();
    assert_eq!((trial.cut_off, &*trial.listed[0].1[0].name), (2, "chip_id"));
    assert_eq!(scene.events(), events);
    let invalid = Update { policy: Some("version = 9".into()), ..Update::default() };
    refused(verifier.try_update(owner, &job, &invalid, *now), Error::Invalid, "policy: ");
    refused(
        verifier.try_update(&scene.user.caller, &job, &update, *now),
        Error::Denied,
        "may not change",
    );

    assert_eq!(verifier.update_workload(owner, &job, &update, *now).unwrap().version, 3);
    refused(verifier.enrol(&guest, *now), Error::GuestRefused, "cut off");
    scene.enrol(&upgraded).unwrap();
    let versions = verifier.workload_versions(owner, &job, *now).unwrap();
    assert_eq!(versions.iter().map(|it| it.number).collect::<Vec<_>>(), [3, 2, 1]);
    assert_eq!(
        verifier.workload(owner, &job, Some(1), *now).unwrap().definition.measurements,
        [old]
    );
    refused(verifier.workload(owner, &job, Some(4), *now), Error::NotFound, "no version 4");
}
