//! The state folder.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use sealroom_kds::Source;
use sealroom_util::Timestamp;

use super::scene::{Scene, init_options, refused, released, web_host};
use crate::error::Error;
use crate::installation::{Evidence, InitOptions, Installation};

#[track_caller]
pub(super) fn fails<T>(result: anyhow::Result<T>, cause: &str) {
    let error = format!("{:#}", result.map(drop).unwrap_err());
    assert!(error.contains(cause), "expected {cause}, found {error}");
}

#[test]
fn secrets_claims_and_kills_survive_a_restart_without_the_anchors_key() {
    let mut scene = Scene::new();
    scene.put("job", "key", "value").unwrap();
    let running = scene.claimed().0;
    let killed = scene.claimed().0;
    scene.revoke(&killed).unwrap();
    fs::remove_file(scene.state.with_extension("anchor.key")).unwrap();
    fails(scene.installation().rotate(None, scene.now, None), "give --anchor");
    scene.verifier = scene.open().unwrap();

    let guest = scene.enrol(&running).unwrap();
    assert_eq!(released(&scene.admit(&guest, &scene.user).unwrap()), ["key=value"]);
    refused(scene.claim(&scene.owner, running.claim()), Error::Conflict, "already claimed");
    refused(scene.enrol(&killed), Error::GuestRefused, "was killed");
}

#[test]
fn a_missing_or_wrong_file_is_refused_by_name() {
    let scene = Scene::new();
    let other = Scene::new();
    let read = |scene: &Scene, name| fs::read(scene.state.join(name)).unwrap();
    fs::write(scene.state.join("empty"), "").unwrap();
    let master_key = read(&scene, "master.key");
    let (header, key) = master_key.split_at(master_key.len() - 32);
    for (name, contents, cause) in [
        ("verifier.toml", None, "verifier.toml does not exist"),
        (
            "verifier.toml",
            Some(b"version = 1\ndatabase.sqlite.path = 'absent'".to_vec()),
            "absent: unable to open",
        ),
        (
            "verifier.toml",
            Some(b"version = 1\ndatabase.sqlite.path = 'empty'".to_vec()),
            "holds no trust domain",
        ),
        ("master.key", None, "master.key: No such file"),
        ("master.key", Some([header, &key[..16]].concat()), "expected a master key"),
        ("master.key", Some([b"sealroom master key v2\n", key].concat()), "expected a master key"),
        ("master.key", Some(read(&other, "master.key")), "not the master key of the database"),
        ("trust.pem", Some(read(&other, "trust.pem")), "trust.pem is of another trust domain"),
    ] {
        let path = scene.state.join(name);
        let aside = scene.state.join("aside");
        fs::rename(&path, &aside).unwrap();
        if let Some(contents) = &contents {
            fs::write(&path, contents).unwrap();
        }
        fails(scene.open(), cause);
        assert_eq!(path.exists(), contents.is_some());
        fs::rename(&aside, &path).unwrap();
        scene.open().unwrap();
    }
    scene.execute("UPDATE keys SET sealed = (SELECT sealed FROM keys WHERE name = 'client-ca') WHERE name = 'attester-ca'");
    fails(scene.open(), "the key attester-ca does not open");
}

#[test]
fn init_makes_a_private_folder_and_never_overwrites() {
    let parent = tempfile::tempdir().unwrap();
    let state = parent.path().join("state");
    let offline = parent.path().join("offline.key");
    let installation = Installation::at(state.clone());
    let now = Timestamp::now();
    let init = |evidence| {
        installation.create(
            InitOptions {
                anchor_file: Some(offline.clone()),
                ..init_options("example.org", evidence)
            },
            now,
        )
    };

    fails(installation.unlock(), "make it with `init`");
    fails(init(Evidence::Simulated(b"no DER".to_vec())), "the simulated root is unusable");
    assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 0);

    init(Evidence::Amd).unwrap();
    assert_eq!(state.metadata().unwrap().permissions().mode() & 0o077, 0);
    assert!(!state.join("anchor.key").exists());
    installation.unlock().unwrap().rotate(Some(&offline), now, None).unwrap();
    let trust = fs::read(state.join("trust.pem")).unwrap();
    for (cause, then_remove) in
        [("trust.pem exists", state.join("trust.pem")), ("offline.key exists", offline.clone())]
    {
        fails(init(Evidence::Amd), cause);
        fs::remove_file(then_remove).unwrap();
    }
    fails(init(Evidence::Amd), "already holds a trust domain");
    installation.unlock().unwrap();
    assert_eq!(fs::read(state.join("trust.pem")).unwrap(), trust);
}

#[test]
fn expired_role_keys_are_refused_at_the_start() {
    let folder = tempfile::tempdir().unwrap();
    let installation = Installation::at(folder.path().join("state"));
    let long_ago = Timestamp::now().minus(Duration::from_secs(3 * 365 * 24 * 3600));
    installation.create(init_options("example.org", Evidence::Amd), long_ago).unwrap();
    let unlocked = installation.unlock().unwrap();
    fails(unlocked.verifier(Source::Offline, web_host()), "needs `renew`");
    unlocked.renew(None, Timestamp::now()).unwrap();
    unlocked.verifier(Source::Offline, web_host()).unwrap();
}
