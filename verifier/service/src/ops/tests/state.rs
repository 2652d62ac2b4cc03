//! The state folder.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use sealroom_formats::Timestamp;
use sealroom_kds::Source;

use super::scene::{Scene, refused, released, web_host};
use crate::error::Error;
use crate::installation::{Evidence, Installation};

#[track_caller]
fn fails<T>(result: anyhow::Result<T>, cause: &str) {
    let error = format!("{:#}", result.map(drop).unwrap_err());
    assert!(error.contains(cause), "expected {cause}, found {error}");
}

#[test]
fn secrets_claims_and_kills_survive_a_restart_without_the_offline_keys() {
    let mut scene = Scene::new();
    scene.put("job", "key", "value").unwrap();
    let (running, killed) = (scene.claimed().0, scene.claimed().0);
    scene.revoke(&killed).unwrap();
    for key in ["anchor.pem", "client-ca.pem"] {
        fs::remove_file(scene.state.join(key)).unwrap();
    }
    scene.verifier = scene.installation().open(Source::Offline, web_host()).unwrap();

    let guest = scene.enrol(&running).unwrap();
    assert_eq!(released(&scene.admit(&guest, &scene.user).unwrap()), ["key=value"]);
    refused(scene.claim(&scene.owner, running.claim()), Error::Conflict, "already claimed");
    refused(scene.enrol(&killed), Error::GuestRefused, "was killed");
}

#[test]
fn a_missing_or_wrong_file_is_refused_by_name() {
    let (scene, other) = (Scene::new(), Scene::new());
    let read = |scene: &Scene, name| fs::read(scene.state.join(name)).unwrap();
    let master_key = read(&scene, "master.key");
    let (header, key) = master_key.split_at(master_key.len() - 32);
    for (name, contents, cause) in [
        ("verifier.db", None, "unable to open"),
        ("master.key", None, "No such file"),
        ("master.key", Some([header, &key[..16]].concat()), "expected a master key"),
        ("master.key", Some([b"sealroom master key v2\n", key].concat()), "expected a master key"),
        ("trust.pem", None, "No such file"),
        ("verifier.pem", Some(read(&scene, "attester-ca.pem")), "found attester-ca"),
        ("attester-ca.pem", Some(read(&scene, "client-ca.pem")), "found client-ca"),
        ("attester-ca.pem", Some(read(&other, "attester-ca.pem")), "not signed under"),
    ] {
        let (path, aside) = (scene.state.join(name), scene.state.join("aside"));
        fs::rename(&path, &aside).unwrap();
        if let Some(contents) = &contents {
            fs::write(&path, contents).unwrap();
        }
        fails(scene.installation().open(Source::Offline, web_host()), name);
        fails(scene.installation().open(Source::Offline, web_host()), cause);
        assert_eq!(path.exists(), contents.is_some());
        fs::rename(&aside, &path).unwrap();
        scene.installation().open(Source::Offline, web_host()).unwrap();
    }
    for version in [0, 2] {
        scene.execute(&format!("PRAGMA user_version = {version}"));
        fails(
            scene.installation().open(Source::Offline, web_host()),
            &format!("schema version 1, found {version}"),
        );
    }
}

#[test]
fn init_makes_a_private_folder_whole_and_never_overwrites() {
    let parent = tempfile::tempdir().unwrap();
    let state = parent.path().join("state");
    let (installation, now) = (Installation::at(state.clone()), Timestamp::now());
    let init = |root: Option<_>| {
        installation.create(
            "example.org".parse().unwrap(),
            root.map_or(Evidence::Amd, Evidence::Simulated),
            &web_host(),
            now,
        )
    };
    let entries = || fs::read_dir(parent.path()).unwrap().count();

    fails(installation.open(Source::Offline, web_host()), "make it with `init`");
    fails(init(Some(b"no DER".to_vec())), "the simulated root is unusable");
    assert_eq!(entries(), 0);

    init(None).unwrap();
    assert_eq!(state.metadata().unwrap().permissions().mode() & 0o077, 0);
    let anchor = installation.open(Source::Offline, web_host()).unwrap().anchor;
    fails(init(None), "must be empty or absent");
    assert_eq!(
        (installation.open(Source::Offline, web_host()).unwrap().anchor, entries()),
        (anchor, 1)
    );
}

#[test]
fn expired_role_keys_are_refused_at_the_start() {
    let folder = tempfile::tempdir().unwrap();
    let installation = Installation::at(folder.path().join("state"));
    let long_ago = Timestamp::now().minus(Duration::from_secs(3 * 365 * 24 * 3600));
    installation
        .create("example.org".parse().unwrap(), Evidence::Amd, &web_host(), long_ago)
        .unwrap();
    fails(installation.open(Source::Offline, web_host()), "is valid from");
}
