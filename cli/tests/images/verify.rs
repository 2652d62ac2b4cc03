//! `sealroom verify --image`. A variant is the image as built for one platform and vCPU count. Each
//! has its own launch digest.

use sealroom_fake_amd::Guest;
use sealroom_image::Platform::{Simulated, Snp};
use sealroom_util::Measurement;

use crate::parts;
use crate::recipe::{Recipe, USUAL};
use crate::scene::{CHAIN, Run, Scene};

fn verify(scene: &Scene, digest: Measurement, flags: &str) -> Run {
    let guest = Guest { measurement: *digest.as_bytes(), ..Guest::default() };
    scene.write("ours.bin", scene.chip.sign(&guest));
    scene.run(&format!("verify ours.bin --image a --host-data skip --report-data skip {flags}"))
}

#[test]
fn a_report_is_tied_to_each_variant_of_its_image_and_to_no_other_image() {
    let scene = Scene::new();
    let image = USUAL.build(&scene, "a");
    let flags = format!("{CHAIN} --json");
    for vcpus in [1, 2] {
        let digest = image.measure(Simulated, vcpus).unwrap();
        let variant = format!("simulated-{vcpus}");
        assert_eq!(verify(&scene, digest, &flags).exits(0).json()["image_variant"], variant);
        verify(&scene, digest, CHAIN).prints(&format!("image variant {variant}"));
    }
    let other = Recipe { init: "another", ..USUAL }.build(&scene, "b");
    let run = verify(&scene, other.measure(Simulated, 1).unwrap(), &flags).exits(1);
    assert_eq!(run.failed(), ["measurement"]);
    assert!(run.json()["image_variant"].is_null());
}

#[test]
fn the_trusted_root_chooses_the_platform() {
    let scene = Scene::new();
    let image = USUAL.build(&scene, "a");
    let [simulated, snp] = [Simulated, Snp].map(|platform| image.measure(platform, 1).unwrap());
    let run = verify(&scene, snp, &format!("{CHAIN} --json")).exits(1);
    assert_eq!(run.notes("variant snp-1, but only simulated").failed(), ["measurement"]);

    // Under AMD's roots neither is genuine, but the digests are still compared.
    let fails = |digest| {
        let run = verify(&scene, digest, "--cert vcek.der --cert ask.der --json").exits(3);
        run.failed().contains(&"measurement".to_owned())
    };
    assert_eq!([simulated, snp].map(fails), [true, false]);
}

#[test]
fn a_flipped_feature_bit_is_refused_and_named() {
    let scene = Scene::new();
    let launch = USUAL.build(&scene, "a").launch(Simulated, 2).unwrap();
    assert_eq!(launch.measurement_with_features(1), launch.measurement());
    let run = verify(&scene, launch.measurement_with_features(0x21), CHAIN).exits(1);
    run.notes("simulated-2 with the SEV features 0x21 in place of 0x1").notes("bit 5");
}

#[test]
fn the_image_replaces_a_policys_digests_and_nothing_else() {
    let scene = Scene::new();
    let digest = USUAL.build(&scene, "a").measure(Simulated, 1).unwrap();
    verify(&scene, digest, &format!("{CHAIN} --policy right.toml")).exits(0);
    scene.run(&format!("verify report.bin {CHAIN} --policy right.toml --image a")).exits(1);
    let run = scene.run(&format!("verify ours.bin {CHAIN} --image a")).exits(1);
    assert!(!run.prints("--report-data HEX").stdout.contains("--measurement HEX"));
    verify(&scene, digest, "--measurement skip").exits(2).notes("cannot be used with");
}

#[test]
fn a_folder_with_another_root_is_not_tied_to_the_report() {
    let scene = Scene::new();
    let digest = USUAL.build(&scene, "a").measure(Simulated, 1).unwrap();
    parts::change(&scene.path("a/root.img"), |bytes| bytes[0] ^= 1);
    verify(&scene, digest, CHAIN).exits(2).notes("root.img: expected the measured root hash");
}
