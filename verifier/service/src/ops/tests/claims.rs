//! A client *claims* a guest, with a signed request, to make it its sandbox. No secret is released
//! before that, a guest is claimed only once, and only that client may connect.

use std::sync::Barrier;
use std::time::Duration;

use sealroom_identity::{Claim, Role, Terms};

use super::scene::{Scene, refused, released};
use crate::error::Error;

#[test]
fn secrets_come_only_after_enrolment_and_a_claim() {
    let scene = Scene::new();
    scene.put("job", "key", "value").unwrap();
    let vm = scene.vm("job");
    let guest = scene.connect(&vm).unwrap();
    refused(scene.admit(&guest, &scene.user), Error::GuestRefused, "not enrolled");
    refused(scene.claim(&scene.user, vm.claim()), Error::NoSandbox, &vm.id().to_string());

    scene.verifier.enrol(&guest, scene.now).unwrap();
    for client in [&scene.owner, &scene.user] {
        refused(scene.admit(&guest, client), Error::Denied, "only its claimant");
    }
    scene.claim(&scene.user, vm.claim()).unwrap();
    assert_eq!(released(&scene.admit(&guest, &scene.user).unwrap()), ["key=value"]);
}

#[test]
fn a_faulty_claim_is_refused_and_uses_nothing_up() {
    let scene = Scene::new();
    scene.define("other", |_| {}).unwrap();
    let vm = scene.vm("job");
    let user = &scene.user;
    scene.enrol(&vm).unwrap();
    let other_key = Claim { attester_key: scene.vm("job").key.public().clone(), ..vm.claim() };
    let other_workload = Claim { workload: "other".parse().unwrap(), ..vm.claim() };
    refused(scene.claim(user, other_key), Error::Denied, "another attester key");
    refused(scene.claim(user, other_workload.clone()), Error::Denied, "is of job");
    refused(scene.claim(&scene.client("outsider"), vm.claim()), Error::Denied, "may not use");
    for (signed, signer) in [(vm.claim(), &scene.owner), (other_workload, user)] {
        let signature = signed.sign(&scene.verifier.anchor, signer.credentials.key()).unwrap();
        let claimed = scene.verifier.claim(
            &user.caller,
            vm.claim(),
            &signature,
            &Default::default(),
            scene.now,
        );
        refused(claimed, Error::Denied, "not signed by the calling client");
    }
    assert_eq!(scene.claim(user, vm.claim()).unwrap().claimant.as_ref(), Some(user.caller.name()));
}

#[test]
fn a_claimed_or_killed_sandbox_cannot_be_claimed() {
    let scene = Scene::new();
    let claimed = scene.claimed().0;
    let killed = scene.vm("job");
    // Renewal must not clear the claim.
    scene.enrol(&claimed).unwrap();
    scene.enrol(&killed).unwrap();
    scene.revoke(&killed).unwrap();
    for vm in [claimed, killed] {
        for client in [&scene.user, &scene.owner] {
            refused(scene.claim(client, vm.claim()), Error::Conflict, "already claimed or killed");
        }
    }
}

#[test]
fn of_two_racing_claims_one_wins() {
    let scene = Scene::new();
    for _ in 0..8 {
        let vm = scene.vm("job");
        let start = Barrier::new(2);
        let guest = scene.enrol(&vm).unwrap();
        let race = |client| {
            start.wait();
            scene.claim(client, vm.claim()).is_ok()
        };
        let won = std::thread::scope(|threads| {
            let racers =
                [&scene.owner, &scene.user].map(|client| threads.spawn(move || race(client)));
            racers.map(|racer| racer.join().unwrap())
        });
        assert_ne!(won[0], won[1]);
        assert_eq!(
            [&scene.owner, &scene.user].map(|client| scene.admit(&guest, client).is_ok()),
            won
        );
    }
    assert_eq!(scene.events().iter().filter(|event| *event == "claimed").count(), 8);
}

#[test]
fn the_claimants_name_needs_a_current_certificate_of_this_domain() {
    let scene = Scene::new();
    let (_, guest) = scene.claimed();
    scene.admit(&guest, &scene.client("user")).unwrap();
    let long_ago = scene.now.minus(Duration::from_secs(400 * 24 * 3600));
    let authority = scene.installation().role_key(Role::ClientCa, scene.now).unwrap().0;
    let issue = |now| {
        authority
            .issue(Terms { role: Role::Client, name: "user", now, lifetime: Duration::ZERO })
            .unwrap()
    };
    let expired = issue(long_ago);
    let unregistered = issue(scene.now);
    for (chain, cause) in [
        (Scene::new().user.credentials.chain(), "not signed under"),
        (unregistered.chain(), "not one that this verifier knows"),
        (scene.client_as("user", Role::Auditor).credentials.chain(), "may not enter"),
        (expired.chain(), "is valid from"),
        (&scene.verifier.enrol(&guest, scene.now).unwrap().certificates, "found attester-ca"),
        (&Vec::new(), "found 0"),
    ] {
        refused(scene.verifier.admit(&guest, chain, 0, scene.now), Error::Denied, cause);
    }
}
