//! Backups, and what a restore may not bring back.

use std::fs;
use std::path::{Path, PathBuf};

use sealroom_credentials::Cause;
use sealroom_identity::Role;

use super::scene::{Scene, Vm, empty_installation, refused, released};
use super::state::fails;
use crate::error::Error;
use crate::installation::Installation;

fn back_up(scene: &Scene) -> PathBuf {
    let path = scene.state.with_file_name("backup");
    scene.installation().back_up(&path, scene.now).map(|()| path).unwrap()
}

/// A new state folder with the master key of `scene`.
fn spare(scene: &Scene, state: &Path) -> Installation {
    let installation = empty_installation(state);
    fs::copy(scene.state.join("master.key"), state.join("master.key"))
        .map(|_| installation)
        .unwrap()
}

#[test]
fn a_restore_ends_every_sandbox_and_releases_nothing_until_a_new_administrator_confirms() {
    let mut scene = Scene::new();
    scene.put("job", "key", "value").unwrap();
    let (before, guest) = scene.claimed();
    let kept_credential = scene.issue(&before, &guest).unwrap().0;
    let earlier = scene.checkpoint();
    let backup = back_up(&scene);
    let (after, guest) = scene.claimed();
    let lost_credential = scene.issue(&after, &guest).unwrap().0;
    scene
        .verifier
        .revoke_client(&scene.owner.caller, scene.user.caller.name(), None, scene.now)
        .unwrap();
    let later = scene.checkpoint();

    let state = scene.state.with_file_name("restored");
    spare(&scene, &state).restore(&backup, scene.now).unwrap();
    scene.state = state;
    scene.verifier = scene.open().unwrap();
    refused(scene.enrol(&before), Error::GuestRefused, "was killed");
    refused(
        scene.enrol(&Vm { is_returning: true, ..after }),
        Error::GuestRefused,
        "a restore has lost",
    );
    for credential in [kept_credential, lost_credential] {
        assert_eq!(scene.check(&credential).err(), Some(Cause::Revoked));
    }

    let administrator = scene.client_as("owner", Role::Administrator);
    let vm = scene.vm("job");
    let guest = scene.enrol(&vm).unwrap();
    let confirm = |caller| scene.verifier.confirm_restore(caller, scene.now);
    refused(scene.claim(&scene.user, vm.claim()), Error::Denied, "from before a restore");
    refused(scene.claim(&administrator, vm.claim()), Error::Denied, "releases nothing until");
    refused(confirm(&scene.owner.caller), Error::Denied, "from before a restore");
    let bundle = http::Request::get("/spiffe/bundle").body(Default::default()).unwrap();
    let published =
        || crate::rpc::web::route(&scene.verifier, &bundle, scene.now).unwrap().status().as_u16();
    assert_eq!(published(), 503);
    confirm(&administrator.caller).unwrap();
    assert_eq!(published(), 200);
    refused(confirm(&scene.owner.caller), Error::Invalid, "no restore is waiting");
    scene.claim(&scene.owner, vm.claim()).unwrap();
    assert_eq!(released(&scene.admit(&guest, &scene.owner).unwrap()), ["key=value"]);
    scene.issue(&vm, &guest).unwrap();
    assert!(scene.records().last().unwrap()["serial"].as_u64().unwrap() > 1 << 40);

    assert_ne!(scene.checkpoint().epoch(), later.epoch());
    assert_eq!(scene.audit(scene.export(), &[earlier]).unwrap().restores, 1);
    let error = scene.audit(scene.export(), &[later]).unwrap_err().to_string();
    assert!(error.contains("a restore may have lost them"), "{error}");
}

#[test]
fn a_workspace_whose_first_version_a_restore_may_have_lost_does_not_open_empty() {
    let mut scene = Scene::new();
    scene.hold().unwrap();
    let backup = back_up(&scene);
    let state = scene.state.with_file_name("restored");
    spare(&scene, &state).restore(&backup, scene.now).unwrap();
    scene.state = state;
    scene.verifier = scene.open().unwrap();
    scene.user = scene.client_as("owner", Role::Administrator);
    scene.verifier.confirm_restore(&scene.user.caller, scene.now).unwrap();

    refused(scene.hold(), Error::Conflict, "recover or delete it first");
    let name = super::workspaces::name();
    scene.verifier.delete_workspace(&scene.user.caller, &name, scene.now).unwrap();
    scene.hold().unwrap();
}

#[test]
fn only_a_whole_backup_is_restored_and_only_into_an_empty_database() {
    let scene = Scene::new();
    let other = Scene::new();
    let backup = back_up(&scene);
    let state = scene.state.with_file_name("restored");
    fails(scene.installation().back_up(&backup, scene.now), "overwrites nothing");
    fails(
        Installation::at(scene.state.clone()).restore(&backup, scene.now),
        "already holds a trust domain",
    );

    let text = fs::read_to_string(&backup).unwrap();
    let target = spare(&scene, &state);
    let restore = |text: &str| {
        fs::write(&backup, text)
            .map_err(Into::into)
            .and_then(|()| target.restore(&backup, scene.now))
    };
    for (changed, cause) in [
        (String::new(), "expected a verifier's backup"),
        (text.replace(r#""schema":"#, r#""schema":9"#), "a later version"),
        (text.replace(r#""user","client""#, r#""evil","client""#), "changed after it was sealed"),
        (text.replace(r#"["epochs""#, r#"["epochs; DROP TABLE keys""#), "out of place"),
        (text.trim_end().rsplit_once('\n').unwrap().0.to_owned(), "ends early"),
        (text.clone() + &text, "changed after it was sealed"),
        (fs::read_to_string(back_up(&other)).unwrap(), "not the master key"),
    ] {
        fails(restore(&changed), cause);
        fails(target.unlock(), "holds no trust domain");
    }
    restore(&format!("\u{feff}{}", text.replace('\n', "\r\n\r\n"))).unwrap();
}
