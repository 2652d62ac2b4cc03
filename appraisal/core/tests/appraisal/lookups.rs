//! What a cache of certificates asks of an appraiser: what is lacking, and what may be kept.
//!
//! A `Scene` is a valid simulated report with its certificates and policy. `table` gives a chip's
//! whole chain, and `bag` only the listed certificates and CRLs.

use std::time::Duration;

use sealroom_appraisal::{
    Coverage, Endorsements, Product, Signer, Subject, VerificationError, VerifiedEndorsement,
};
use sealroom_fake_amd::{self as fake, CrlSpec, Extension, Factory, Model};

use crate::scene::*;

const ASK: Subject = Subject::Intermediate(Product::Genoa, Signer::Vcek);

fn crl(signer: &Factory, edit: impl FnOnce(&mut CrlSpec)) -> Vec<u8> {
    Scene::new().crl(signer, edit).crls.remove(0)
}

fn expire(crl: &mut CrlSpec) {
    crl.next_update = NOW - time::Duration::SECOND;
}

/// Adds a critical extension, after which the CRL no longer counts as complete.
fn narrow(crl: &mut CrlSpec) {
    crl.extensions = vec![Extension { critical: true, ..Extension::amd_number(&[99], 0) }];
}

fn other_chip() -> Scene {
    Scene::of(Model { chip_id: [7; 64], ..Model::default() })
}

#[test]
fn a_leaf_is_said_to_name_a_reports_key_only_by_kind_chip_and_tcb() {
    let chip = Scene::new().chip();
    let names = |scene: Scene| table(&chip).names_key_of(&scene.report(&chip));
    assert!(names(Scene::new()) && names(Scene::new().writing(0x1a0, &[0; 64])));
    for (offset, byte) in [(0x048, 0b100), (0x1a0, 7), (0x180, 7)] {
        assert!(!names(Scene::new().writing(offset, &[byte])), "{offset:#x}");
    }
    let all = table(&chip);
    let report = Scene::new().report(&chip);
    assert_eq!(Vec::from_iter(all.leaf_chips()), [Some(report.chip_id())]);
    let shared = all.without_leaves();
    assert_eq!((shared.to_der().len(), shared.leaf_chips().count(), shared.crl_count()), (2, 0, 0));
    assert!(!shared.is_empty() && Endorsements::default().is_empty());
}

#[test]
fn coverage_names_the_next_thing_to_look_up() {
    let chip = Scene::new().chip();
    let forged = FORGER.build(&Scene::new().blueprint).unwrap();
    let of = |scene: Scene, set| appraiser(&chip).coverage(&scene.report(&chip), &set, now());
    let vcek =
        appraiser(&chip).verify_endorsement(chip.leaf_der(), &table(&chip)).unwrap().subject();
    assert_eq!(of(Scene::new(), table(&chip)), Coverage::Chained(Product::Genoa));
    assert_eq!(of(Scene::new(), bag(&[chip.leaf_der()])), Coverage::LacksIntermediate(ASK));
    assert_eq!(of(Scene::new(), table(&forged)), Coverage::Unlinked(ASK));
    let expired = Scene::new().issuing(|chain| chain.leaf.not_after = NOW - time::Duration::SECOND);
    for set in [bag(&[]), table(&other_chip().chip()), table(&expired.chip())] {
        for version in [2, 5] {
            assert_eq!(
                of(Scene::new().version(version), set.clone()),
                Coverage::LacksVcek(vec![vcek])
            );
        }
    }

    let masked = (0x1a0, &[0; 64][..]);
    let by_vlek = (0x048, &[0b100][..]);
    let of_milan = (0x189, &[1][..]);
    for (offset, bytes) in [masked, by_vlek, of_milan] {
        let scene = || Scene::new().writing(offset, bytes);
        assert_eq!(of(scene(), bag(&[])), Coverage::Unobtainable, "{offset:#x}");
        assert_eq!(of(scene(), table(&chip)), Coverage::Chained(Product::Genoa));
    }

    let turin = || Scene::of(Model { product: fake::Product::Turin, ..Model::default() });
    let chip = turin().chip();
    let lacks = |scene: Scene| appraiser(&chip).coverage(&scene.report(&chip), &bag(&[]), now());
    assert!(matches!(lacks(turin()), Coverage::LacksVcek(_)));
    assert_eq!(lacks(turin().writing(0x1a8, &[1])), Coverage::Unobtainable);
}

#[test]
fn a_crl_is_current_if_it_is_the_roots_whole_and_in_date() {
    let appraiser = appraiser(&Scene::new().chip());
    let is_current =
        |product, der: Vec<u8>| appraiser.has_current_crl(product, &bag(&[&der]), now());
    assert!(is_current(Product::Genoa, crl(&FACTORY, |_| {})));
    assert!(!is_current(Product::Milan, crl(&FACTORY, |_| {})));
    for unfit in [crl(&FORGER, |_| {}), crl(&FACTORY, expire), crl(&FACTORY, narrow)] {
        assert!(!is_current(Product::Genoa, unfit));
    }
}

#[test]
fn an_expired_crl_is_kept_only_if_it_revokes_a_known_intermediate() {
    let chip = Scene::new().chip();
    let appraiser = appraiser(&chip);
    let expired = |serial| {
        crl(&FACTORY, |crl| {
            expire(crl);
            crl.revoked = vec![serial];
        })
    };
    // 0 is the leaf's serial, under another issuer.
    for (der, is_kept) in [
        (crl(&FACTORY, |_| {}), true),
        (expired(2), true),
        (expired(0), false),
        (expired(3), false),
    ] {
        let mut set = bag(&[chip.leaf_der(), chip.intermediate_der(), &der]);
        let verified = appraiser.verify_endorsement(&der, &set).unwrap();
        assert_eq!(verified.affects_verdict(&appraiser, &set, now()), is_kept);
        appraiser.drop_expired_crls(&mut set, now());
        assert_eq!(set.crl_count(), usize::from(is_kept));
    }
}

#[test]
fn an_item_verifies_only_if_it_is_signed_and_meets_amds_profile() {
    let chip = Scene::new().chip();
    let forged = FORGER.build(&Scene::new().blueprint).unwrap();
    let refusal = |der: &[u8]| appraiser(&chip).verify_endorsement(der, &table(&chip)).unwrap_err();
    assert_eq!(refusal(forged.leaf_der()), VerificationError::NoIntermediate(Product::Genoa));
    assert_eq!(refusal(chip.root_der()), VerificationError::OtherKind("a trusted root"));
    assert_eq!(refusal(Scene::vlek().chip().leaf_der()), VerificationError::OtherKind("a VLEK"));
    for der in [forged.intermediate_der(), forged.root_der(), &crl(&FORGER, |_| {})] {
        assert!(matches!(refusal(der), VerificationError::Untrusted(_)));
    }
    let odd = Scene::new()
        .issuing(|chain| {
            chain.leaf.version = 2;
            chain.intermediate.version = 2;
        })
        .chip();
    let of_milan =
        Scene::new().issuing(|chain| chain.leaf.set(Extension::amd_text(&[2], "Milan"))).chip();
    for der in [odd.leaf_der(), odd.intermediate_der(), of_milan.leaf_der(), &crl(&FACTORY, narrow)]
    {
        assert!(matches!(refusal(der), VerificationError::Profile(_)));
    }
}

#[test]
fn a_verified_item_knows_its_dates_its_reports_and_its_order() {
    let scene = Scene::new();
    let second = Duration::from_secs(1);
    let chip = scene.chip();
    let verify_endorsement =
        |der: &[u8]| appraiser(&chip).verify_endorsement(der, &table(&chip)).unwrap();
    let vcek = verify_endorsement(chip.leaf_der());
    let ask = verify_endorsement(chip.intermediate_der());
    assert_eq!((ask.subject(), ask.der()), (ASK, chip.intermediate_der()));
    assert!(vcek.is_signer_of(&scene.report(&chip)));
    assert!(
        !vcek.is_signer_of(&scene.report(&scene.chip())) && !ask.is_signer_of(&scene.report(&chip))
    );
    assert!(
        vcek.is_valid_at(vcek.valid_until()) && !vcek.is_valid_at(vcek.valid_until().plus(second))
    );

    let numbered = |number: u8, hours: i64| -> VerifiedEndorsement {
        let number = Extension { oid: vec![2, 5, 29, 20], ..Extension::amd_number(&[], number) };
        verify_endorsement(&crl(&FACTORY, |crl| {
            crl.extensions = vec![number];
            crl.this_update = NOW + time::Duration::hours(hours);
        }))
    };
    let issues = [numbered(2, -2), numbered(2, -1), numbered(3, -3)];
    assert_eq!((issues[2].crl_number(), vcek.crl_number()), (Some(3), None));
    for (at, one) in issues.iter().enumerate() {
        assert_eq!(
            issues.each_ref().map(|other| one.is_older_than(other)),
            [0, 1, 2].map(|other| at < other)
        );
    }

    let mut set = bag(&[]);
    [&vcek, &vcek, &ask, &issues[0]].iter().for_each(|item| item.add_to(&mut set));
    assert_eq!(set.to_der(), [ask.der(), vcek.der(), issues[0].der()]);
}
