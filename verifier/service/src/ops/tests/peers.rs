//! Which other sandboxes a guest may talk to.

use sealroom_identity::SandboxId;
use sealroom_util::Sha256Digest;

use super::scene::{Scene, refused};
use crate::error::Error;
use crate::federation::Partner;

fn allow(scene: &Scene, rule: &str) -> Result<(), Error> {
    scene.define("job", |it| it.identity.peers = [rule.parse().unwrap()].into())
}

#[test]
fn a_peer_is_admitted_while_it_is_listed_in_force_and_holds_its_key() {
    let scene = Scene::new();
    let [(own, guest), (peer, peer_connection)] = [scene.claimed(), scene.claimed()];
    let credential = scene.issue(&peer, &peer_connection).unwrap().0.cose;
    let admit = || scene.verifier.admit_peer(&guest, peer.key.public(), &credential, scene.now);
    refused(admit(), Error::Denied, "listed as a peer, found one of example.org");
    allow(&scene, "other").unwrap();
    refused(admit(), Error::Denied, "listed as a peer, found example.org/job");
    allow(&scene, &format!("job={}", "09".repeat(48))).unwrap();
    refused(admit(), Error::Denied, "with the launch digest 0909");
    assert!(!scene.events().contains(&"peer_admitted".to_owned()));

    allow(&scene, "job").unwrap();
    let terms = admit().unwrap();
    assert_eq!(terms.rule.to_string(), format!("example.org/job={}", "01".repeat(48)));
    assert!(terms.policy.to_toml().contains(&hex::encode(peer.launch.host_data)));
    assert_eq!(scene.events().last().unwrap(), "peer_admitted");
    refused(
        scene.verifier.admit_peer(&guest, own.key.public(), &credential, scene.now),
        Error::Denied,
        "holder",
    );

    let unclaimed = scene.enrol(&scene.vm("job")).unwrap();
    refused(
        scene.verifier.admit_peer(&unclaimed, peer.key.public(), &credential, scene.now),
        Error::GuestRefused,
        "nobody has claimed",
    );
    scene.revoke(&peer).unwrap();
    refused(admit(), Error::Denied, "revoked");
}

#[test]
fn another_domain_needs_its_anchor_and_its_status_list() {
    let scene = Scene::new();
    let namesake = Scene::new();
    let lab = Scene::of_domain("lab.test");
    let (_, guest) = scene.claimed();
    let admit = |other: &Scene| {
        let (peer, connection) = other.claimed();
        let credential = other.issue(&peer, &connection).unwrap().0.cose;
        scene.verifier.admit_peer(&guest, peer.key.public(), &credential, other.now)
    };
    allow(&scene, "job").unwrap();
    refused(admit(&namesake), Error::Denied, "under the anchor of example.org");
    refused(admit(&lab), Error::Denied, "found one of lab.test");
    refused(allow(&scene, "lab.test/job"), Error::Invalid, "no anchor of lab.test");

    let partner = Partner::new("https://lab.test/bundle".into(), None, Some(&lab.verifier.trust));
    let bundle = lab.verifier.keys(lab.now).unwrap().bundle();
    scene.verifier.federation.join(&lab.verifier.anchor.domain, &partner, &bundle).unwrap();
    allow(&scene, "lab.test/other").unwrap();
    refused(admit(&lab), Error::Denied, "listed as a peer, found lab.test/job");
    allow(&scene, "lab.test/job").unwrap();
    refused(admit(&lab), Error::Unavailable, "at the server of https://lab.test/bundle");
    let permits = scene.verifier.limits.status_fetches.try_acquire_many(64).unwrap();
    refused(admit(&lab), Error::Unavailable, "too many are being fetched");
    drop(permits);
    scene.verifier.federation.leave(&lab.verifier.anchor.domain).unwrap();
    refused(admit(&lab), Error::Denied, "a federated one, found lab.test");
}

#[test]
fn only_a_running_listed_and_cleared_sandbox_is_confirmed_and_no_record_holds_another_id() {
    let scene = Scene::new();
    let [(_, guest), (peer, peer_connection)] = [scene.claimed(), scene.claimed()];
    let confirm = |id| scene.verifier.confirm_peer(&guest, id, scene.now);
    let id = peer_connection.unverified_id();
    allow(&scene, "job").unwrap();
    refused(confirm(id), Error::Denied, "no running sandbox");
    scene.issue(&peer, &peer_connection).unwrap();
    confirm(id).unwrap();

    let chosen = SandboxId::from_bytes(*b"patient-4711-pos");
    let refusal = confirm(chosen).unwrap_err().to_string();
    assert!(refusal.contains("no running sandbox") && !refusal.contains(&chosen.to_string()));
    allow(&scene, "other").unwrap();
    refused(confirm(id), Error::Denied, "listed as a peer, found example.org/job");
    allow(&scene, "job").unwrap();
    scene.verifier.take_labels(&guest, ["phi".parse().unwrap()].into(), scene.now).unwrap();
    refused(confirm(id), Error::Denied, "lacks cleared_for");
    scene.revoke(&peer).unwrap();
    refused(confirm(id), Error::Denied, "no running sandbox");

    let unclaimed = scene.enrol(&scene.vm("job")).unwrap();
    refused(
        scene.verifier.confirm_peer(&unclaimed, id, scene.now),
        Error::GuestRefused,
        "nobody has claimed",
    );
}

#[test]
fn only_a_workload_with_a_foreign_peer_lists_its_sandboxes_and_by_hash() {
    let scene = Scene::new();
    let lab = Scene::of_domain("lab.test");
    let partner = Partner::new("https://lab.test/bundle".into(), None, Some(&lab.verifier.trust));
    let bundle = lab.verifier.keys(lab.now).unwrap().bundle();
    scene.verifier.federation.join(&lab.verifier.anchor.domain, &partner, &bundle).unwrap();
    let (vm, guest) = scene.claimed();
    scene.issue(&vm, &guest).unwrap();
    let listed =
        |name: &str| scene.verifier.running_sandboxes(&name.parse().unwrap(), scene.now).unwrap();
    allow(&scene, "example.org/job").unwrap();
    assert_eq!([listed("job"), listed("absent")], [[0; 0]; 2]);
    allow(&scene, "lab.test/job").unwrap();
    assert_eq!(listed("job"), Sha256Digest::of(guest.unverified_id().as_bytes()).as_bytes());

    // With no permit to fetch the partner's list, nothing is dialled and nothing is confirmed.
    let limits = &scene.verifier.limits;
    let chosen = SandboxId::from_bytes([7; 16]);
    let is_busy = || {
        let outcome = scene.verifier.confirm_peer(&guest, chosen, scene.now);
        refused(outcome, Error::Unavailable, "lab.test/job: too many");
    };
    let permits = limits.list_fetches.try_acquire_many(64).unwrap();
    is_busy();
    drop(permits);
    let own = || limits.list_fetches_of.try_acquire(Sha256Digest::of(b"job"));
    let _permits: Vec<_> = std::iter::from_fn(own).collect();
    is_busy();
    scene.revoke(&vm).unwrap();
    assert!(listed("job").is_empty());
}
