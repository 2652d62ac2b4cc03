//! Secrets at rest, and which of them a guest gets.

use std::fs;

use sealroom_proto::SecretValue;

use super::scene::{Scene, refused, released};
use crate::error::Error;
use crate::vault::Vault;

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
        held = admitted.revision;
    }
    assert_eq!(released(&scene.admit(&guest, &scene.user).unwrap()), ["a=2", "b=4"]);
}

#[test]
fn secrets_are_bounded_in_size_and_number() {
    let scene = Scene::new();
    for size in [0, SecretValue::MAX_BYTES + 1] {
        refused(scene.put("job", "0", &"x".repeat(size)), Error::Invalid, "1 to 65536 bytes");
    }
    refused(scene.put("undefined", "0", "x"), Error::NotFound, "no workload");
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
        scene.column::<Vec<u8>>("SELECT sealed FROM secrets")
    });
    assert_ne!(sealed[0], sealed[1]);
    scene.admit(&scene.claimed().1, &scene.user).unwrap();

    let files = sealroom_tests::files_under(&scene.state);
    let bytes: Vec<u8> = files.iter().flat_map(|file| fs::read(file).unwrap()).collect();
    let text = String::from_utf8_lossy(&bytes);
    assert!(text.contains("a-name-in-clear"));
    assert!(!text.contains(VALUE) && !text.contains(&hex::encode(VALUE)));
}

#[test]
fn a_sealed_value_opens_only_whole_in_its_own_row_and_under_its_key() {
    let mut scene = Scene::new();
    scene.define("other", |_| {}).unwrap();
    for (workload, name) in [("job", "a"), ("job", "b"), ("other", "a")] {
        scene.put(workload, name, "value").unwrap();
    }
    let (_, guest) = scene.claimed();
    let rows = scene.column::<Vec<u8>>("SELECT sealed FROM secrets ORDER BY workload, name");
    let [own, other_name, other_workload] = rows.try_into().unwrap();
    let flipped = |at: usize| [&own[..at], &[own[at] ^ 1], &own[at + 1..]].concat();
    let admit_with = |sealed: &[u8]| {
        let update = "UPDATE secrets SET sealed = ? WHERE workload = 'job' AND name = 'a'";
        scene.database().execute(update, [sealed]).unwrap();
        scene.admit(&guest, &scene.user)
    };
    let cause = "secret a of workload job does not open";
    for sealed in
        [other_name, other_workload, flipped(0), flipped(1), flipped(13), own[..5].to_vec()]
    {
        refused(admit_with(&sealed), Error::Internal, cause);
    }
    admit_with(&own).unwrap();

    let key = scene.state.join("master.key");
    Vault::create(&key).unwrap();
    scene.verifier.vault = Vault::load(&key).unwrap();
    refused(scene.admit(&guest, &scene.user), Error::Internal, cause);
}
