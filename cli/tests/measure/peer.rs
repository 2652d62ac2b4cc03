//! Compares `sealroom measure` with an independent implementation, `sev-snp-measure` (the "peer").
//! Both get the same flags.

use std::fs;
use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng};
use sealroom_tests::{in_ci_or_soak, third_party};

use crate::blueprint::Blueprint;
use crate::scene::Scene;

const VMMS: [&str; 3] = ["QEMU", "ec2", "gce"];

fn python(scene: &Scene, program: &str) -> Vec<String> {
    let mut command = Command::new(third_party::sev_snp_measure("python"));
    let output = command.current_dir(scene.path("")).args(["-c", program]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned).collect()
}

fn assert_both_agree(scene: &Scene, cases: &[Vec<String>]) {
    // One Python process for all of them.
    const RUN_EACH: &str = "
import json, sys
from sevsnpmeasure.cli import main
for sys.argv[1:] in json.load(open('cases.json', encoding='utf-8')):
    assert main() == 0
";
    scene.write("cases.json", serde_json::to_vec(cases).unwrap());
    let theirs = python(scene, RUN_EACH);
    assert_eq!(theirs.len(), cases.len());
    for (case, theirs) in cases.iter().zip(theirs) {
        let ours = scene.command("measure").args(case).output().unwrap();
        let complaint = String::from_utf8_lossy(&ours.stderr);
        assert_eq!(String::from_utf8_lossy(&ours.stdout), theirs + "\n", "{case:?} {complaint}");
    }
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(str::to_owned).collect()
}

fn bytes(random: &mut TestRng, count: usize) -> Vec<u8> {
    (0..count).map(|_| random.random()).collect()
}

fn firmware(random: &mut TestRng) -> Vec<u8> {
    let mut kinds = vec![2, 3, 0x10];
    for _ in 0..random.random_range(0..6) {
        kinds.push(if random.random() { 1 } else { 4 });
    }
    let mut sections = Vec::new();
    let mut hash_table = 0;
    while !kinds.is_empty() {
        let kind = kinds.swap_remove(random.random_range(0..kinds.len()));
        let pages = if matches!(kind, 1 | 4) { random.random_range(1..20) } else { 1 };
        let address = random.random_range(1..0xf_0000_u32) * 4096;
        if kind == 0x10 {
            hash_table = address + random.random_range(0..=4096 - 176);
        }
        sections.push([address, pages * 4096, kind]);
    }
    let mut blueprint = Blueprint::new(sections, hash_table, random.random_range(1..u32::MAX));
    blueprint.entries.push((random.random(), random.random()));
    blueprint.entries.rotate_left(random.random_range(0..4));
    for _ in 0..random.random_range(0..4) {
        blueprint.code.extend(bytes(random, 4096).repeat(random.random_range(1..4)));
    }
    blueprint.build()
}

/// Writes the files of one launch, and returns all flags but those for the CPU and VMM.
fn launch(scene: &Scene, random: &mut TestRng, id: usize) -> Vec<String> {
    scene.write(&format!("ovmf{id}"), firmware(random));
    let vcpus = random.random_range(1..=40);
    let mut flags = words(&format!("--mode snp --ovmf ovmf{id} --vcpus {vcpus}"));
    for file in ["kernel", "initrd"] {
        if random.random_bool(0.15) {
            break;
        }
        let size = random.random_range(0..80_000);
        scene.write(&format!("{file}{id}"), bytes(random, size));
        flags.extend(words(&format!("--{file} {file}{id}")));
    }
    if flags.len() > 6 && random.random_bool(0.8) {
        let line: String =
            (0..random.random_range(0..60)).map(|_| random.random_range('\t'..'ő')).collect();
        flags.push(format!("--append={line}"));
    }
    for optional in [
        format!("--guest-features={:#x}", random.random::<u64>()),
        format!("--snp-ovmf-hash={}", hex::encode(bytes(random, 48))),
        "--output-format=base64".to_owned(),
    ] {
        flags.extend(random.random_bool(0.25).then_some(optional));
    }
    flags
}

#[test]
fn random_launches_have_the_peers_digest_for_each_cpu_type_and_vmm() {
    let scene = Scene::new();
    let random = &mut TestRng::from_seed(RngAlgorithm::ChaCha, &[1; 32]);
    let names = "from sevsnpmeasure.vcpu_types import CPU_SIGS; print(*CPU_SIGS, sep='\\n')";
    let mut cpus: Vec<_> =
        python(&scene, names).iter().map(|it| format!("--vcpu-type {it}")).collect();
    assert_eq!(cpus.len(), 16);
    for _ in 0..4 {
        let [family, model, stepping] =
            [1..40, 0..256, 0..16].map(|range| random.random_range(range));
        cpus.push(format!(
            "--vcpu-family {family} --vcpu-model {model} --vcpu-stepping {stepping}"
        ));
        cpus.push(format!("--vcpu-sig {:#x}", random.random::<u32>()));
    }
    let mut cases = Vec::new();
    for cpu in cpus.iter().cycle().take(cpus.len() * in_ci_or_soak(2, 40)) {
        for vmm in VMMS {
            let machine = words(&format!("{cpu} --vmm-type {vmm}"));
            cases.push([launch(&scene, random, cases.len()), machine].concat());
        }
    }
    assert_both_agree(&scene, &cases);
}

#[test]
fn debians_firmware_has_the_peers_digest() {
    let scene = crate::scene();
    let mut cases = Vec::new();
    for (file, kernel) in
        [("OVMF.amdsev.fd", "--kernel kernel --initrd initrd --append quiet"), ("OVMF.fd", "")]
    {
        fs::copy(third_party::debian(&format!("usr/share/ovmf/{file}")), scene.path(file)).unwrap();
        cases.push(words(&format!("--mode snp:ovmf-hash --ovmf {file}")));
        let flags = format!("--mode snp --ovmf {file} {kernel} {}", crate::MACHINE);
        cases.extend(VMMS.map(|vmm| words(&format!("{flags} --vmm-type {vmm}"))));
    }
    assert_both_agree(&scene, &cases);
}
