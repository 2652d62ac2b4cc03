//! Revocation lists: fetched, refreshed, remembered and never rolled back.
//!
//! A `Scene` is a fake key service, one chip and a cache. `bare` appraises that chip's report with
//! no certificate supplied.

use std::fs;
use std::time::Duration;

use sealroom_appraisal::Endorsements;
use sealroom_fake_kds::{Reply, crl_path};
use sealroom_kds::FetchPolicy;

use crate::scene::{DAY, FACTORY, FORGER, INTERMEDIATE, Scene};

#[test]
fn a_cached_revocation_holds_though_it_is_omitted_crowded_out_or_expired() {
    let mut scene = Scene::new();
    scene.serve_crl(2, &[INTERMEDIATE]);
    assert_eq!(scene.bare(&scene.online()).outcome("revocation"), "failed");

    let padding: Vec<_> =
        (2..Endorsements::MAX_ITEMS).map(|_| scene.crl(&FACTORY, 1, &[])).collect();
    scene.at = scene.at.plus(9 * DAY);
    let full: Vec<&[u8]> = padding.iter().map(Vec::as_slice).chain(scene.chain()).collect();
    for given in [&scene.chain()[..], &full] {
        assert_eq!(
            scene.appraise(&scene.offline(), &scene.report(), given).outcome("revocation"),
            "failed"
        );
    }
}

#[test]
fn an_expired_crl_fails_no_check_and_is_refreshed_when_possible() {
    let mut scene = Scene::new();
    for _ in 0..2 {
        assert_eq!(scene.bare(&scene.online()).outcome("crl"), "passed");
    }
    assert_eq!(scene.kds.count(&crl_path(&scene.model)), 1);

    scene.at = scene.at.plus(9 * DAY);
    let offline = scene.bare(&scene.offline());
    offline.is(Some(true), "the known CRL of Genoa is valid");
    assert_eq!(offline.outcome("crl"), "skipped");
    scene.serve_crl(2, &[]);
    assert_eq!(scene.bare(&scene.online()).outcome("crl"), "passed");
}

#[test]
fn an_aged_crl_is_refreshed_but_never_with_an_older_or_forged_one() {
    let mut scene = Scene::new();
    scene.limits.crl_age = Duration::ZERO;
    scene.bare(&scene.online()).is_genuine();
    scene.serve_crl(5, &[INTERMEDIATE]);
    scene.bare(&scene.online()).is(Some(false), "");

    // A later date does not make up for a lower number.
    scene.at = scene.at.plus(DAY / 2);
    scene.serve_crl(4, &[]);
    scene.bare(&scene.online()).is(Some(false), "older than the cached one");
    scene.kds.serve(&crl_path(&scene.model), Reply::Body(scene.crl(&FORGER, 6, &[])));
    scene.bare(&scene.online()).is(Some(false), "under a trusted root");
    assert_eq!(scene.bare(&scene.offline()).outcome("revocation"), "failed");
}

#[test]
fn the_fetch_policy_decides_whether_a_complete_chain_gets_a_crl() {
    for (fetch_policy, supplied, requests) in [
        (FetchPolicy::CacheOnly, false, 0),
        (FetchPolicy::CertificatesAndCrl, false, 1),
        (FetchPolicy::CertificatesAndCrl, true, 0),
        (FetchPolicy::Everything, true, 1),
    ] {
        let scene = Scene { fetch_policy, ..Scene::new() };
        let crl = scene.crl(&FACTORY, 1, &[]);
        let given: Vec<&[u8]> =
            scene.chain().into_iter().chain(supplied.then_some(&*crl)).collect();
        scene.appraise(&scene.online(), &scene.report(), &given).is_genuine();
        assert_eq!(scene.kds.requests().len(), requests, "{fetch_policy:?}");
    }
}

#[test]
fn a_damaged_crl_is_not_taken_for_none() {
    let scene = Scene::new();
    scene.bare(&scene.online()).is_genuine();
    fs::write(&scene.cached("crl")[0], "damaged").unwrap();
    scene.bare(&scene.offline()).is(Some(true), "could not use the certificate cache");
}
