//! The measured pages, their IGVM file and their digest.

mod parts;

use std::sync::LazyLock;

use igvm::measurement::generate_snp_measurement;
use igvm::{IgvmDirectiveHeader as Directive, IgvmFile, IgvmInitializationHeader, IgvmRevision};
use proptest::prelude::*;
use proptest::sample::Index;
use sealroom_boot_layout::memory::{
    ACPI, BOOT_PARAMS, BOOT_PLAN, COMMAND_LINE, CPUID, GIB, KERNEL, LAUNCH, PML4, SECRETS,
    SHARED_WINDOW,
};
use sealroom_image::Platform::{Simulated, Snp};
use sealroom_image::{IgvmError, Launch, Parts, Platform, assemble};

fn launch(platform: Platform, vcpus: u32) -> Launch {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let parts = Parts { vcpus: vec![vcpus], ..parts::write(folder.path()) };
    parts::change(&parts.initrd, |bytes| bytes.resize(8192, 1));
    let image = assemble(&parts, folder.path()).expect("the parts are valid");
    image.launch(platform, vcpus).expect("the variant exists")
}

static FILE: LazyLock<Vec<u8>> = LazyLock::new(|| launch(Snp, 2).to_igvm().expect("it encodes"));

fn bytes_at(launch: &Launch, address: u64) -> &[u8] {
    &launch.ram()[usize::try_from(address - LAUNCH.start).expect("a launch page")..]
}

fn number(launch: &Launch, address: u64, size: usize) -> u64 {
    let bytes = bytes_at(launch, address)[..size].iter().rev();
    bytes.fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

/// Has the `igvm` crate read [`FILE`] and write it again, changed.
fn rewritten(policy: u64, edit: impl FnOnce(&mut Vec<Directive>)) -> Option<IgvmError> {
    let file = IgvmFile::new_from_binary(&FILE, None).expect("the crate reads our file");
    let mut directives = file.directives().to_vec();
    edit(&mut directives);
    let policy = IgvmInitializationHeader::GuestPolicy { policy, compatibility_mask: 1 };
    let mut bytes = Vec::new();
    let platforms = file.platforms().to_vec();
    IgvmFile::new(IgvmRevision::V1, platforms, vec![policy], directives)
        .and_then(|file| file.serialize(&mut bytes))
        .expect("the changed file is still IGVM");
    Launch::from_igvm(&bytes).err()
}

/// Makes the header checksum right again, so that damage reaches the rest of the reader.
fn fix_checksum(file: &mut [u8]) {
    let size = usize::from(u16::from_le_bytes([FILE[12], FILE[13]]));
    file[20..24].fill(0);
    let checksum = crc32fast::hash(&file[..24 + size]);
    file[20..24].copy_from_slice(&checksum.to_le_bytes());
}

#[test]
fn the_igvm_crate_computes_the_same_digest() {
    for (platform, vcpus) in [(Simulated, 1), (Snp, 1), (Snp, 2), (Snp, 64)] {
        let launch = launch(platform, vcpus);
        let file = IgvmFile::new_from_binary(&launch.to_igvm().unwrap(), None).unwrap();
        let theirs = generate_snp_measurement(file.initializations(), file.directives(), 1);
        assert_eq!(&theirs.unwrap(), launch.measurement().as_bytes());
        let pages = file.directives().len() as u64;
        assert_eq!(launch.measured_bytes(), pages * 4096);
    }
}

#[test]
fn eight_vcpus_measure_less_than_128_kib() {
    assert!(launch(Snp, 8).measured_bytes() < 128 << 10);
}

#[test]
fn only_the_window_is_mapped_as_shared() {
    for (platform, private) in [(Snp, 1 << 51), (Simulated, 0)] {
        let launch = launch(platform, 1);
        let top = number(&launch, PML4, 8);
        assert_eq!(top & !0xffff_f000, private | 3);
        let entry = |address: u64| number(&launch, (top & 0xffff_f000) + address / GIB * 8, 8);
        for address in [0, 4 * GIB, 510 * GIB] {
            assert_eq!(entry(address), address | private | 0x83);
        }
        assert_eq!(entry(SHARED_WINDOW.start), 0x83);
    }
}

#[test]
fn linux_finds_the_secrets_and_cpuid_pages_only_under_snp() {
    assert_eq!(number(&launch(Simulated, 1), BOOT_PARAMS + 0x250, 8), 0);
    let launch = launch(Snp, 1);
    let node = number(&launch, BOOT_PARAMS + 0x250, 8);
    let header = [(0, 8), (8, 4), (12, 4)].map(|(at, size)| number(&launch, node + at, size));
    assert_eq!(header, [0, 7, 4]);
    let blob = number(&launch, node + 16, 4);
    assert!(bytes_at(&launch, blob).starts_with(b"AMDE"));
    let fields = [8, 16, 24, 32].map(|at| number(&launch, blob + at, 8));
    assert_eq!(fields, [SECRETS, 4096, CPUID, 4096]);
}

#[test]
fn the_files_and_their_copies_do_not_overlap() {
    let plan = *launch(Snp, 1).plan();
    let kernel = plan.kernel;
    let initrd = plan.initrd;
    assert_eq!(kernel.private().start + 4 * 512, KERNEL);
    assert!(initrd.private().start >= KERNEL + 0x300_0000);
    assert!(initrd.private().end <= plan.staging().start);
    assert!(plan.staging().start + 8 <= kernel.staged().start);
    assert!(kernel.staged().end <= initrd.staged().start);
    assert!(initrd.staged().end <= plan.staging().end);
}

#[test]
fn the_command_line_names_the_platform_and_is_silent_on_hardware() {
    for (platform, end) in [
        (Simulated, " sealroom.platform=simulated root_hash=abc"),
        (Snp, " loglevel=0 sealroom.platform=snp root_hash=abc"),
    ] {
        let launch = launch(platform, 1);
        let line = std::ffi::CStr::from_bytes_until_nul(bytes_at(&launch, COMMAND_LINE));
        let line = line.unwrap().to_str().unwrap();
        assert!(line.starts_with(&" ".repeat(24)) && line.ends_with(end));
    }
}

#[test]
fn the_acpi_tables_of_the_largest_guest_are_whole_and_fit_their_page() {
    let launch = launch(Snp, 64);
    let table = |address: u64, signature: &[u8]| {
        let size = number(&launch, address + 4, 4);
        let bytes = &bytes_at(&launch, address)[..usize::try_from(size).unwrap()];
        assert!(bytes.starts_with(signature) && address + size <= ACPI + 4096);
        assert_eq!(bytes.iter().copied().fold(0, u8::wrapping_add), 0);
        size
    };
    // Linux is told where they are, so it never searches memory that the host could fill.
    assert_eq!(number(&launch, BOOT_PARAMS + 0x70, 8), ACPI);
    let xsdt = number(&launch, ACPI + 24, 8);
    let [fadt, madt] = [36, 44].map(|at| number(&launch, xsdt + at, 8));
    table(xsdt, b"XSDT");
    table(fadt, b"FACP");
    table(number(&launch, fadt + 140, 8), b"DSDT");
    assert_eq!(table(madt, b"APIC"), 44 + 12 + 64 * 8);
}

#[test]
fn a_valid_igvm_file_of_another_shape_is_refused() {
    use IgvmError::{Expected, Page, Policy, Vcpus, Vmsa};
    let changed = |edit: fn(&mut Vec<Directive>)| rewritten(0x3_0000, edit);
    assert_eq!(changed(|_| {}), None);
    assert_eq!(rewritten(0xb_0000, |_| {}), Some(Policy(0xb_0000)));
    assert_eq!(changed(|all| all.swap(0, 1)), Some(Page(LAUNCH.start)));
    assert_eq!(changed(|all| all.truncate(all.len() - 2)), Some(Vcpus(0)));
    assert_eq!(changed(|all| all.push(all[0].clone())), Some(Vmsa(2)));

    let each = |edit: fn(&mut Directive)| rewritten(0x3_0000, |all| all.iter_mut().for_each(edit));
    let unmeasured = each(|directive| {
        if let Directive::PageData { flags, .. } = directive {
            flags.set_unmeasured(true);
        }
    });
    assert_eq!(unmeasured, Some(Page(LAUNCH.start)));
    let without_data = each(|directive| {
        if let Directive::PageData { data, .. } = directive {
            data.clear();
        }
    });
    assert_eq!(without_data, Some(Page(LAUNCH.start)));
    let other_version = each(|directive| match directive {
        Directive::PageData { gpa, data, .. } if *gpa == BOOT_PLAN => data[7] ^= 1,
        _ => {}
    });
    assert_eq!(other_version, Some(Expected("a boot plan of this version")));
    let other_entry = each(|directive| {
        if let Directive::SnpVpContext { vmsa, .. } = directive {
            vmsa.rip = 0;
        }
    });
    assert_eq!(other_entry, Some(Vmsa(0)));
}

proptest! {
    #[test]
    fn a_short_file_or_a_damaged_header_is_refused(cut: Index, at in 0..700_usize, bit in 0..8_u8) {
        prop_assert!(Launch::from_igvm(&FILE[..cut.index(FILE.len())]).is_err());
        let mut file = FILE.clone();
        file[at] ^= 1 << bit;
        prop_assert!(Launch::from_igvm(&file).is_err());
    }

    #[test]
    fn whatever_both_readers_take_they_measure_alike(at in 0..1000_usize, byte: u8) {
        let mut file = FILE.clone();
        file[at] = byte;
        fix_checksum(&mut file);
        let Ok(ours) = Launch::from_igvm(&file) else { return Ok(()) };
        if let Ok(theirs) = IgvmFile::new_from_binary(&file, None) {
            let digest = generate_snp_measurement(theirs.initializations(), theirs.directives(), 1);
            prop_assert_eq!(digest.unwrap(), *ours.measurement().as_bytes());
        }
    }
}
