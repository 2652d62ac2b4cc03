//! New issuing keys under a running verifier.

use std::time::Duration;

use sealroom_credentials::spiffe::JwtSvid;

use super::scene::{Scene, init_options, refused};
use crate::error::Error;
use crate::installation::Evidence;

#[test]
fn keys_are_published_before_they_sign_and_until_their_work_expires() {
    let mut scene = Scene::new();
    scene.define("job", |it| it.identity.audiences = ["db".into()].into()).unwrap();
    let (vm, guest) = scene.claimed();
    let shape = |scene: &Scene| {
        let bundle = scene.verifier.keys(scene.now).unwrap().bundle();
        (bundle.x509_roots().len(), bundle.sequence())
    };
    let (_, old) = scene.issue(&vm, &guest).unwrap();
    assert_eq!(shape(&scene), (1, 2));

    assert_eq!(
        scene.installation().rotate(None, scene.now, Some(Duration::from_secs(60))).unwrap(),
        2
    );
    let (before, both) = scene.issue(&vm, &guest).unwrap();
    assert_eq!(shape(&scene), (2, 3));
    JwtSvid::verify(&scene.token(&guest, &["db"]).unwrap(), &old, "db", scene.now).unwrap();

    scene.wait(60);
    let token = scene.token(&guest, &["db"]).unwrap();
    JwtSvid::verify(&token, &old, "db", scene.now).unwrap_err();
    JwtSvid::verify(&token, &both, "db", scene.now).unwrap();
    scene.check(&before).unwrap();
    scene.check(&scene.issue(&vm, &guest).unwrap().0).unwrap();

    scene.wait(3899);
    assert_eq!(shape(&scene), (2, 3));
    scene.wait(1);
    assert_eq!(shape(&scene), (1, 4));
}

#[test]
fn keys_of_another_anchor_are_neither_added_nor_used() {
    let scene = Scene::new();
    let other = Scene::new();
    let error = scene
        .installation()
        .rotate(Some(&other.state.with_extension("anchor.key")), scene.now, None)
        .unwrap_err();
    assert!(error.to_string().contains("not the anchor's key"), "{error}");

    scene.execute("UPDATE keys SET name = 'issuing/2' WHERE name = 'issuing/1'");
    refused(scene.open().map_err(Error::from), Error::Internal, "issuing/2 does not open");
}

#[test]
fn renewed_keys_serve_the_same_clients_and_guests() {
    let mut scene = Scene::new();
    let (vm, _) = scene.claimed();
    let old = scene.verifier.credentials.key().public().clone();
    let earlier = scene.checkpoint();
    scene.installation().renew(None, scene.now).unwrap();
    scene.verifier = scene.open().unwrap();
    assert_ne!(*scene.verifier.credentials.key().public(), old);
    assert_ne!(scene.checkpoint().verifier_key(), earlier.verifier_key());
    scene.audit(scene.export(), &[earlier]).unwrap();
    for client in [&scene.user, &scene.client("user")] {
        scene.admit(&scene.enrol(&vm).unwrap(), client).unwrap();
    }
}

#[test]
fn only_so_many_generations_are_published() {
    let scene = Scene::new();
    let rotate = || scene.installation().rotate(None, scene.now, Some(Duration::ZERO));
    (2..=16).for_each(|number| assert_eq!(rotate().unwrap(), number));
    assert!(rotate().unwrap_err().to_string().contains("wait until one retires"));
    let (vm, guest) = scene.claimed();
    scene.issue(&vm, &guest).unwrap();
}

#[test]
fn dropped_keys_are_gone_at_once_and_the_sequence_still_rises() {
    let scene = Scene::new();
    let bundle = || scene.verifier.keys(scene.now).unwrap().bundle();
    scene.installation().rotate(None, scene.now, Some(Duration::ZERO)).unwrap();
    let stolen = bundle();
    scene.installation().rotate(None, scene.now, None).unwrap();
    let new = bundle();
    assert!(new.sequence() > stolen.sequence());
    assert!(matches!(new.x509_roots(), [root] if !stolen.x509_roots().contains(root)));
    assert_eq!(
        scene.column::<String>("SELECT name FROM keys WHERE name LIKE 'issuing%'"),
        ["issuing/3"]
    );
}

#[test]
fn the_web_key_cannot_have_the_verifiers_name() {
    let folder = tempfile::tempdir().unwrap();
    let name = "verifier.example.org".parse().unwrap();
    let installation = crate::installation::Installation::at(folder.path().join("state"));
    let init_options = crate::installation::InitOptions {
        web_host: name,
        ..init_options("example.org", Evidence::Amd)
    };
    let created = installation.create(init_options, sealroom_util::Timestamp::now());
    assert!(created.unwrap_err().to_string().contains("must not be"));
}
