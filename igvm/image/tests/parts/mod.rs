//! Dummy parts of an image (firmware, kernel, initrd and root disk) of the right shape, which assemble but would
//! not boot.

use std::fs;
use std::path::Path;

use sealroom_boot_layout::BootPlan;
use sealroom_image::Parts;

/// Writes the parts into `folder`.
pub(crate) fn write(folder: &Path) -> Parts {
    let mut stub = vec![0xf4; 28 << 10];
    stub[..8].copy_from_slice(&BootPlan::MAGIC.to_le_bytes());
    let mut kernel = vec![0; 20_001];
    for (offset, bytes) in [
        (0x1f1, &[3][..]),
        (0x201, b"\x6aHdrS\x0f\x02"),
        (0x236, &[1]),
        (0x258, &0x100_0000_u64.to_le_bytes()),
        (0x260, &0x300_0000_u32.to_le_bytes()),
    ] {
        kernel[offset..][..bytes.len()].copy_from_slice(bytes);
    }
    let file = |name: &str, bytes: &[u8]| {
        fs::write(folder.join(name), bytes).expect("the folder is writable");
        folder.join(name)
    };
    Parts {
        stub: file("stub", &stub),
        kernel: file("kernel", &kernel),
        initrd: file("initrd", &[7; 5000]),
        root: file("root.img", &[9; 4096]),
        command_line: "root_hash=abc".to_owned(),
        vcpus: vec![2, 1],
        inputs: b"{}".to_vec(),
        sbom: b"{}".to_vec(),
    }
}

/// Rewrites a file.
pub(crate) fn change(path: &Path, edit: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).expect("the file exists");
    edit(&mut bytes);
    fs::write(path, bytes).expect("the file is writable");
}
