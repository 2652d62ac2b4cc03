//! Secrets at rest, and which of them a guest gets.

use std::fs;

use sealroom_proto::SecretValue;

use super::scene::{Scene, refused, released};
use crate::database::params;
use crate::error::Error;

#[test]
fn a_guest_gets_its_workloads_secrets_that_are_newer_than_it_holds() {
    let scene = Scene::new();
    scene.define("other", |_| {}).unwrap();
    let (_, guest) = scene.claimed();
    let mut held = 0;
    for (stored, expected) in [
        (&[("job", "b", "1"), ("job", "a", "2")][..], &["a=2", "b=1"][..]),
        (&[], &[]),
        (&[("other", "a", "3")], &[]),
        (&[("job", "b", "4")], &["b=4"]),
    ] {
        for (workload, name, value) in stored {
            scene.put(workload, name, value).unwrap();
        }
        let admitted =
            scene.verifier.admit(&guest, scene.user.credentials.chain(), held, scene.now).unwrap();
        assert_eq!(released(&admitted), expected);
        held = admitted.update.revision;
    }
    assert_eq!(released(&scene.admit(&guest, &scene.user).unwrap()), ["a=2", "b=4"]);
}

#[test]
fn secrets_are_bounded_in_size_and_number() {
    let scene = Scene::new();
    for size in [0, SecretValue::MAX_BYTES + 1] {
        refused(scene.put("job", "0", &"x".repeat(size)), Error::Invalid, "1 to 65536 bytes");
    }
    refused(scene.put("undefined", "0", "x"), Error::NoWorkload, "undefined");
    for name in 0..60 {
        scene.put("job", &name.to_string(), "x").unwrap();
    }
    refused(scene.put("job", "60", "x"), Error::Invalid, "at most 60 secrets");
    scene.put("job", "0", &"x".repeat(SecretValue::MAX_BYTES)).unwrap();
    scene.define("other", |_| {}).unwrap();
    scene.put("other", "60", "x").unwrap();
}

#[test]
fn no_file_holds_a_secrets_value() {
    const VALUE: &str = "a value to keep off the disk";
    let scene = Scene::new();
    let sealed = [(); 2].map(|()| {
        scene.put("job", "a-name-in-clear", VALUE).unwrap();
        scene.column::<Vec<u8>>("SELECT sealed FROM secrets WHERE in_force = 1")
    });
    assert_ne!(sealed[0], sealed[1]);
    scene.admit(&scene.claimed().1, &scene.user).unwrap();

    scene.installation().back_up(&scene.state.join("backup"), scene.now).unwrap();
    let files = sealroom_tests::files_under(&scene.state);
    let mut bytes: Vec<u8> = files.iter().flat_map(|file| fs::read(file).unwrap()).collect();
    bytes.extend(
        scene
            .column::<Vec<u8>>("SELECT sealed FROM keys UNION SELECT sealed FROM secrets")
            .concat(),
    );
    let text = String::from_utf8_lossy(&bytes);
    assert!(text.contains("a-name-in-clear"));
    assert!(!text.contains("PRIVATE KEY") && !text.contains("svid_ca"));
    assert!(!text.contains(VALUE) && !text.contains(&hex::encode(VALUE)));
}

#[test]
fn a_sealed_value_opens_only_whole_in_its_own_row() {
    let scene = Scene::new();
    scene.define("other", |_| {}).unwrap();
    for (workload, name) in [("job", "a"), ("job", "b"), ("other", "a")] {
        scene.put(workload, name, "value").unwrap();
    }
    let (_, guest) = scene.claimed();
    let rows = scene.column::<Vec<u8>>("SELECT sealed FROM secrets ORDER BY workload, name");
    let [own, other_name, other_workload] = rows.try_into().unwrap();
    let flipped = |at: usize| [&own[..at], &[own[at] ^ 1], &own[at + 1..]].concat();
    let admit_with = |sealed: &[u8]| {
        let update = "UPDATE secrets SET sealed = $1 WHERE workload = 'job' AND name = 'a'";
        scene.database().execute(update, params![sealed.to_vec()]).unwrap();
        scene.admit(&guest, &scene.user)
    };
    let cause = "secret a of workload job does not open";
    for sealed in
        [other_name, other_workload, flipped(0), flipped(1), flipped(13), own[..5].to_vec()]
    {
        refused(admit_with(&sealed), Error::Internal, cause);
    }
    admit_with(&own).unwrap();

    scene.execute("UPDATE secrets SET version = 2");
    refused(scene.admit(&guest, &scene.user), Error::Internal, cause);
}

#[test]
fn a_running_guest_follows_rotation_selection_and_deletion() {
    let scene = Scene::new();
    let Scene { verifier, now, .. } = &scene;
    let owner = &scene.owner.caller;
    let (_, guest) = scene.claimed();
    let job = "job".parse().unwrap();
    let key = "key".parse().unwrap();
    let mut held = 0;
    let mut renew = || {
        let latest = verifier.enrol(&guest, *now).unwrap().secrets_revision;
        let update =
            (latest != held).then(|| verifier.refresh_secrets(&guest, held, *now).unwrap())?;
        held = update.update.revision;
        Some((released(&update).concat(), update.update.names.len()))
    };
    let kept = || {
        verifier.secrets(owner, &job, *now).unwrap().iter().map(|it| it.version).collect::<Vec<_>>()
    };
    let select = |version| verifier.select_secret(owner, &job, &key, version, *now);
    let delete = |version| verifier.delete_secret(owner, &job, &key, version, *now);

    (1..=10).for_each(|version| scene.put("job", "key", &version.to_string()).unwrap());
    assert_eq!([renew(), renew()], [Some(("key=10".into(), 1)), None]);
    select(1).unwrap();
    assert_eq!(renew(), Some(("key=1".into(), 1)));
    scene.put("job", "key", "11").unwrap();
    assert_eq!(kept(), [1, 3, 4, 5, 6, 7, 8, 9, 10, 11]);
    refused(select(2), Error::NotFound, "no version 2 of a secret key");
    refused(delete(Some(11)), Error::Invalid, "is current");
    assert_eq!(renew(), Some(("key=11".into(), 1)));
    assert_eq!((delete(Some(1)).unwrap(), renew()), (vec![1], None));

    assert_eq!((delete(None).unwrap().len(), renew()), (9, Some((String::new(), 0))));
    assert!(
        scene.column::<Vec<u8>>("SELECT sealed FROM secrets WHERE sealed IS NOT NULL").is_empty()
    );
    refused(delete(None), Error::NotFound, "no secret key");
    scene.put("job", "key", "again").unwrap();
    assert_eq!((kept(), renew()), (vec![12], Some(("key=again".into(), 1))));

    let waiting = scene.enrol(&scene.vm("job")).unwrap();
    assert_eq!(verifier.enrol(&waiting, *now).unwrap().secrets_revision, 0);
    refused(verifier.refresh_secrets(&waiting, 0, *now), Error::GuestRefused, "nobody has claimed");
}
