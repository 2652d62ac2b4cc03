//! Which certificate is asked for, which answers are believed, and what is kept.
//!
//! A `Scene` is a fake key service, one chip and a cache. `bare` appraises that chip's report with
//! no certificate supplied.

use std::fs;

use sealroom_appraisal::{Appraiser, Report, Roots};
use sealroom_fake_amd::{Blueprint, Guest, Model, Product};
use sealroom_fake_kds::{Reply, chain_path, vcek_path};
use sealroom_kds::{KeyService, Source};

use crate::scene::{DAY, FACTORY, FORGER, Scene, report_of};

fn turin() -> Scene {
    Scene::of(Model { product: Product::Turin, ..Model::default() })
}

fn edited(scene: &Scene, edit: impl FnOnce(&mut [u8; Report::LEN])) -> Report {
    Report::parse(&scene.chip.sign_edited(&Guest::default(), edit)).unwrap()
}

#[test]
fn supplied_certificates_that_suffice_cause_no_request_and_no_file() {
    let scene = Scene::new();
    scene.appraise(&scene.online(), &scene.report(), &scene.chain()).is_genuine();
    assert!(scene.kds.requests().is_empty());
    assert_eq!(fs::read_dir(&scene.cache).unwrap().count(), 0);
}

#[test]
fn turin_is_asked_for_by_its_short_id_and_its_fmc() {
    let scene = turin();
    scene.bare(&scene.online()).is_genuine();
    let path =
        "/vcek/v1/Turin/5a5a5a5a5a5a5a5a?fmcSPL=10&blSPL=20&teeSPL=30&snpSPL=200&ucodeSPL=250";
    assert_eq!(scene.kds.requests()[0], path);
}

#[test]
fn siena_and_bergamo_are_asked_for_as_genoa() {
    let scene = Scene::new();
    let siena = edited(&scene, |report| report[0x189..0x18b].copy_from_slice(&[0xa0, 2]));
    scene.appraise(&scene.online(), &siena, &[]).is_genuine();
    assert!(scene.kds.requests()[0].starts_with("/vcek/v1/Genoa/5a5a"));
}

#[test]
fn a_version_2_report_is_looked_up_without_a_cpuid() {
    for scene in [Scene::new(), turin()] {
        let old = edited(&scene, |report| {
            report[0] = 2;
            report[0x188..0x18b].fill(0);
            report[0x1f8..0x208].fill(0);
        });
        scene.appraise(&scene.online(), &old, &[]).is_genuine();
    }
}

#[test]
fn the_reported_tcb_is_asked_for_and_not_the_current_one() {
    let scene = Scene::new();
    let patched = edited(&scene, |report| report[0x3f] += 1);
    scene.appraise(&scene.online(), &patched, &[]).is_genuine();
    assert_eq!(scene.kds.requests()[0], vcek_path(&scene.model));
}

#[test]
fn each_part_of_the_tcb_and_each_chip_has_its_own_cached_vcek() {
    let scene = turin();
    let edits: [fn(&mut Model); 7] = [
        |_| {},
        |model| model.tcb.fmc += 1,
        |model| model.tcb.bootloader += 1,
        |model| model.tcb.tee += 1,
        |model| model.tcb.snp += 1,
        |model| model.tcb.microcode += 1,
        |model| model.chip_id[7] += 1,
    ];
    let reports = edits.map(|edit| scene.sibling(edit).1);
    for client in [scene.online(), scene.offline()] {
        reports.iter().for_each(|report| scene.appraise(&client, report, &[]).is_genuine());
    }
}

#[test]
fn a_supplied_vcek_from_before_a_firmware_update_is_no_obstacle() {
    let scene = Scene::new();
    let (_, raised) = scene.sibling(|model| model.tcb.snp += 1);
    scene.appraise(&scene.online(), &raised, &scene.chain()).is_genuine();
}

#[test]
fn a_vlek_gets_its_asvk_from_the_service_and_then_from_the_cache() {
    let scene = Scene::of(Model { csp_id: Some("CN=cloud.example".into()), ..Model::default() });
    assert_eq!(scene.bare(&scene.online()).verdict.genuine(), None);
    assert!(scene.kds.requests().is_empty());
    for client in [scene.online(), scene.offline()] {
        scene.appraise(&client, &scene.report(), &[scene.chip.leaf_der()]).is_genuine();
    }
    assert_eq!(scene.kds.requests()[0], "/vlek/v1/Genoa/cert_chain");
}

#[test]
fn a_masked_chip_is_not_looked_up() {
    let scene = Scene::new();
    let masked = edited(&scene, |report| report[0x1a0..0x1e0].fill(0));
    assert_eq!(scene.appraise(&scene.online(), &masked, &[]).verdict.genuine(), None);
    assert!(scene.kds.requests().is_empty());
}

#[test]
fn amd_is_never_asked_under_a_simulated_root() {
    let scene = Scene::new();
    let client = scene.client(Source::Amd);
    assert!(!client.is_online(&scene.appraiser));
    assert!(client.is_online(&Appraiser::new(Roots::amd())));
}

#[test]
fn an_answer_that_is_forged_or_does_not_fit_is_neither_used_nor_kept() {
    let scene = Scene::new();
    let leaf = |factory: &sealroom_fake_amd::Factory, edit: fn(&mut Blueprint), model| {
        let mut blueprint = Blueprint::new(model);
        edit(&mut blueprint);
        Reply::Body(factory.build(&blueprint).unwrap().leaf_der().to_vec())
    };
    let other = Model { chip_id: [1; 64], ..Model::default() };
    let elsewhere = format!("Location: {}/elsewhere\r\n", scene.kds.url());
    for (reply, cause) in [
        (leaf(&FORGER, |_| {}, Model::default()), "no known ASK of Genoa signed"),
        (leaf(&FACTORY, |_| {}, other), "it is the VCEK of Genoa chip 0101"),
        (leaf(&FACTORY, |plan| plan.leaf.salt_length = 32, Model::default()), "RSA-PSS"),
        (Reply::Body(b"<html>Sign in</html>".to_vec()), "DER or PEM"),
        (Reply::Body(vec![b' '; 65 << 10]), "limit of 65536 bytes"),
        (Reply::Status(302, elsewhere), "HTTP 302"),
        (Reply::Status(500, String::new()), "HTTP 500"),
    ] {
        scene.kds.queue(&vcek_path(&scene.model), reply);
        scene.bare(&scene.online()).is(None, cause);
        assert!(scene.cached("vcek").is_empty());
    }
    assert_eq!(scene.kds.count("/elsewhere"), 0);
}

#[test]
fn a_chain_under_another_root_is_not_believed() {
    let scene = Scene::new();
    let forged = FORGER.build(&Blueprint::new(Model::default())).unwrap();
    scene.kds.publish(&scene.model, &forged);
    scene.appraise(&scene.online(), &report_of(&forged), &[]).is(None, "under a trusted root");
    assert_eq!((scene.kds.count(&chain_path(&scene.model)), scene.cached("ask").len()), (1, 0));
}

#[test]
fn a_vcek_is_kept_only_for_a_report_that_it_signed() {
    let mut scene = Scene::new();
    scene.limits.remember = DAY;
    let client = scene.online();
    let mut forged = *scene.report().as_bytes();
    forged[0x90] ^= 1;
    scene.appraise(&client, &Report::parse(&forged).unwrap(), &[]).is(Some(false), "");
    assert!(scene.cached("vcek").is_empty());
    scene.bare(&client).is_genuine();
    assert_eq!((scene.cached("vcek").len(), scene.kds.count(&vcek_path(&scene.model))), (1, 1));
}

#[test]
fn a_vcek_issued_after_the_time_in_question_leaves_the_report_undecided() {
    let scene = Scene::new();
    let mut blueprint = Blueprint::new(Model::default());
    blueprint.leaf.not_before = scene.at.plus(DAY).into();
    let chip = FACTORY.build(&blueprint).unwrap();
    scene.kds.publish(&scene.model, &chip);
    scene.appraise(&scene.online(), &report_of(&chip), &[]).is(None, "not at 2030-06-01");
}

#[test]
fn a_damaged_or_misplaced_cached_file_is_named_and_then_replaced() {
    let scene = Scene::new();
    scene.bare(&scene.online()).is_genuine();
    let path = &scene.cached("vcek")[0];
    for content in [&scene.chip.leaf_der()[..100], scene.chip.intermediate_der()] {
        fs::write(path, content).unwrap();
        scene.bare(&scene.offline()).is(None, path.to_str().unwrap());
        scene.bare(&scene.online()).is_genuine();
        scene.bare(&scene.offline()).is_genuine();
    }
}

#[test]
fn a_cache_that_is_full_or_unwritable_stops_no_verdict() {
    let mut scene = Scene::new();
    let file = scene.cache.path().join("file");
    fs::write(&file, "").unwrap();
    for folder in [None, Some(file)] {
        let source = Source::At(scene.kds.url().parse().unwrap());
        scene
            .bare(&KeyService::new(source, folder, scene.limits))
            .is(Some(true), "could not write");
    }
    scene.limits.cached_files = 1;
    scene.bare(&scene.online()).is(Some(true), "full at 1 files");
    assert!(scene.cached("vcek").is_empty());
}
