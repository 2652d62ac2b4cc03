//! A bzImage, and the boot parameters that go with it.
//!
//! Offsets are those of Linux's `Documentation/arch/x86/boot.rst` and `zero-page.rst`.

use std::ops::Range;

use sealroom_boot_layout::memory::{
    ACPI, COMMAND_LINE, KERNEL, PAGE_SIZE, PageBytes, SETUP_DATA, SHARED_WINDOW,
};
use sealroom_boot_layout::{BootPlan, Payload, acceptance};
use sha2::{Digest, Sha384};
use zerocopy::little_endian::U32;

use crate::{ImageError, Platform, efi};

const ACPI_RSDP_ADDR: usize = 0x070;
const EFI_INFO: usize = 0x1c0;
const SETUP_SECTS: usize = 0x1f1;
const HEADER_END_JUMP: usize = 0x201;
const HEADER_MAGIC: usize = 0x202;
const VERSION: usize = 0x206;
const TYPE_OF_LOADER: usize = 0x210;
const RAMDISK_IMAGE: usize = 0x218;
const RAMDISK_SIZE: usize = 0x21c;
const CMD_LINE_PTR: usize = 0x228;
const XLOADFLAGS: usize = 0x236;
const SETUP_DATA_PTR: usize = 0x250;
const PREF_ADDRESS: usize = 0x258;
const INIT_SIZE: usize = 0x260;
/// The room that `boot_params` has for the setup header.
const HEADER: Range<usize> = SETUP_SECTS..0x290;

/// The first protocol with `acpi_rsdp_addr`.
const MIN_VERSION: u64 = 0x020e;
const XLF_KERNEL_64: u64 = 1;
const UNREGISTERED_LOADER: u8 = 0xff;

/// A kernel and an initrd, with their places in memory.
pub(crate) struct Linux {
    /// The kernel's setup header, at its place in otherwise empty boot parameters.
    header: PageBytes,
    hints: U32,
    kernel: Payload,
    initrd: Payload,
}

impl Linux {
    pub(crate) fn new(kernel: &[u8], initrd: &[u8]) -> Result<Self, ImageError> {
        let header = setup_header(kernel).map_err(|reason| ImageError::part("kernel", reason))?;
        let setup_size = (field(&header, SETUP_SECTS, 1) + 1) * 512;
        let kernel_room = field(&header, INIT_SIZE, 4).max(kernel.len() as u64);

        // After the kernel: the initrd, then the staging area, where the host puts both files and the hints (the
        // RAM size and the TSC rate).
        let after = |start: u64, size: u64| (start + size).next_multiple_of(PAGE_SIZE);
        let initrd_copy = after(KERNEL, kernel_room);
        let hints = acceptance::staging_after(initrd_copy + initrd.len() as u64);
        let kernel_source = after(hints, PAGE_SIZE);
        let initrd_source = after(kernel_source, kernel.len() as u64);
        let end = after(initrd_source, initrd.len() as u64);
        let limit = SHARED_WINDOW.size();
        if end > limit {
            let reason = format!("with the kernel it needs {end} bytes, and the limit is {limit}");
            return Err(ImageError::part("initrd", reason));
        }

        #[expect(clippy::cast_possible_truncation, reason = "all are below the limit")]
        let narrow = |value: u64| U32::new(value as u32);
        let payload = |bytes: &[u8], source, destination| Payload {
            source: narrow(source),
            destination: narrow(destination),
            size: narrow(bytes.len() as u64),
            sha384: Sha384::digest(bytes).into(),
        };
        Ok(Self {
            header,
            hints: narrow(hints),
            // The file's real-mode part, which never runs, lands just below the rest.
            kernel: payload(kernel, kernel_source, KERNEL - setup_size),
            initrd: payload(initrd, initrd_source, initrd_copy),
        })
    }

    pub(crate) fn plan(&self, platform: Platform) -> BootPlan {
        BootPlan {
            magic: BootPlan::MAGIC.into(),
            snp: u32::from(platform == Platform::Snp).into(),
            hints: self.hints,
            kernel: self.kernel,
            initrd: self.initrd,
        }
    }

    /// All of `struct boot_params` but the memory map, which the boot stub (the image's firmware) writes.
    pub(crate) fn boot_params(&self, platform: Platform) -> PageBytes {
        let mut page = self.header;
        let mut set = |offset: usize, size: usize, value: u64| {
            page[offset..offset + size].copy_from_slice(&value.to_le_bytes()[..size]);
        };
        set(TYPE_OF_LOADER, 1, UNREGISTERED_LOADER.into());
        set(ACPI_RSDP_ADDR, 8, ACPI);
        set(CMD_LINE_PTR, 4, COMMAND_LINE);
        set(RAMDISK_IMAGE, 4, self.initrd.private().start);
        set(RAMDISK_SIZE, 4, self.initrd.private().size());
        let setup_data = match platform {
            Platform::Snp => SETUP_DATA,
            // A kernel that finds a CC (confidential computing) blob insists on SEV-SNP.
            Platform::Simulated => 0,
        };
        set(SETUP_DATA_PTR, 8, setup_data);
        if platform == Platform::Snp {
            (EFI_INFO..)
                .step_by(8)
                .zip(efi::info())
                .for_each(|(offset, pair)| set(offset, 8, pair));
        }
        page
    }
}

fn setup_header(kernel: &[u8]) -> Result<PageBytes, String> {
    let start: &PageBytes = kernel
        .first_chunk()
        .filter(|start| start[HEADER_MAGIC..].starts_with(b"HdrS"))
        .ok_or("expected an x86 bzImage")?;
    let end = (HEADER_MAGIC + usize::from(start[HEADER_END_JUMP])).min(HEADER.end);
    let mut header = [0; _];
    header[HEADER.start..end].copy_from_slice(&start[HEADER.start..end]);

    let version = field(&header, VERSION, 2);
    if version < MIN_VERSION {
        return Err(format!(
            "expected boot protocol {MIN_VERSION:#06x} or later, found {version:#06x}"
        ));
    }
    if field(&header, XLOADFLAGS, 2) & XLF_KERNEL_64 == 0 {
        return Err("expected a 64-bit entry point".to_owned());
    }
    // From any other address it would move itself, perhaps over the initrd.
    let preferred = field(&header, PREF_ADDRESS, 8);
    if preferred != KERNEL {
        return Err(format!("expected the load address {KERNEL:#x}, found {preferred:#x}"));
    }
    Ok(header)
}

fn field(header: &PageBytes, offset: usize, size: usize) -> u64 {
    let mut bytes = [0; 8];
    bytes[..size].copy_from_slice(&header[offset..offset + size]);
    u64::from_le_bytes(bytes)
}
