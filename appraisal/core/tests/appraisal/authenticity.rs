//! Each check that decides whether a report is genuine, failing alone.
//!
//! A `Scene` is a valid simulated report with its certificates and policy. `writing` sets bytes of
//! the report, `issuing` edits the certificates, and `rule` sets a policy key. `table` gives a
//! chip's whole chain, and `bag` only the listed certificates.

use aws_lc_rs::digest;
use sealroom_appraisal::{
    Appraiser, AzureClaims, Endorsements, Outcome, Report, Roots, RootsError, Verdict,
};
use sealroom_fake_amd::{Blueprint, Extension, Model, Product};
use sealroom_util::EvidenceKind;
use time::Duration;

use crate::scene::*;

fn turin() -> Scene {
    Scene::of(Model { product: Product::Turin, ..Model::default() })
}

fn outcomes(verdict: &Verdict, outcome: Outcome) -> Vec<&str> {
    let checks = verdict.checks().iter().filter(|check| check.outcome == outcome);
    checks.map(|check| check.name.as_str()).collect()
}

#[test]
fn every_version_product_and_signer_is_accepted() {
    for product in [Product::Milan, Product::Genoa, Product::Turin] {
        for csp_id in [None, Some(PROVIDER.to_owned())] {
            for version in 2..=5 {
                Scene::of(Model { product, csp_id: csp_id.clone(), ..Model::default() })
                    .version(version)
                    .rule("platform.csp_id", PROVIDER)
                    .rule("firmware.tcb_floor", "skip")
                    .is_accepted();
            }
        }
    }
    let siena_or_bergamo = [0x19, 0xa0, 2];
    Scene::new().writing(0x188, &siena_or_bergamo).is_accepted();
}

#[test]
fn a_version_4_milan_report_is_appraised_in_milans_layout_and_keeps_its_bytes() {
    let milan = Model { product: Product::Milan, ..Model::default() };
    let scene = Scene::of(milan).version(4).rule("firmware.tcb_floor", "skip");
    let chip = scene.chip();
    let stored = *scene.report(&chip).as_bytes();
    let report = Report::parse(&stored).unwrap();
    let verdict = appraiser(&chip).appraise(&report, &table(&chip), &scene.policy(), now());
    let tcb = report.reported_tcb().decode(verdict.product().unwrap());
    assert_eq!((tcb.fmc, tcb.bootloader, tcb.snp), (None, 20, 200));
    assert_eq!(report.reported_tcb().as_bytes()[..], stored[0x180..0x188]);
    assert_eq!(verdict.into_accepted().unwrap().report().as_bytes(), &stored);
}

#[test]
fn a_masked_chip_is_genuine_in_every_version_and_product() {
    for product in [Product::Milan, Product::Genoa, Product::Turin] {
        for version in 2..=5 {
            Scene::of(Model { product, ..Model::default() })
                .version(version)
                .writing(0x1a0, &[0; 64])
                .rule("firmware.tcb_floor", "skip")
                .is_refused_by("masked_chip_id");
        }
    }
}

#[test]
fn a_vcek_that_names_no_chip_endorses_none() {
    for chip_id in [[0x5a; 64], [0; 64]] {
        let verdict = Scene::new()
            .writing(0x1a0, &chip_id)
            .rule("platform.masked_chip_id", "allowed")
            .issuing(|chain| chain.leaf.extensions.retain(|each| !each.oid.ends_with(&[1, 4])))
            .verdict();
        assert_eq!(refused(&verdict), ["certificate_profile", "chip_binding"]);
    }
}

#[test]
fn azure_claims() {
    for (hash_type, hash) in [(1, &digest::SHA256), (2, &digest::SHA384), (3, &digest::SHA512)] {
        let scene = Scene::new()
            .writing(0x050, digest::digest(hash, b"{}").as_ref())
            .rule("guest.report_data", "skip");
        let chip = scene.chip();
        let appraise_with = |bytes: &[u8]| {
            let report = scene.report(&chip);
            let claims = AzureClaims::new(hash_type, bytes).unwrap();
            assert_eq!(claims.as_bytes(), bytes);
            appraiser(&chip).appraise_azure(&report, &claims, &table(&chip), &scene.policy(), now())
        };
        assert!(appraise_with(b"{}").is_accepted());
        fails_alone(&appraise_with(b"{ }"), "azure_claims", Some(false));
    }
    assert_eq!(AzureClaims::new(0, b"{}"), None);
}

#[test]
fn report_format() {
    let reserved_bytes =
        [0x04c, 0x04f, 0x18b, 0x19f, 0x1eb, 0x1ef, 0x208, 0x29f, 0x2d0, 0x32f, 0x330, 0x49f];
    let reserved_bits = [(0x034, 2), (0x00a, 0x01), (0x00b, 0x04), (0x048, 0x20)];
    for (offset, byte) in reserved_bytes.map(|offset| (offset, 1)).into_iter().chain(reserved_bits)
    {
        Scene::new().writing(offset, &[byte]).is_not_genuine_by("report_format");
    }
    for (version, later_field) in [(2, 0x188), (4, 0x1f8)] {
        let scene = Scene::new().version(version).rule("firmware.tcb_floor", "skip");
        scene.writing(later_field, &[1]).is_not_genuine_by("report_format");
    }
}

#[test]
fn chain_trusts_no_root_that_comes_with_the_evidence() {
    let scene = Scene::new();
    let real = scene.chip();
    let forged = FORGER.build(&scene.blueprint).unwrap();
    let appraiser = appraiser(&real);
    // A warm cache must not verify the forgery's like-named certificates.
    assert!(
        appraiser
            .appraise(&scene.report(&real), &table(&real), &scene.policy(), now())
            .is_accepted()
    );
    for endorsements in [table(&forged), bag(&[forged.leaf_der(), real.intermediate_der()])] {
        let verdict =
            appraiser.appraise(&scene.report(&forged), &endorsements, &scene.policy(), now());
        assert_eq!(outcomes(&verdict, Outcome::Failed), ["chain"]);
        assert_eq!(verdict.genuine(), Some(false));
    }
}

#[test]
fn chain_holds_the_intermediate_to_its_names() {
    let edits: [fn(&mut Blueprint); 2] = [
        |chain| chain.intermediate.common_name = "SEV-Milan".into(),
        |chain| {
            chain.intermediate.organisation = "Another".into();
            chain.leaf.organisation = "Another".into();
        },
    ];
    for edit in edits {
        assert_eq!(outcomes(&Scene::new().issuing(edit).verdict(), Outcome::Failed), ["chain"]);
    }
}

/// Copies of `der` with the same signed body and the same signature.
fn rewrapped(der: &[u8]) -> Vec<Vec<u8>> {
    let length_at = |at: usize| usize::from(u16::from_be_bytes([der[at], der[at + 1]]));
    let unsigned = (0..4).chain(8 + length_at(6)..der.len() - 256);
    let flipped = unsigned.map(|at| [&der[..at], &[der[at] ^ 1], &der[at + 1..]].concat());
    let two_more = u16::try_from(length_at(2) + 2).unwrap().to_be_bytes();
    let with_null = [&der[..2], &two_more, &der[4..], &[5, 0]].concat();
    flipped.chain([with_null, [&[0x30, 0x83, 0], &der[2..]].concat()]).collect()
}

#[test]
fn no_unsigned_byte_of_a_certificate_or_a_crl_may_change() {
    let scene = Scene::new().crl(&FACTORY, |_| {});
    let chip = scene.chip();
    let appraiser = appraiser(&chip);
    let report = scene.report(&chip);
    let policy = scene.policy();
    let accepts = |items: [&[u8]; 3]| {
        let mut set = Endorsements::default();
        items.iter().all(|der| set.add_der(der).is_ok())
            && appraiser.appraise(&report, &set, &policy, now()).is_accepted()
    };
    let valid = [chip.leaf_der(), chip.intermediate_der(), &scene.crls[0]];
    assert!(accepts(valid));
    for which in 0..valid.len() {
        for copy in rewrapped(valid[which]) {
            let mut items = valid;
            items[which] = &copy;
            assert!(!accepts(items), "{}", hex::encode(copy));
        }
    }
}

#[test]
fn a_rewrapped_crl_still_revokes_and_no_rewrapped_item_verifies() {
    let mut scene = Scene::new().crl(&FACTORY, |crl| crl.revoked = vec![2]).crl(&FACTORY, |_| {});
    let chip = scene.chip();
    let with_null = |der: &[u8]| rewrapped(der).into_iter().nth_back(1).unwrap();
    scene.crls[0] = with_null(&scene.crls[0]);
    scene.is_not_genuine_by("revocation");
    for item in
        [with_null(chip.leaf_der()), with_null(chip.intermediate_der()), scene.crls.remove(0)]
    {
        let error =
            appraiser(&chip).verify_endorsement(&item, &table(&chip)).unwrap_err().to_string();
        assert!(error.contains("was changed outside its signed body"), "{error}");
    }
}

#[test]
fn a_missing_certificate_decides_nothing() {
    let scene = Scene::new();
    let chip = scene.chip();
    for endorsements in [bag(&[]), bag(&[chip.leaf_der()]), bag(&[chip.intermediate_der()])] {
        let verdict =
            appraiser(&chip).appraise(&scene.report(&chip), &endorsements, &scene.policy(), now());
        assert_eq!(verdict.genuine(), None);
        assert_eq!(refused(&verdict)[0], "chain");
        assert!(verdict.into_accepted().unwrap_err().to_string().contains("cannot be appraised"));
    }
}

#[test]
fn simulated_evidence_is_named_and_not_genuine_under_amds_roots() {
    let scene = Scene::new();
    let chip = scene.chip();
    let verdict = Appraiser::new(Roots::amd()).appraise(
        &scene.report(&chip),
        &table(&chip),
        &scene.policy(),
        now(),
    );
    assert_eq!(
        (verdict.genuine(), verdict.evidence_kind()),
        (Some(false), EvidenceKind::Simulated)
    );
    assert!(verdict.refusals().next().unwrap().actual.starts_with("a simulated VCEK"));
}

/// A bring-up domain only tests a new machine, with guests that the host can enter.
#[test]
fn a_bring_up_domain_takes_amds_evidence_and_marks_its_verdicts() {
    let chip = Scene::new().chip();
    for kind in [EvidenceKind::Amd, EvidenceKind::BringUp, EvidenceKind::Simulated] {
        let root = Some(chip.root_der());
        let (fitting, other) =
            if kind == EvidenceKind::Simulated { (root, None) } else { (None, root) };
        assert_eq!(Roots::of_domain(kind, fitting).unwrap().evidence_kind(), kind);
        assert_eq!(Roots::of_domain(kind, other).unwrap_err(), RootsError::WrongKind(kind));
    }
}

#[test]
fn a_simulated_root_is_self_signed_and_says_what_it_is() {
    let unlabelled =
        Scene::new().issuing(|chain| chain.root.organisation = "Advanced Micro Devices".into());
    assert!(matches!(
        Roots::simulated(unlabelled.chip().root_der()),
        Err(RootsError::NotSimulated(_))
    ));
    let chip = Scene::new().chip();
    let mut unsigned = chip.root_der().to_vec();
    *unsigned.last_mut().unwrap() ^= 1;
    for der in [&unsigned, chip.intermediate_der()] {
        assert!(matches!(Roots::simulated(der), Err(RootsError::NotARoot(_))));
    }
    assert!(matches!(Roots::simulated(b"root"), Err(RootsError::Malformed(_))));
}

#[test]
fn certificate_profile() {
    type Edit = fn(&mut Blueprint);
    let faults: [(&str, Edit); 12] = [
        ("version 3", |chain| chain.leaf.version = 2),
        ("RSA-PSS", |chain| chain.leaf.salt_length = 32),
        ("RSA-PSS", |chain| chain.intermediate.salt_length = 32),
        ("repeats", |chain| chain.leaf.extensions.push(Extension::amd_number(&[1], 0))),
        ("critical", |chain| chain.leaf.extensions[0].critical = true),
        ("is an authority", |chain| chain.leaf.set(Extension::authority(true))),
        ("is no authority", |chain| chain.intermediate.set(Extension::authority(false))),
        ("may not sign", |chain| chain.intermediate.set(Extension::key_usage(0x02))),
        ("chip alone", |chain| chain.leaf.set(Extension::amd_text(&[5], PROVIDER))),
        ("another owner", |chain| chain.leaf.organisation = "Another".into()),
        ("has its CRL", |chain| {
            chain.intermediate.set(Extension::crl_url("https://other.invalid/crl"))
        }),
        ("may not issue a VCEK", |chain| chain.intermediate = Scene::vlek().blueprint.intermediate),
    ];
    for (fault, edit) in faults {
        let check = Scene::new().issuing(edit).is_not_genuine_by("certificate_profile");
        assert!(check.actual.contains(fault), "{check}");
    }
}

#[test]
fn certificate_profile_names_one_mask_function() {
    const MGF1: &str = "2a864886f70d010108";
    let scene = Scene::new();
    let chip = scene.chip();
    let leaf =
        hex::decode(hex::encode(chip.leaf_der()).replace(MGF1, "2a864886f70d010109")).unwrap();
    let set = bag(&[&leaf, chip.intermediate_der()]);
    let verdict = appraiser(&chip).appraise(&scene.report(&chip), &set, &scene.policy(), now());
    assert_eq!(outcomes(&verdict, Outcome::Failed), ["chain", "certificate_profile"]);
    assert_eq!(outcomes(&verdict, Outcome::Undecided), ["revocation", "crl"]);
}

#[test]
fn certificate_dates() {
    let faults: [fn(&mut Blueprint); 4] = [
        |chain| chain.leaf.not_after = NOW - Duration::SECOND,
        |chain| chain.leaf.not_before = NOW + Duration::seconds(301),
        |chain| chain.intermediate.not_after = NOW - Duration::SECOND,
        |chain| chain.root.not_after = NOW - Duration::SECOND,
    ];
    for edit in faults {
        Scene::new().issuing(edit).is_not_genuine_by("certificate_dates");
    }
    Scene::new().issuing(|chain| chain.leaf.not_after = NOW).is_accepted();
}

#[test]
fn of_two_issues_of_an_intermediate_the_one_in_date_serves() {
    let scene = Scene::new();
    let expired =
        Scene::new().issuing(|chain| chain.intermediate.not_after = NOW - Duration::SECOND);
    let chip = scene.chip();
    let expired = expired.chip();
    let set = bag(&[expired.intermediate_der(), chip.intermediate_der(), chip.leaf_der()]);
    let verdict = appraiser(&chip).appraise(&scene.report(&chip), &set, &scene.policy(), now());
    assert!(verdict.is_accepted());
}

#[test]
fn a_leaf_just_issued_by_a_clock_that_runs_ahead_is_accepted() {
    Scene::new().issuing(|chain| chain.leaf.not_before = NOW + Duration::seconds(30)).is_accepted();
}

#[test]
fn a_cached_chain_still_expires_and_is_still_revoked() {
    let scene = Scene::new()
        .issuing(|chain| chain.leaf.not_after = NOW)
        .crl(&FACTORY, |crl| crl.revoked = vec![2]);
    let chip = scene.chip();
    let appraiser = appraiser(&chip);
    let report = scene.report(&chip);
    let policy = scene.policy();
    let mut endorsements = table(&chip);
    assert!(appraiser.appraise(&report, &endorsements, &policy, now()).is_accepted());
    let later = now().plus(std::time::Duration::from_secs(1));
    fails_alone(
        &appraiser.appraise(&report, &endorsements, &policy, later),
        "certificate_dates",
        Some(false),
    );
    endorsements.add_der(&scene.crls[0]).unwrap();
    fails_alone(
        &appraiser.appraise(&report, &endorsements, &policy, now()),
        "revocation",
        Some(false),
    );
}

#[test]
fn signer() {
    let key_masked = 0b00010;
    let vlek = 0b00100;
    let no_key = 0b11100;
    for key_info in [key_masked, vlek, no_key] {
        Scene::new()
            .rule("platform.csp_id", "skip")
            .writing(0x048, &[key_info])
            .is_not_genuine_by("signer");
    }
}

#[test]
fn product_binding() {
    let milan = [0x19, 0x01, 1];
    Scene::new().writing(0x188, &milan).is_not_genuine_by("product_binding");
    let named =
        |name| Scene::new().issuing(|chain| chain.leaf.set(Extension::amd_text(&[2], name)));
    named("Milan").writing(0x188, &milan).is_not_genuine_by("product_binding");
    named("Venice").is_not_genuine_by("product_binding");
    named("Genoa-B1").is_accepted();
}

#[test]
fn chip_binding() {
    Scene::new().writing(0x1df, &[0]).is_not_genuine_by("chip_binding");
    turin().writing(0x1a8, &[1]).is_not_genuine_by("chip_binding");
    let certifying =
        |id: &[u8]| Scene::new().issuing(|chain| chain.leaf.set(Extension::amd_bytes(&[4], id)));
    certifying(&[0x5a; 63]).is_not_genuine_by("chip_binding");
    certifying(&[&[0x04, 64][..], &[0x5a; 64]].concat()).is_accepted();
}

#[test]
fn a_chip_id_may_look_like_der() {
    for (product, start) in [
        (Product::Genoa, [0x04, 62]),
        (Product::Genoa, [0x02, 62]),
        (Product::Turin, [0x04, 6]),
        (Product::Turin, [0, 0]),
    ] {
        let mut model = Model { product, ..Model::default() };
        model.chip_id[..2].copy_from_slice(&start);
        Scene::of(model).is_accepted();
    }
}

#[test]
fn tcb_binding() {
    let [bootloader, tee, snp, microcode, fmc] = [1, 2, 3, 8, 9];
    for part in [bootloader, tee, snp, microcode, fmc] {
        let scene = turin().issuing(|chain| chain.leaf.set(Extension::amd_number(&[3, part], 255)));
        let check = scene.is_not_genuine_by("tcb_binding");
        assert!(check.expected.contains("=255"), "{check}");
        let lacking = turin()
            .issuing(|chain| chain.leaf.extensions.retain(|each| !each.oid.ends_with(&[3, part])));
        lacking.is_not_genuine_by("tcb_binding");
    }
}

#[test]
fn signature() {
    let scene = Scene::new();
    let chip = scene.chip();
    let mut changed = *scene.report(&chip).as_bytes();
    changed[0x140] ^= 1;
    for report in [Report::parse(&changed).unwrap(), scene.report(&scene.chip())] {
        let verdict = appraiser(&chip).appraise(&report, &table(&chip), &scene.policy(), now());
        fails_alone(&verdict, "signature", Some(false));
    }
}

#[test]
fn revocation() {
    Scene::new().crl(&FACTORY, |crl| crl.revoked = vec![1, 3]).is_accepted();
    Scene::new().crl(&FACTORY, |crl| crl.revoked = vec![3, 2]).is_not_genuine_by("revocation");
    Scene::vlek().crl(&FACTORY, |crl| crl.revoked = vec![2]).is_not_genuine_by("revocation");
    let revoked_once = Scene::new().crl(&FACTORY, |_| {}).crl(&FACTORY, |crl| {
        crl.revoked = vec![2];
        crl.next_update = NOW - Duration::HOUR;
    });
    revoked_once.is_not_genuine_by("revocation");
}

#[test]
fn the_fitting_leaf_is_found_among_others_in_any_order() {
    let scene = Scene::new();
    let chip = scene.chip();
    let other = Scene::vlek().chip();
    let forged = FORGER.build(&scene.blueprint).unwrap();
    let mut items = [
        other.leaf_der(),
        forged.intermediate_der(),
        forged.leaf_der(),
        chip.leaf_der(),
        chip.intermediate_der(),
    ];
    for _ in 0..items.len() {
        items.rotate_left(1);
        assert!(
            appraiser(&chip)
                .appraise(&scene.report(&chip), &bag(&items), &scene.policy(), now())
                .is_accepted()
        );
    }
}
