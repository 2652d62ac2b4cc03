//! Guests that present no VCEK (their chip's certificate) or no CRL, which the verifier then
//! fetches from a mock of AMD's key service.

use std::fs;
use std::time::Duration;

use sealroom_fake_amd::{Blueprint, Model, Product};
use sealroom_fake_kds::{FakeKds, Reply, crl_path, numbered_crl, vcek_path};
use sealroom_kds::{KeyService, Source};
use sealroom_util::Sha256Digest;

use super::scene::{CHIP, FACTORY, Scene, Vm, refused};
use crate::error::Error;
use crate::ops::key_service_limits;

const REQUIRING_CRL: &str = "version = 1\n[platform]\ncrl = 'required'";
const INTERMEDIATE: u64 = 2;

/// Connects the test verifier to a key service that knows [`CHIP`]. Only the disk cache is used.
fn key_service(scene: &mut Scene) -> FakeKds {
    let kds = FakeKds::start().unwrap();
    kds.publish(&Model::default(), &CHIP);
    let mut limits = key_service_limits();
    limits.remember = Duration::ZERO;
    limits.crl_age = Duration::ZERO;
    let source = Source::At(kds.url().parse().unwrap());
    scene.verifier.key_service = KeyService::new(source, Some(scene.state.join("cache")), limits);
    kds
}

/// Serves a CRL that is valid for the next minute.
fn serve_crl(scene: &Scene, kds: &FakeKds, number: u8, revoked: &[u64]) -> Vec<u8> {
    let spec = numbered_crl(number, scene.now, scene.now.plus(Duration::from_secs(60)), revoked);
    let crl = FACTORY.crl(&Blueprint::new(Model::default()), &spec).unwrap();
    kds.serve(&crl_path(&Model::default()), Reply::Body(crl.clone()));
    crl
}

/// A guest that presents no certificates.
fn bare(scene: &Scene, workload: &str) -> Vm {
    Vm { endorsements: Vec::new(), ..scene.vm(workload) }
}

#[test]
fn a_bare_guest_is_completed_and_what_was_used_is_recorded_and_handed_back() {
    let mut scene = Scene::new();
    let kds = key_service(&mut scene);
    scene.define("job", |job| job.policy = Some(REQUIRING_CRL.into())).unwrap();
    let crl = serve_crl(&scene, &kds, 1, &[]);
    let vm = bare(&scene, "job");
    let given = scene.verifier.enrol(&scene.connect(&vm).unwrap(), scene.now).unwrap().endorsements;
    assert_eq!(given, [CHIP.intermediate_der(), CHIP.leaf_der(), &crl]);
    let digests: Vec<_> = given.iter().map(|der| Sha256Digest::of(der).to_string()).collect();
    assert_eq!(
        scene.records().last().unwrap()["appraisal"]["endorsements"],
        serde_json::json!(digests)
    );

    // After a restart the cache in the state folder serves.
    scene.verifier = scene.open().unwrap();
    scene.connect(&vm).unwrap();
    // The certificates that the guest got back are enough for a party that has no cache either.
    fs::remove_dir_all(scene.state.join("cache")).unwrap();
    refused(scene.connect(&vm), Error::GuestRefused, "chain");
    scene.connect(&Vm { endorsements: given, ..vm }).unwrap();
}

#[test]
fn turin_guests_that_differ_only_in_fmc_each_get_their_vcek() {
    let models = [10, 11].map(|fmc| {
        let mut model = Model { product: Product::Turin, ..Model::default() };
        model.tcb.fmc = fmc;
        (FACTORY.build(&Blueprint::new(model.clone())).unwrap(), model)
    });
    let mut scene = Scene::under(&models[0].0);
    let kds = key_service(&mut scene);
    for (chip, model) in models {
        kds.publish(&model, &chip);
        scene.enrol(&Vm { chip, ..bare(&scene, "job") }).unwrap();
        assert_eq!(kds.count(&vcek_path(&model)), 1);
    }
}

#[test]
fn the_fullest_set_still_replays_with_all_that_the_verifier_adds() {
    let mut scene = Scene::new();
    let kds = key_service(&mut scene);
    serve_crl(&scene, &kds, 1, &[]);
    let other_chip = |number| {
        let mut model = Model::default();
        model.chip_id[0] ^= number;
        FACTORY.build(&Blueprint::new(model)).unwrap().leaf_der().to_vec()
    };
    let padding = (1..).map(other_chip).take(sealroom_handshake::Evidence::MAX_ENDORSEMENTS);
    let mut unfit = Vm { endorsements: padding.collect(), ..scene.vm("job") };
    unfit.launch.measurement[0] ^= 1;
    refused(scene.connect(&unfit), Error::GuestRefused, "measurement");
    let recorded = scene.records().pop().unwrap();
    assert_eq!(recorded["appraisal"]["endorsements"].as_array().unwrap().len(), 27);
    scene.audit(scene.export(), &[]).unwrap();
}

#[test]
fn an_outage_refuses_nobody() {
    let mut scene = Scene::new();
    let kds = key_service(&mut scene);
    kds.queue(&vcek_path(&Model::default()), Reply::Status(500, String::new()));
    refused(scene.connect(&bare(&scene, "job")), Error::Internal, "HTTP 500");
    // The service has no CRL either, which only a policy that requires one minds.
    scene.enrol(&bare(&scene, "job")).unwrap();
    scene.define("job", |job| job.policy = Some(REQUIRING_CRL.into())).unwrap();
    refused(scene.connect(&bare(&scene, "job")), Error::Internal, "CRL of Genoa");
    assert!(scene.column::<String>("SELECT sandbox FROM refusals").is_empty());

    let mut changed = bare(&scene, "job");
    changed.launch.measurement[0] ^= 1;
    refused(scene.connect(&changed), Error::GuestRefused, "measurement");
}

#[test]
fn a_guest_of_no_workload_causes_no_request() {
    let mut scene = Scene::new();
    let kds = key_service(&mut scene);
    refused(scene.connect(&bare(&scene, "undefined")), Error::GuestRefused, "chain");
    assert!(kds.requests().is_empty());
}

#[test]
fn a_newly_cached_crl_applies_to_an_open_connection() {
    let mut scene = Scene::new();
    let kds = key_service(&mut scene);
    let [(vm, connection), (other, returning)] = [(); 2].map(|()| scene.claimed());
    let issued =
        [(&vm, &connection), (&other, &returning)].map(|(vm, it)| scene.issue(vm, it).unwrap().0);
    scene.admit(&connection, &scene.user).unwrap();
    serve_crl(&scene, &kds, 1, &[INTERMEDIATE]);
    let impostor = Vm { key: sealroom_identity::PrivateKey::generate().unwrap(), ..other.clone() };
    refused(scene.connect(&impostor), Error::GuestRefused, "revocation");
    scene.check(&issued[1]).unwrap();
    refused(scene.connect(&other), Error::GuestRefused, "revocation");
    refused(scene.admit(&connection, &scene.user), Error::GuestRefused, "revocation");
    assert!(issued.iter().all(|it| scene.check(it).is_err()), "their credentials are withdrawn");
    refused(scene.verifier.enrol(&connection, scene.now), Error::GuestRefused, "revocation");
}

#[test]
fn a_revocation_arrives_with_no_handshake() {
    let mut scene = Scene::new();
    let kds = key_service(&mut scene);
    let refresh = |scene: &Scene| {
        scene.verifier.key_service.refresh_crls(&scene.verifier.appraiser, scene.now)
    };
    assert!(refresh(&scene).is_empty() && kds.requests().is_empty(), "no product is in use yet");
    serve_crl(&scene, &kds, 1, &[]);
    let (_, connection) = scene.claimed();
    serve_crl(&scene, &kds, 2, &[INTERMEDIATE]);
    scene.admit(&connection, &scene.user).unwrap();
    assert_eq!(refresh(&scene), []);
    refused(scene.admit(&connection, &scene.user), Error::GuestRefused, "revocation");
}

#[test]
fn a_guest_outlives_the_crl_that_it_staples() {
    let mut scene = Scene::new();
    let kds = key_service(&mut scene);
    serve_crl(&scene, &kds, 1, &[]);
    let (vm, connection) = scene.claimed();
    let endorsements = scene.verifier.enrol(&connection, scene.now).unwrap().endorsements;
    scene.wait(61);
    assert!(matches!(scene.admit(&connection, &scene.user), Err(Error::Stale)));
    let connection = scene.connect(&Vm { endorsements, ..vm }).unwrap();
    assert_eq!(scene.verifier.enrol(&connection, scene.now).unwrap().endorsements.len(), 2);
}

#[test]
fn a_damaged_cached_crl_is_not_taken_for_none() {
    let mut scene = Scene::new();
    let kds = key_service(&mut scene);
    serve_crl(&scene, &kds, 1, &[]);
    let (_, connection) = scene.claimed();
    let mut folders = fs::read_dir(scene.state.join("cache/key-service/v1")).unwrap();
    fs::write(folders.next().unwrap().unwrap().path().join("crl.der"), "damaged").unwrap();
    refused(scene.admit(&connection, &scene.user), Error::Internal, "crl.der");
}
