//! Replays an OVMF launch whose digest stands in a report that AMD hardware signed.

use std::path::Path;

use sealroom_boot_layout::memory::{RESET_VECTOR, Region};
use sealroom_formats::{Sha256Digest, hex_bytes};
use serde::Deserialize;

use super::*;
use crate::vmsa;

#[derive(Deserialize)]
struct Recorded {
    digest_after_firmware: Measurement,
    firmware_sections: Vec<Section>,
    hashes_table_gpa: usize,
    ap_reset_eip: u32,
    kernel_sha256: Sha256Digest,
    initrd_sha256: Sha256Digest,
    cmdline: String,
    vcpus: usize,
    measurement: Measurement,
}

#[derive(Deserialize)]
struct Section {
    gpa: u64,
    size: u64,
    section_type: u32,
}

/// The page in which QEMU tells OVMF the hashes of the command line, initrd and kernel.
fn hashes_page(launch: &Recorded) -> PageBytes {
    let entry = |guid: &str, length: u16, body: &[u8]| {
        let mut guid = hex_bytes::decode::<16>(&guid.replace('-', "")).unwrap();
        for field in [0..4, 4..6, 6..8] {
            guid[field].reverse();
        }
        [&guid[..], &length.to_le_bytes(), body].concat()
    };
    let command_line = Sha256Digest::of(format!("{}\0", launch.cmdline).as_bytes());
    let entries = [
        ("97d02dd8-bd20-4c94-aa78-e7714d36ab2a", command_line),
        ("44baf731-3a2f-4bd7-9af1-41e29169781d", launch.initrd_sha256),
        ("4de79437-abd2-427f-b835-d5b172d2045b", launch.kernel_sha256),
    ]
    .map(|(guid, hash)| entry(guid, 50, hash.as_bytes()));
    let table = entry("9438d606-4f22-4cc9-b479-a793d411fd21", 168, &entries.concat());
    let mut page = [0; 4096];
    page[launch.hashes_table_gpa % 4096..][..table.len()].copy_from_slice(&table);
    page
}

#[test]
fn the_chain_and_the_reset_state_give_the_digest_that_hardware_reported() {
    let evidence = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/evidence");
    if !evidence.exists() {
        assert!(std::env::var_os("CI").is_none(), "CI needs {evidence:?}");
        return eprintln!("skipped: {evidence:?} is absent");
    }
    let json = std::fs::read(evidence.join("hardware-launch-digest.json")).unwrap();
    let launch: Recorded = serde_json::from_slice(&json).unwrap();

    let hashes = hashes_page(&launch);
    let mut digest = launch.digest_after_firmware;
    for section in &launch.firmware_sections {
        let page = match section.section_type {
            2 => Measured::Secrets,
            3 => Measured::Cpuid,
            0x10 => Measured::Normal(&hashes),
            _ => Measured::Zero,
        };
        for address in Region::new(section.gpa, section.gpa + section.size).pages() {
            digest = extend(digest, address, page);
        }
    }
    let mut entries = vec![launch.ap_reset_eip; launch.vcpus];
    entries[0] = RESET_VECTOR;
    for entry in entries {
        let state: PageBytes = zerocopy::transmute!(vmsa::at_reset(entry));
        digest = extend(digest, VMSA_ADDRESS, Measured::Vmsa(&state));
    }
    assert_eq!(digest, launch.measurement);
}
