//! Workspace leases and versions, and locked workloads, which may have no workspace.

use std::time::Duration;

use sealroom_audit::record::WorkspaceVersion;
use sealroom_identity::{Claim, LaunchDocument, WorkspaceName};
use sealroom_util::Sha256Digest;
use serde_json::json;

use super::forgery::{caught, forged, lines, position};
use super::scene::{Scene, Vm, refused};
use crate::access::GuestConnection;
use crate::error::Error;
use crate::ops::Update;
use crate::store::{ClaimTerms, Setup};

pub(super) fn name() -> WorkspaceName {
    "notes".parse().unwrap()
}

fn version(number: u64) -> WorkspaceVersion {
    WorkspaceVersion { number, hash: Sha256Digest::of(&number.to_be_bytes()) }
}

impl Scene {
    fn hold_as(&self, vm: &Vm, workload: &str, is_job: bool) -> Result<GuestConnection, Error> {
        let guest = self.enrol(vm)?;
        let setup = Setup { workspace: Some(name()), is_job, ..Setup::default() };
        let terms =
            ClaimTerms { setup, lifetime: Some(Duration::from_secs(60)), ..ClaimTerms::default() };
        self.claim_on(
            &self.user,
            Claim { workload: workload.parse().unwrap(), ..vm.claim() },
            &terms,
        )
        .map(|_| guest)
    }

    /// A new sandbox of `job` that holds the lease of the test workspace.
    pub(super) fn hold(&self) -> Result<(Vm, GuestConnection), Error> {
        let vm = self.vm("job");
        self.hold_as(&vm, "job", false).map(|guest| (vm, guest))
    }

    fn commit(&self, guest: &GuestConnection, number: u64) -> Result<(), Error> {
        self.verifier.commit_workspace(guest, version(number).hash, false, self.now)
    }
}

#[test]
fn one_live_sandbox_holds_a_workspace_and_commits_once() {
    let mut scene = Scene::new();
    let (vm, first) = scene.hold().unwrap();
    let (opened, key) = scene.verifier.open_workspace(&first, scene.now).unwrap();
    assert_eq!((opened.current, opened.lease, key.expose().len()), (None, 1, 32));
    refused(scene.hold(), Error::Conflict, "is held by");
    let (_, bystander) = scene.claimed();
    refused(
        scene.verifier.open_workspace(&bystander, scene.now),
        Error::Denied,
        "holds no workspace",
    );
    refused(scene.commit(&bystander, 1), Error::Denied, "holds no workspace");

    scene.verifier.take_labels(&first, ["phi".parse().unwrap()].into(), scene.now).unwrap();
    scene.commit(&first, 1).and_then(|()| scene.commit(&first, 1)).unwrap();
    refused(scene.commit(&first, 9), Error::Denied, "already committed");
    scene.revoke(&vm).unwrap();

    let (vm, second) = scene.hold().unwrap();
    let (opened, same) = scene.verifier.open_workspace(&second, scene.now).unwrap();
    assert_eq!((opened.current, opened.lease, same), (Some(version(1)), 2, key));
    assert_eq!(
        scene.verifier.sandbox(&scene.user.caller, vm.id(), scene.now).unwrap().0.data_labels.len(),
        1
    );
    let before_its_end = scene.now;
    scene.wait(75);
    scene.hold().unwrap();
    refused(scene.commit(&second, 2), Error::Denied, "holds no workspace");
    // A clock that is set back revives the sandbox, and not its lease.
    scene.now = before_its_end;
    refused(scene.commit(&second, 2), Error::Denied, "holds no workspace");
}

#[test]
fn a_holder_checkpoints_and_after_its_lifetime_only_saves() {
    let mut scene = Scene::new();
    let (_, guest) = scene.hold().unwrap();
    for number in [1, 1, 2] {
        scene.verifier.commit_workspace(&guest, version(number).hash, true, scene.now).unwrap();
    }
    scene.wait(60);
    refused(scene.hold(), Error::Conflict, "which is saving it");
    refused(
        scene.verifier.open_workspace(&guest, scene.now),
        Error::GuestRefused,
        "lifetime is over",
    );
    scene.verifier.close_workspace(&guest, scene.now).unwrap();
    scene.wait(25);
    refused(scene.hold(), Error::Conflict, "which is saving it");
    scene.commit(&guest, 3).and_then(|()| scene.verifier.finish(&guest, scene.now)).unwrap();
    let (vm, next) = scene.hold().unwrap();
    assert_eq!(
        scene.verifier.open_workspace(&next, scene.now).unwrap().0.current,
        Some(version(3))
    );
    scene.revoke(&vm).unwrap();
    refused(scene.commit(&next, 4), Error::GuestRefused, "was killed");
}

#[test]
fn a_sandbox_of_an_earlier_image_may_finish_and_once_cut_off_only_saves() {
    let scene = Scene::new();
    let verifier = &scene.verifier;
    let now = scene.now;
    let waiting = scene.vm("job");
    let (vm, guest) = scene.hold().unwrap();
    let unclaimed = scene.enrol(&waiting).unwrap();
    let (issued, _) = scene.issue(&vm, &guest).unwrap();
    let update = |update| {
        verifier.update_workload(&scene.owner.caller, &"job".parse().unwrap(), &update, now)
    };
    let pinned =
        Some((Sha256Digest::of(b"new"), vec![sealroom_util::Measurement::from_bytes([2; 48])]));
    update(Update { pinned, ..Update::default() }).unwrap();
    scene.admit(&guest, &scene.user).unwrap();
    scene.check(&issued).unwrap();
    refused(scene.claim(&scene.user, waiting.claim()), Error::Denied, "of an earlier image");
    refused(verifier.enrol(&unclaimed, now), Error::GuestRefused, "another image by now");
    refused(scene.enrol(&scene.vm("job")), Error::GuestRefused, "another image by now");

    refused(
        update(Update { cut_off: true, expected_version: Some(1), ..Update::default() }),
        Error::Conflict,
        "found 2",
    );
    update(Update { cut_off: true, ..Update::default() }).unwrap();
    scene.check(&issued).unwrap_err();
    refused(scene.admit(&guest, &scene.user), Error::GuestRefused, "cut off");
    scene.commit(&guest, 1).and_then(|()| verifier.finish(&guest, now)).unwrap();
    assert_eq!(verifier.workspace(&scene.owner.caller, &name(), now).unwrap().holder, None);
}

#[test]
fn what_is_deleted_is_in_no_file_of_the_database() {
    let scene = Scene::new();
    let verifier = &scene.verifier;
    let owner = &scene.owner.caller;
    scene.put("job", "key", "value").unwrap();
    scene.revoke(&scene.hold().unwrap().0).unwrap();
    let is_left = |query| {
        let sealed: Vec<u8> = scene.column(query).remove(0);
        move |scene: &Scene| {
            let files = std::fs::read_dir(&scene.state).unwrap().flatten();
            files
                .filter_map(|it| std::fs::read(it.path()).ok())
                .any(|bytes| bytes.windows(sealed.len()).any(|it| it == sealed))
        }
    };
    let secret_is_left = is_left("SELECT sealed FROM secrets");
    let key_is_left = is_left("SELECT sealed_key FROM workspaces");
    verifier
        .delete_secret(owner, &"job".parse().unwrap(), &"key".parse().unwrap(), None, scene.now)
        .unwrap();
    assert!(!secret_is_left(&scene));
    verifier.delete_workspace(owner, &name(), scene.now).unwrap();
    assert!(!key_is_left(&scene));
    assert!(
        !scene.state.join("anchor.key").exists()
            && scene.state.with_extension("anchor.key").exists()
    );
}

#[test]
fn a_workspace_is_its_workloads_alone_and_its_key_goes_with_it() {
    let scene = Scene::new();
    let verifier = &scene.verifier;
    let now = scene.now;
    let outsider = scene.client("outsider");
    let (_, guest) = scene.hold().unwrap();
    let key = verifier.open_workspace(&guest, now).unwrap().1;
    refused(
        verifier.delete_workspace(&scene.user.caller, &name(), now),
        Error::Conflict,
        "is held by",
    );
    verifier.finish(&guest, now).unwrap();
    refused(scene.commit(&guest, 1), Error::GuestRefused, "was killed");

    scene.define("other", |_| {}).unwrap();
    refused(scene.hold_as(&scene.vm("other"), "other", false), Error::Denied, "another workload");
    refused(verifier.workspace(&outsider.caller, &name(), now), Error::Denied, "may not");
    refused(verifier.delete_workspace(&outsider.caller, &name(), now), Error::Denied, "may not");
    assert_eq!(
        [&outsider, &scene.user].map(|it| verifier
            .workspaces(&it.caller, None, now)
            .unwrap()
            .0
            .len()),
        [0, 1]
    );

    let recover = |client: &super::scene::Client, number| {
        verifier.recover_workspace(
            &client.caller,
            &name(),
            version(number),
            ["phi".parse().unwrap()].into(),
            now,
        )
    };
    refused(recover(&scene.user, 5), Error::Denied, "may not");
    assert_eq!(recover(&scene.owner, 5).map(|it| (it.lease, it.labels.len())).unwrap(), (5, 1));
    refused(recover(&scene.owner, 4), Error::Invalid, "rollback");

    verifier.delete_workspace(&scene.user.caller, &name(), now).unwrap();
    assert!(scene.column::<Vec<u8>>("SELECT sealed_key FROM workspaces").is_empty());
    let (opened, new_key) = verifier.open_workspace(&scene.hold().unwrap().1, now).unwrap();
    assert!(opened.current.is_none() && new_key != key);
}

#[test]
fn no_key_is_released_and_no_version_stands_without_its_record() {
    let scene = Scene::new();
    let (_, guest) = scene.hold().unwrap();
    scene.break_the_log(Some(true));
    assert!(
        scene.verifier.open_workspace(&guest, scene.now).is_err()
            && scene.commit(&guest, 1).is_err()
    );
    scene.break_the_log(None);
    assert_eq!(scene.verifier.open_workspace(&guest, scene.now).unwrap().0.current, None);
}

#[test]
fn a_lock_is_in_the_launch_document_for_good_and_allows_no_way_in() {
    let scene = Scene::new();
    scene.define("shut", |it| it.locked = true).unwrap();
    refused(scene.define("shut", |_| {}), Error::Conflict, "never changes");
    refused(scene.define("job", |it| it.locked = true), Error::Conflict, "never changes");
    let with_peer = scene.define("shut", |it| {
        it.locked = true;
        it.identity.peers = ["job".parse().unwrap()].into();
    });
    refused(with_peer, Error::Invalid, "no peers");

    let mut vm = scene.vm("shut");
    refused(scene.enrol(&vm), Error::GuestRefused, "host_data");
    vm.launch.host_data =
        LaunchDocument::new(scene.verifier.anchor.clone(), "shut".parse().unwrap())
            .locked(true)
            .host_data();
    refused(scene.hold_as(&vm, "shut", false), Error::Invalid, "no workspace");
    refused(scene.hold_as(&scene.vm("job"), "job", true), Error::Invalid, "no workspace");
}

#[test]
fn the_replay_catches_a_second_holder_a_rollback_and_a_changed_lock() {
    let scene = Scene::new();
    for number in 1..=2 {
        let (vm, guest) = scene.hold().unwrap();
        scene.verifier.open_workspace(&guest, scene.now).unwrap();
        scene.commit(&guest, number).and_then(|()| scene.revoke(&vm)).unwrap();
    }
    scene.define("job", |it| it.identity.lifetime_seconds = 60).unwrap();
    let honest = lines(&scene.export());
    let last = |event: &str| honest.iter().rposition(|line| line["event"] == event).unwrap();
    let with = |at: usize, path: &str, value: serde_json::Value| {
        let mut lines = honest.clone();
        *lines[at].pointer_mut(path).unwrap() = value;
        lines
    };
    let mut unrevoked = honest.clone();
    unrevoked.remove(position(&honest, "revoked"));
    for (lines, cause) in [
        (unrevoked, "another sandbox held"),
        (with(last("claimed"), "/workspace", "other".into()), "did not hold"),
        (with(last("workspace_opened"), "/current", ().into()), "another version"),
        (with(last("workspace_sealed"), "/current/number", 1.into()), "not newer"),
        (with(last("workload_defined"), "/definition/locked", true.into()), "lock"),
    ] {
        caught(scene.audit(forged(&scene, lines), &[]), cause);
    }
}

#[test]
fn the_replay_holds_a_workspace_to_its_workload_its_labels_and_its_users() {
    let scene = Scene::new();
    let outsider = scene.client("outsider");
    let phi = ["phi"];
    scene.define("other", |_| {}).unwrap();
    let (vm, guest) = scene.hold().unwrap();
    scene.verifier.take_labels(&guest, ["phi".parse().unwrap()].into(), scene.now).unwrap();
    scene.commit(&guest, 1).and_then(|()| scene.revoke(&vm)).unwrap();
    let changed_by = |event: &str, client: &super::scene::Client| {
        let fields = json!({ "by": client.caller.actor(), "workload": "job", "workspace": name(), "current": version(2), "labels": phi });
        scene.forgery().then(scene.made_up(event, fields))
    };
    let deleted = "workspace_deleted";
    let recovered = "workspace_recovered";
    changed_by(deleted, &scene.user).passes();
    changed_by(deleted, &outsider).assert_caught("may not use the workload");
    changed_by(recovered, &scene.owner).passes();
    changed_by(recovered, &scene.user).assert_caught("only an administrator");
    changed_by(recovered, &scene.owner)
        .set(recovered, "/current", version(1))
        .assert_caught("not newer");
    for event in [deleted, recovered] {
        let by_owner = || changed_by(event, &scene.owner);
        by_owner().set(event, "/workload", "other").assert_caught("another workload's");
        by_owner().set(event, "/workspace", "other").assert_caught("does not exist");
        by_owner().without("revoked").assert_caught("another sandbox held");
    }

    let (_, second) = scene.hold().unwrap();
    scene.verifier.open_workspace(&second, scene.now).unwrap();
    scene.forgery().without("labelled").assert_caught("did not take the workspace's labels");
    let by_former_holder = scene.last("workspace_sealed")["appraisal"].clone();
    (scene.forgery().without("revoked").set("claimed", "/workspace", "other"))
        .set("workspace_opened", "/workspace", "other")
        .set("workspace_opened", "/appraisal", by_former_holder)
        .assert_caught("did not hold");
}

#[test]
fn the_replay_gives_a_locked_workload_no_workspace() {
    let scene = Scene::new();
    scene.define("shut", |it| it.locked = true).unwrap();
    let mut vm = scene.vm("shut");
    let workload = "shut".parse().unwrap();
    let document = LaunchDocument::new(scene.verifier.anchor.clone(), Clone::clone(&workload));
    vm.launch.host_data = document.locked(true).host_data();
    scene
        .enrol(&vm)
        .and_then(|_| scene.claim(&scene.user, Claim { workload, ..vm.claim() }))
        .unwrap();
    let claim = super::forgery::with(scene.last("claimed"), json!({ "workspace": name() }));
    scene.forgery().without("claimed").then(claim).assert_caught("has no workspace");
}
