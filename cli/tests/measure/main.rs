//! `sealroom measure`, beside sev-snp-measure and on Debian's firmware.
#![cfg(test)]

#[path = "../../../igvm/ovmf/tests/blueprint/mod.rs"]
mod blueprint;
mod peer;
#[path = "../verify/scene.rs"]
#[expect(dead_code, reason = "these tests need only its folder and its command")]
mod scene;

use std::collections::HashSet;
use std::fs::{self, File};

use blueprint::Blueprint;
use scene::Scene;
use sealroom_tests::third_party;

const FILES: &str = "measure --ovmf ovmf --kernel kernel --initrd initrd --append quiet";
const MACHINE: &str = "--vcpus 2 --vcpu-type EPYC-Milan";

fn scene() -> Scene {
    let scene = Scene::new();
    scene.write("ovmf", Blueprint::usual().build());
    scene.write("kernel", "a kernel");
    scene.write("initrd", "an initrd");
    scene
}

#[test]
fn it_prints_only_the_digest() {
    let scene = scene();
    let run = scene.run(&format!("{FILES} {MACHINE}")).exits(0);
    let digest = run.stdout.strip_suffix('\n').unwrap();
    assert_eq!((hex::decode(digest).unwrap().len(), run.stderr.as_str()), (48, ""));
    assert_eq!(scene.run(&format!("{FILES} {MACHINE} --json")).json()["measurement"], digest);
    let spelled = "--vcpus 2 --vcpu-type epyc-milan --vmm-type qemu --guest-features 0X1";
    scene.run(&format!("{FILES} {spelled} --expect {}", digest.to_uppercase())).exits(0);
}

#[test]
fn each_vcpu_count_and_cpu_model_has_its_own_digest() {
    let scene = scene();
    let digests = [1, 2, 4].map(|vcpus| {
        ["EPYC-Milan", "EPYC-Genoa"].map(|cpu| {
            scene.run(&format!("{FILES} --vcpus {vcpus} --vcpu-type {cpu}")).exits(0).stdout
        })
    });
    assert_eq!(digests.as_flattened().iter().collect::<HashSet<_>>().len(), 6);
}

#[test]
fn an_unexpected_digest_is_traced_to_the_likely_input() {
    let scene = scene();
    let compare = |reported: &str| {
        let reported = scene.run(&format!("{FILES} {reported}")).exits(0).stdout;
        scene.run(&format!("{FILES} {MACHINE} --json --expect {reported}")).exits(1)
    };
    for (reported, flags) in [
        ("--vcpus 2 --vcpu-type EPYC-Milan --guest-features 0x21", "--guest-features 0x21"),
        ("--vcpus 48 --vcpu-type EPYC-Milan", "--vcpus 48"),
        ("--vcpus 2 --vcpu-type EPYC-Genoa", "--vmm-type QEMU --vcpu-type EPYC-Genoa"),
        ("--vcpus 2 --vmm-type ec2", "--vmm-type ec2"),
        ("--vcpus 2 --vmm-type gce", "--vmm-type gce"),
    ] {
        assert_eq!(compare(reported).notes(flags).json()["would_match_with"], flags);
    }
    compare("--vcpus 3 --vmm-type gce").notes("No one change");
}

#[test]
fn debians_usual_firmware_is_refused_since_it_would_not_measure_the_kernel() {
    let scene = scene();
    fs::copy(third_party::debian("usr/share/ovmf/OVMF.fd"), scene.path("ovmf")).unwrap();
    let run = scene.run(&format!("{FILES} {MACHINE}")).exits(2);
    assert_eq!(run.notes("ovmf: the firmware has no kernel hash table").stdout, "");
    scene.run(&format!("measure --ovmf ovmf {MACHINE}")).exits(0).notes("covers nothing");
}

#[test]
fn a_section_of_type_4_is_measured_and_an_unknown_one_is_named() {
    let scene = scene();
    let mut blueprint = Blueprint::usual();
    assert_eq!(blueprint.sections[3][2], 4);
    scene.run(&format!("{FILES} {MACHINE}")).exits(0);
    blueprint.sections[3][2] = 0x77;
    scene.write("ovmf", blueprint.build());
    scene.run(&format!("{FILES} {MACHINE}")).exits(2).notes("unknown section type 119 (0x77)");
}

#[test]
fn bad_input_is_named() {
    let scene = scene();
    File::create(scene.path("huge")).unwrap().set_len(1 << 32).unwrap();
    for (arguments, complaint) in [
        ("--ovmf absent --vcpus 1 --vmm-type ec2", "absent: No such file"),
        ("--ovmf kernel --vcpus 1 --vmm-type ec2", "kernel: expected OVMF firmware"),
        ("--ovmf huge --vcpus 1 --vmm-type ec2", "up to 67108864 bytes"),
        ("--ovmf . --vcpus 1 --vmm-type ec2", "expected a regular file"),
        ("--ovmf ovmf --vcpus 1 --vmm-type ec2 --kernel huge", "huge: larger than the limit"),
        ("--ovmf ovmf --vcpus 1 --vmm-type ec2 --kernel kernel --initrd no", "no: No such file"),
        ("--ovmf ovmf --vcpus 1 --vmm-type ec2 --initrd initrd", "--kernel"),
        ("--ovmf ovmf --vcpus 1 --vmm-type ec2 --append quiet", "--kernel"),
        ("--ovmf ovmf --vcpus 0 --vmm-type ec2", "1 to 4096 vCPUs"),
        ("--ovmf ovmf --vmm-type ec2", "pass --vcpus"),
        ("--ovmf ovmf --vcpus 1", "pass --vcpu-type"),
        ("--ovmf ovmf --vcpus 1 --vcpu-type host", "EPYC-Turin"),
        ("--ovmf ovmf --vcpus 1 --vcpu-type EPYC --vcpu-sig 1", "cannot be used with"),
        ("--ovmf ovmf --vcpus 1 --vcpu-type EPYC --vcpu-model 1", "cannot be used with"),
        ("--ovmf ovmf --vcpus 1 --vcpu-family 25", "--vcpu-model"),
        ("--ovmf ovmf --vcpus 1 --vcpu-family 25 --vcpu-model 1 --vcpu-stepping 16", "0..16"),
        ("--ovmf ovmf --vcpus 1 --vcpu-sig 0x100000000", "32 bits"),
        ("--ovmf ovmf --vcpus 1 --vmm-type ec2 --mode seves", "snp:ovmf-hash"),
    ] {
        scene.run(&format!("measure {arguments}")).exits(2).notes(complaint);
    }
}
