//! OVMF's tables, IGVM files, and an initrd's compression.

use std::io::Cursor;
use std::sync::LazyLock;

use sealroom_image::lz4;
use sealroom_ovmf::{Firmware, KernelHashes, Machine, Vmm};
use sealroom_util::{Measurement, Sha256Digest};

use crate::borrowed::blueprint::Blueprint;
use crate::{Target, fixture};

pub(crate) const FIRMWARE: Target = Target {
    name: "firmware",
    run: |input| {
        let kernel = KernelHashes::new(Sha256Digest::of(b"kernel"), None, b"");
        let launch = Firmware::read(Cursor::new(input)).and_then(|firmware| {
            sealroom_ovmf::Launch::new(firmware, Measurement::from_bytes([0; 48]), Some(kernel))
        });
        launch
            .and_then(|it| it.measurement(Machine { vmm: Vmm::Ec2, vcpus: 2, features: 1 }))
            .is_ok()
    },
    seeds: || vec![Blueprint::usual().build()],
};

const FIXED_HEADER: usize = 24;
const HEADERS: usize = 1024;

static VALID: LazyLock<Vec<u8>> = LazyLock::new(|| fixture("image/snp-1.igvm"));

/// Pages would take up nearly every mutation, so the input replaces only the start of a valid file.
/// The checksum is then recomputed.
fn completed(start: &[u8]) -> Option<Vec<u8>> {
    let mut file = [start, VALID.get(start.len()..).unwrap_or_default()].concat();
    let size = u32::from_le_bytes(*file[12..].first_chunk()?) as usize;
    file[20..FIXED_HEADER].fill(0);
    let checksum = crc32fast::hash(file.get(..FIXED_HEADER + size)?);
    file[20..FIXED_HEADER].copy_from_slice(&checksum.to_le_bytes());
    Some(file)
}

pub(crate) const IGVM: Target = Target {
    name: "igvm",
    run: |input| {
        drop(sealroom_image::Launch::from_igvm(input));
        let read = completed(input).and_then(|file| sealroom_image::Launch::from_igvm(&file).ok());
        read.is_some_and(|launch| {
            let again = sealroom_image::Launch::from_igvm(&launch.to_igvm().unwrap()).unwrap();
            assert_eq!(again.measurement(), launch.measurement());
            true
        })
    },
    seeds: || vec![VALID[..HEADERS].to_vec(), VALID.clone()],
};

pub(crate) const LZ4: Target = Target {
    name: "lz4",
    run: |input| {
        let read = lz4::decompress(input, 1 << 16);
        read.inspect(|bytes| {
            assert_eq!(lz4::decompress(&lz4::compress(bytes), 1 << 16).as_ref(), Some(bytes));
        })
        .is_some()
    },
    seeds: || vec![lz4::compress(&b"an initrd, ".repeat(9))],
};
