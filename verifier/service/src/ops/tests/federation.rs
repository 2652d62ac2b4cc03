//! Other trust domains' bundles.

use sealroom_credentials::spiffe::Bundle;
use sealroom_identity::{Credentials, TrustBundle, TrustDomain};
use sealroom_util::EvidenceKind;

use super::scene::{Scene, refused};
use crate::error::Error;
use crate::federation::Partner;

fn partner(trust: Option<&TrustBundle>) -> Partner {
    Partner::new("https://partner.test/bundle".into(), None, trust)
}

fn bundle(sequence: u64, simulated: bool) -> Bundle {
    let other = Scene::new();
    Bundle::of(&other.verifier.keys(other.now).unwrap().all(), sequence, simulated)
}

fn domain() -> TrustDomain {
    "partner.test".parse().unwrap()
}

#[track_caller]
fn fails(result: anyhow::Result<()>, cause: &str) {
    refused(result.map_err(Error::from), Error::Internal, cause);
}

#[test]
fn a_guest_gets_the_bundles_that_its_workload_lists_each_apart() {
    let scene = Scene::new();
    let theirs = bundle(1, true);
    let list = || scene.define("job", |it| it.identity.federates_with = [domain()].into());
    refused(list(), Error::Invalid, "does not federate with partner.test");
    scene.verifier.federation.join(&domain(), &partner(None), &theirs).unwrap();
    let (vm, guest) = scene.claimed();
    let bundles = || scene.issue(&vm, &guest).unwrap().1;
    let own = bundles();
    assert_eq!(own.len(), 1);

    list().unwrap();
    assert_eq!(bundles(), own.clone().into_iter().chain([(domain(), theirs)]).collect());
    scene.verifier.federation.leave(&domain()).unwrap();
    assert_eq!(bundles(), own);
    fails(scene.verifier.federation.leave(&domain()), "does not federate");
}

#[test]
fn a_bundle_never_goes_back_or_changes_its_kind() {
    let scene = Scene::new();
    let federation = &scene.verifier.federation;
    let anchor = Credentials::new_anchor(
        domain(),
        EvidenceKind::Amd,
        scene.now,
        std::time::Duration::from_secs(60),
    )
    .unwrap();
    let hardware = TrustBundle::from_certificates(anchor.chain().clone()).unwrap();
    let first = bundle(5, true);
    let next = bundle(6, true);
    fails(
        federation.join(&scene.verifier.anchor.domain, &partner(None), &first),
        "own trust domain",
    );
    fails(federation.join(&domain(), &partner(None), &bundle(5, false)), "cannot federate");
    fails(federation.join(&domain(), &partner(Some(&hardware)), &first), "cannot federate");
    let anchor = Credentials::new_anchor(
        domain(),
        EvidenceKind::BringUp,
        scene.now,
        std::time::Duration::from_secs(60),
    );
    let bring_up = TrustBundle::from_certificates(anchor.unwrap().chain().clone()).unwrap();
    fails(federation.join(&domain(), &partner(Some(&bring_up)), &first), "bring-up");
    let of_bring_up = crate::federation::Federation::new(scene.verifier.store.clone(), &bring_up);
    fails(of_bring_up.join(&scene.verifier.anchor.domain, &partner(None), &first), "bring-up");
    fails(federation.update(&domain(), &first), "no longer federated");

    federation.join(&domain(), &partner(None), &first).unwrap();
    federation.update(&domain(), &next).unwrap();
    fails(federation.update(&domain(), &first), "sequence 6 or later, found 5");
    fails(federation.update(&domain(), &bundle(7, false)), "cannot federate");
    assert_eq!(
        scene.verifier.store.read(scene.now, |tx| tx.partners().bundle(&domain())).unwrap(),
        Some(next)
    );
}
