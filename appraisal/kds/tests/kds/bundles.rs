//! Import and export, with fake certificates and with AMD's own.
//!
//! A `Scene` is a fake key service, one chip and a cache. `bare` appraises that chip's report with
//! no certificate supplied.

use std::path::Path;
use std::{env, fs};

use sealroom_appraisal::{Appraiser, Endorsements, Policy, Report, Roots, Subject};
use sealroom_fake_kds::Reply;
use sealroom_kds::{Error, FetchPolicy, Stored, to_pem};
use sealroom_util::Timestamp;

use crate::scene::{FACTORY, FORGER, Scene};

fn import(scene: &Scene, files: &[&[u8]]) -> Result<Vec<Stored>, Error> {
    let files: Vec<_> = files.iter().map(|bytes| ("file".to_owned(), bytes.to_vec())).collect();
    let imported = scene.offline().import(&scene.appraiser, &files)?;
    Ok(imported.into_iter().map(|(_, stored)| stored).collect())
}

#[test]
fn an_export_fills_another_cache_however_it_was_saved() {
    let mut scene = Scene::new();
    scene.bare(&scene.online()).is_genuine();
    let bundle = to_pem(&scene.offline().export(&scene.appraiser).unwrap());
    scene.cache = tempfile::tempdir().unwrap();
    let saved = format!("\u{feff}{}", bundle.replace('\n', "\r\n"));
    assert_eq!(import(&scene, &[saved.as_bytes()]).unwrap(), [Stored::New; 3]);
    assert_eq!(import(&scene, &[bundle.as_bytes()]).unwrap(), [Stored::Unchanged; 3]);
    scene.bare(&scene.offline()).is_genuine();

    let cut = import(&scene, &[&bundle.as_bytes()[..bundle.len() - 100]]);
    assert_eq!(cut, Err(Error::Bundle("file: its PEM is cut short".into())));
}

#[test]
fn one_item_that_does_not_verify_keeps_the_whole_import_out() {
    let scene = Scene::new();
    let [leaf, intermediate] = scene.chain();
    let mut narrowed = sealroom_fake_kds::numbered_crl(1, scene.at, scene.at, &[]);
    narrowed.extensions[0].critical = true;
    let blueprint = sealroom_fake_amd::Blueprint::new(scene.model.clone());
    for (bad, cause) in [
        (scene.crl(&FORGER, 1, &[]), "trusted root"),
        (FORGER.build(&blueprint).unwrap().leaf_der().to_vec(), "no known ASK"),
        (FACTORY.crl(&blueprint, &narrowed).unwrap(), "critical extension"),
        (Vec::new(), "DER or PEM"),
    ] {
        let error = import(&scene, &[leaf, intermediate, &bad]).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert!(scene.cached("").is_empty());
    }
    assert_eq!(import(&scene, &[leaf, scene.chip.root_der(), intermediate]).unwrap().len(), 2);
}

#[test]
fn amds_own_certificates_and_crls_are_served_cached_and_ordered() {
    let evidence = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/evidence");
    if !evidence.is_dir() {
        assert!(env::var_os("CI").is_none(), "{} is absent", evidence.display());
        return eprintln!("skipped: {} is absent", evidence.display());
    }
    let read = |path: &str| fs::read(evidence.join(path)).unwrap();
    let appraiser = Appraiser::new(Roots::amd());
    let scene = Scene { appraiser, ..Scene::new() };
    let crls = ["2026-06-22", "2022-05-09"].map(|day| read(&format!("roots/milan/crl-{day}.der")));
    let stored = import(&scene, &[&crls[0], &crls[1], &read("roots/turin/asvk.pem")]);
    assert_eq!(stored.unwrap(), [Stored::New, Stored::Superseded, Stored::New]);

    let mut versions = Vec::new();
    for case in fs::read_dir(evidence.join("reports")).unwrap().map(|each| each.unwrap().path()) {
        let [report, vcek] = ["report.bin", "vcek.der"].map(|name| fs::read(case.join(name)));
        let (Ok(report), Ok(vcek)) = (report, vcek) else { continue };
        let report = Report::parse(&report).unwrap();
        let Ok(vcek) = scene.appraiser.verify_endorsement(&vcek, &Endorsements::default()) else {
            continue;
        };
        let genuine = |set: &Endorsements, at: Timestamp| {
            scene.appraiser.appraise(&report, set, &Policy::default(), at).genuine()
        };
        let mut supplied = Endorsements::default();
        let at = vcek.valid_from();
        vcek.add_to(&mut supplied);
        let (Subject::Vcek(product, chip, tcb), Some(true)) =
            (vcek.subject(), genuine(&supplied, at))
        else {
            continue;
        };
        let (id, fmc) = match tcb.fmc {
            Some(fmc) => (chip.to_string()[..16].to_owned(), format!("fmcSPL={fmc}&")),
            None => (chip.to_string(), String::new()),
        };
        let path = format!(
            "/vcek/v1/{product}/{id}?{fmc}blSPL={}&teeSPL={}&snpSPL={}&ucodeSPL={}",
            tcb.bootloader, tcb.tee, tcb.snp, tcb.microcode
        );
        let fresh = Scene::new();
        fresh.kds.serve(&path, Reply::Body(vcek.der().to_vec()));
        for client in [fresh.online(), fresh.offline()] {
            let mut set = Endorsements::default();
            let problems =
                client.complete(&report, &scene.appraiser, &mut set, at, FetchPolicy::Certificates);
            assert_eq!(genuine(&set, at), Some(true), "{}: {problems:?}", case.display());
        }
        versions.push((report.version(), product.name()));
    }
    assert!(versions.contains(&(2, "Milan")) && versions.contains(&(5, "Turin")), "{versions:?}");
}
