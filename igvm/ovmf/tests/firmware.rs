//! Our launch digest against one that hardware reported, and each refusal. `cli/tests/measure` compares with
//! another implementation.
#![cfg(test)]

mod blueprint;

use std::io::Cursor;
use std::path::Path;

use blueprint::{Blueprint, HASH_TABLE, METADATA, RESET_BLOCK};
use proptest::prelude::*;
use sealroom_ovmf::{
    CpuSignature, Firmware, KernelHashes, Launch, MAX_VCPUS, Machine, OvmfError, Vmm, rom_digest,
};
use sealroom_util::{Measurement, Sha256Digest};
use serde_json::Value;

const MACHINE: Machine = Machine { vmm: Vmm::Ec2, vcpus: 2, features: 1 };

fn parse(file: &[u8]) -> Result<Firmware, OvmfError> {
    Firmware::read(Cursor::new(file))
}

fn launch(file: &[u8]) -> Result<Launch, OvmfError> {
    let kernel = KernelHashes::new(Sha256Digest::of(b"kernel"), None, b"");
    Launch::new(parse(file)?, rom_digest(Cursor::new(file))?, Some(kernel))
}

#[track_caller]
fn refused(file: &[u8], complaint: &str) {
    let error = launch(file).expect_err(complaint).to_string();
    assert!(error.contains(complaint), "no {complaint:?} in {error:?}");
}

#[track_caller]
fn refused_with(change: impl FnOnce(&mut Blueprint), complaint: &str) {
    let mut blueprint = Blueprint::usual();
    change(&mut blueprint);
    refused(&blueprint.build(), complaint);
}

#[test]
fn the_recipe_gives_the_digest_that_hardware_reported() {
    let evidence = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/evidence");
    if !evidence.exists() {
        assert!(std::env::var_os("CI").is_none(), "CI needs {evidence:?}");
        return eprintln!("skipped: {evidence:?} is absent");
    }
    let json = std::fs::read(evidence.join("hardware-launch-digest.json")).unwrap();
    let facts: Value = serde_json::from_slice(&json).unwrap();
    let number = |value: &Value| u32::try_from(value.as_u64().unwrap()).unwrap();
    let text = |name: &str| facts[name].as_str().unwrap();

    let sections = facts["firmware_sections"].as_array().unwrap().iter();
    let blueprint = Blueprint::new(
        sections.map(|it| ["gpa", "size", "section_type"].map(|key| number(&it[key]))).collect(),
        number(&facts["hashes_table_gpa"]),
        number(&facts["ap_reset_eip"]),
    );
    let kernel = KernelHashes::new(
        text("kernel_sha256").parse().unwrap(),
        Some(text("initrd_sha256").parse().unwrap()),
        text("cmdline").as_bytes(),
    );
    let machine = Machine {
        vmm: Vmm::Qemu(CpuSignature(
            u32::from_str_radix(&text("vcpu_signature")[2..], 16).unwrap(),
        )),
        vcpus: number(&facts["vcpus"]),
        features: number(&facts["guest_features"]).into(),
    };
    let firmware = parse(&blueprint.build()).unwrap();
    let launch =
        Launch::new(firmware, text("digest_after_firmware").parse().unwrap(), Some(kernel));
    let expected: Measurement = text("measurement").parse().unwrap();
    assert_eq!(launch.unwrap().measurement(machine).unwrap(), expected);
}

#[test]
fn firmware_that_would_not_check_the_kernel_is_refused() {
    refused_with(|it| it.sections.truncate(4), "no kernel hash table (no SNP_KERNEL_HASHES");
    refused_with(|it| it.entries.truncate(2), "no kernel hash table (no address");
    refused_with(|it| it.entries[2] = (HASH_TABLE, 0), "no kernel hash table (no address");
    for address in [0x80_fc00, 0x81_0f51, 0x81_1000] {
        refused_with(|it| it.entries[2] = (HASH_TABLE, address), "lies outside");
    }
    refused_with(|it| it.sections[4][1] = 8192, "section of one page");
    refused_with(|it| it.sections.push([0x90_0000, 4096, 0x10]), "found several");
}

#[test]
fn malformed_sections_are_refused() {
    refused_with(|it| it.sections[3][2] = 5, "unknown section type 5 (0x5) at 0x804000");
    refused_with(|it| it.sections[0] = [0x800, 0x800, 1], "whole pages");
    refused_with(|it| it.sections[0][1] = 100, "whole pages");
    refused_with(|it| it.sections[1][1] = 8192, "expected one page");
    refused_with(|it| it.sections[2][1] = 0, "expected one page");
    refused_with(|it| it.sections[0][1] = 64 << 20, "64 MiB in all");
}

#[test]
fn malformed_tables_are_refused() {
    refused(&[], "ends in a footer table");
    refused_with(|it| it.code.push(0), "found 4097");
    refused_with(|it| it.code = vec![0; 64 << 20], "found 67112960");
    refused_with(|it| it.entries[0].0 = 7, "no SEV-SNP support");
    refused_with(|it| it.entries[0] = (METADATA, 4097), "inside the file");
    refused_with(|it| it.entries[0] = (METADATA, 15), "inside the file");
    refused_with(|it| it.entries[1].0 = 7, "reset block");
    refused_with(|it| it.entries[1] = (RESET_BLOCK, 0), "reset block");
    refused_with(|it| it.entries.push((RESET_BLOCK, 1)), "each entry once");
    for (offset, byte, complaint) in [
        (0, b'T', "starts with ASEV"),
        (4, 75, "sections that fit"),
        (8, 2, "found version 2"),
        (15, 1, "sections that fit"),
        (4096 - 33, 0, "ends in a footer table"),
        (4096 - 68, 0, "entries that fit"),
        (4096 - 68, 200, "entries that fit"),
    ] {
        let mut file = Blueprint::usual().build();
        file[offset] = byte;
        refused(&file, complaint);
    }
}

#[test]
fn metadata_far_from_the_end_is_found() {
    let mut blueprint = Blueprint::usual();
    blueprint.code = blueprint.build();
    blueprint.code.resize(1 << 20, 0);
    blueprint.sections.clear();
    blueprint.entries[0] = (METADATA, (1 << 20) + 4096);
    assert!(launch(&blueprint.build()).is_ok());
}

#[test]
fn the_number_of_vcpus_is_bounded() {
    let launch = launch(&Blueprint::usual().build()).unwrap();
    assert!(launch.measurement(Machine { vcpus: MAX_VCPUS, ..MACHINE }).is_ok());
    for vcpus in [0, MAX_VCPUS + 1] {
        let outcome = launch.measurement(Machine { vcpus, ..MACHINE });
        assert!(matches!(outcome, Err(OvmfError::Vcpus(_))));
    }
}

proptest! {
    #[test]
    fn damage_to_the_tables_is_refused_or_changes_the_digest(
        damage in prop::collection::btree_map(prop_oneof![0..76_usize, 3968..4096_usize], 1..=255_u8, 1..4),
    ) {
        let mut file = Blueprint::usual().build();
        let before = launch(&file).unwrap().measurement(MACHINE).unwrap();
        damage.into_iter().for_each(|(offset, bits)| file[offset] ^= bits);
        prop_assert_ne!(launch(&file).and_then(|launch| launch.measurement(MACHINE)).ok(), Some(before));
    }

    #[test]
    fn firmware_that_lost_either_end_is_refused(cut in 1..4096_usize) {
        let file = Blueprint::usual().build();
        prop_assert!(parse(&file[cut..]).is_err());
        prop_assert!(parse(&file[..cut]).is_err());
    }
}
