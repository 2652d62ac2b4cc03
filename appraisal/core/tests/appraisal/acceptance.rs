//! Each check that a policy governs, failing alone.
//!
//! A `Scene` is a valid simulated report with its certificates and policy. `writing` sets bytes of
//! the report, and `rule` sets a policy key.

use sealroom_fake_amd::{Extension, Model, Product};
use time::Duration;

use crate::scene::*;

const CURRENT_TCB: usize = 0x038;
const COMMITTED_TCB: usize = 0x1e0;
const LAUNCH_TCB: usize = 0x1f0;
/// Where these levels lie within a TCB field, before Turin.
const SNP: usize = 6;
const MICROCODE: usize = 7;

fn floor(cpu: &str, snp: u8, microcode: u8) -> toml::Table {
    format!("cpu = '{cpu}'\nsnp = {snp}\nmicrocode = {microcode}").parse().unwrap()
}

fn key(path: &str) -> &str {
    path.split_once('.').unwrap().1
}

#[test]
fn fields_must_equal_an_expected_value() {
    let fields = [
        ("guest.measurement", 0x090, 48),
        ("guest.host_data", 0x0c0, 32),
        ("guest.report_data", 0x050, 64),
        ("guest.report_id", 0x140, 32),
        ("guest.migration_agent_id", 0x160, 32),
        ("guest.family_id", 0x010, 16),
        ("guest.image_id", 0x020, 16),
        ("guest.id_key", 0x0e0, 48),
    ];
    for (path, offset, length) in fields {
        let scene = || Scene::new().writing(offset, &vec![0xab; length]);
        let right = hex(0xab, length);
        let wrong = hex(0xab, length - 1) + "ac";
        let check = scene().rule(path, &*wrong).is_refused_by(key(path));
        assert_eq!((&check.expected, &check.actual), (&wrong, &right));
        scene().rule(path, vec![wrong, right]).is_accepted();
        scene().rule(path, "skip").is_accepted();
        scene().rule(path, Vec::<String>::new()).is_refused_by(key(path));
    }
}

#[test]
fn id_key_counts_only_keys_that_the_report_marks_present() {
    Scene::new().rule("guest.id_key", hex(0, 48)).is_refused_by("id_key");
    let authored = || Scene::new().writing(0x110, &[7; 48]).rule("guest.id_key", hex(7, 48));
    authored().is_refused_by("id_key");
    authored().writing(0x048, &[1]).is_accepted();
}

#[test]
fn each_feature_can_be_forbidden_allowed_or_required() {
    let guest = |bit: u32| (0x008, 0x30000u64, 1u64 << bit);
    let platform = |bit: u32| (0x040, 0x25, 1 << bit);
    let features = [
        ("guest.smt", guest(16), "allowed"),
        ("guest.migration_agent", guest(18), "forbidden"),
        ("guest.debug", guest(19), "forbidden"),
        ("guest.single_socket", guest(20), "allowed"),
        ("guest.cxl", guest(21), "forbidden"),
        ("guest.aes_256_xts", guest(22), "allowed"),
        ("guest.rapl_disabled", guest(23), "allowed"),
        ("guest.ciphertext_hiding", guest(24), "allowed"),
        ("guest.page_swap_disabled", guest(25), "allowed"),
        ("platform.smt_enabled", platform(0), "allowed"),
        ("platform.tsme_enabled", platform(1), "allowed"),
        ("platform.ecc_enabled", platform(2), "allowed"),
        ("platform.rapl_off", platform(3), "allowed"),
        ("platform.ciphertext_hidden", platform(4), "allowed"),
        ("platform.alias_check", platform(5), "required"),
        ("platform.iommu_write_safe", platform(6), "allowed"),
        ("platform.tio", platform(7), "forbidden"),
        ("platform.unknown_features", platform(8), "forbidden"),
    ];
    for (path, (offset, usual, mask), default) in features {
        for (bits, demanding, refusing) in
            [(usual | mask, "required", "forbidden"), (usual & !mask, "forbidden", "required")]
        {
            let scene = || Scene::new().writing(offset, &bits.to_le_bytes());
            scene().rule(path, refusing).is_refused_by(key(path));
            scene().rule(path, demanding).is_accepted();
            scene().rule(path, "allowed").is_accepted();
            assert_eq!(scene().verdict().is_accepted(), default != refusing, "{path}");
        }
    }
}

#[test]
fn vmpl() {
    let level = |vmpl: u32| Scene::new().writing(0x030, &vmpl.to_le_bytes());
    level(1).is_refused_by("vmpl");
    level(1).rule("guest.vmpl", 1).is_accepted();
    level(u32::MAX).rule("guest.vmpl", "skip").is_refused_by("vmpl");
    level(u32::MAX).rule("guest.vmpl", u32::MAX).is_refused_by("vmpl");
}

#[test]
fn minimum_versions() {
    let scene = || Scene::new().writing(0x004, &[3, 0, 0, 1]).writing(0x008, &[51, 1]);
    let floors: [(&str, toml::Value, toml::Value); 3] = [
        ("guest.min_svn", 0x0100_0003.into(), 0x0100_0004.into()),
        ("guest.min_abi", "1.51".into(), "1.52".into()),
        ("firmware.min_version", "1.58.1".into(), "1.58.2".into()),
    ];
    for (path, met, missed) in floors {
        scene().rule(path, met).is_accepted();
        scene().rule(path, missed).is_refused_by(key(path));
    }
    let can_roll_back = scene().writing(0x1ec, &[0]);
    can_roll_back.rule("firmware.min_version", "1.58.1").is_refused_by("min_version");
}

#[test]
fn product() {
    Scene::new().rule("platform.product", vec!["Milan", "Turin"]).is_refused_by("product");
    Scene::new().rule("platform.product", "genoa").is_accepted();
}

#[test]
fn only_a_vcek_proves_an_allowed_chip() {
    let allowing = |scene: Scene, byte| scene.rule("platform.chip_id", hex(byte, 64));
    allowing(Scene::new(), 0x5a).is_accepted();
    allowing(Scene::new(), 0x5b).is_refused_by("chip_id");
    allowing(Scene::vlek().writing(0x1a0, &[0x5a; 64]), 0x5a).is_refused_by("chip_id");
    let masked = Scene::new().writing(0x1a0, &[0; 64]).rule("platform.masked_chip_id", "allowed");
    allowing(masked, 0).is_refused_by("chip_id");
}

#[test]
fn masked_chip_id() {
    let masked = Scene::new().writing(0x1a0, &[0; 64]);
    masked.is_refused_by("masked_chip_id");
    masked.rule("platform.masked_chip_id", "allowed").is_accepted();
}

#[test]
fn csp_id() {
    Scene::vlek().is_accepted();
    Scene::vlek().rule("platform.csp_id", "CN=other.example").is_refused_by("csp_id");
    let by_default = Scene::of(Model { csp_id: Some("\x1b[2J".into()), ..Model::default() });
    assert_eq!(by_default.is_refused_by("csp_id").actual, "\\u{1b}[2J");
}

#[test]
fn crl() {
    let required = || Scene::new().rule("platform.crl", "required");
    required().is_refused_by("crl");
    required().crl(&FACTORY, |_| {}).is_accepted();
    Scene::new().crl(&FACTORY, |crl| crl.next_update = NOW - Duration::SECOND).is_refused_by("crl");
    Scene::new().crl(&FACTORY, |crl| crl.this_update = NOW + Duration::HOUR).is_refused_by("crl");
    Scene::new().crl(&FORGER, |crl| crl.revoked = vec![2]).is_refused_by("crl");
    let critical = Extension { critical: true, ..Extension::amd_number(&[99], 0) };
    Scene::new().crl(&FACTORY, |crl| crl.extensions = vec![critical]).is_refused_by("crl");
}

#[test]
fn provisional() {
    for (offset, lower) in [(COMMITTED_TCB + SNP, 199), (0x1ec, 0)] {
        let scene = Scene::new().writing(offset, &[lower]);
        scene.is_accepted();
        scene.rule("firmware.provisional", "forbidden").is_refused_by("provisional");
    }
}

#[test]
fn tcb_order() {
    // Higher microcode makes the 64-bit value larger, and must not hide the lower boot loader.
    let reported_above =
        [CURRENT_TCB, COMMITTED_TCB].into_iter().fold(Scene::new(), |scene, field| {
            scene.writing(field, &[19]).writing(field + MICROCODE, &[255])
        });
    reported_above.is_refused_by("tcb_order");
    Scene::new().writing(COMMITTED_TCB + SNP, &[201]).is_refused_by("tcb_order");
    Scene::new().writing(0x1ec, &[2]).is_refused_by("tcb_order");
}

#[test]
fn the_default_policy_refuses_well_signed_old_firmware_by_cpuid() {
    let genoa = |snp, microcode| {
        let mut model = Model::default();
        model.tcb.snp = snp;
        model.tcb.microcode = microcode;
        Scene::of(model)
    };
    genoa(27, 86).is_accepted();
    genoa(26, 255).is_refused_by("tcb_floor");
    let check = genoa(255, 85).is_refused_by("tcb_floor");
    assert!(check.expected.contains("microcode=86 (built-in floor of 20"), "{check}");
    genoa(27, 27).writing(0x188, &[0x19, 0xa0, 2]).is_accepted();
    genoa(26, 0).rule("firmware.tcb_floor", "skip").is_accepted();
}

#[test]
fn the_floor_holds_for_every_tcb_field() {
    for field in [COMMITTED_TCB, LAUNCH_TCB] {
        Scene::new().writing(field + SNP, &[26]).is_refused_by("tcb_floor");
    }
    let mut old = Model::default();
    old.tcb.snp = 26;
    let only_reported_is_old = [CURRENT_TCB, COMMITTED_TCB, LAUNCH_TCB]
        .into_iter()
        .fold(Scene::of(old), |scene, field| scene.writing(field + SNP, &[27]));
    only_reported_is_old.is_refused_by("tcb_floor");
}

#[test]
fn a_processor_without_a_floor_is_refused_until_the_policy_gives_one() {
    let written = floor("Genoa", 200, 250);
    for scene in [Scene::new().version(2), Scene::new().writing(0x18a, &[9])] {
        scene.is_refused_by("tcb_floor");
        scene.rule("firmware.tcb_floor", vec![written.clone()]).is_accepted();
    }
}

#[test]
fn a_written_floor_holds_for_every_part_and_prefers_the_exact_cpu() {
    let lax = floor("Turin", 0, 0);
    for part in ["fmc", "bootloader", "tee", "snp", "microcode"] {
        let mut exact = floor("1A/02/1", 0, 0);
        exact.insert(part.into(), 255.into());
        Scene::of(Model { product: Product::Turin, ..Model::default() })
            .rule("firmware.tcb_floor", vec![lax.clone(), exact])
            .is_refused_by("tcb_floor");
    }
}

#[test]
fn mitigations() {
    for vector in [0x1f8, 0x200] {
        Scene::new().writing(vector, &[0xfd]).is_refused_by("mitigations");
    }
    Scene::new().version(3).is_refused_by("mitigations");
}
