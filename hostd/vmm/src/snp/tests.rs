//! The VMM's launch, on the software model of an SEV-SNP host (`hostd/snp-model`). No guest runs
//! here: `tests/tests/snp` does that.
#![allow(unsafe_code, reason = "the model answers the ioctls, and wrong commands are sent by hand")]

#[allow(dead_code, reason = "the image's own tests use the rest")]
#[path = "../../../../igvm/image/tests/parts/mod.rs"]
mod parts;

use std::ffi::{c_int, c_ulong, c_void};
use std::fs::{self, File};
use std::mem::offset_of;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::sync::{Arc, LazyLock};

use igvm::IgvmFile;
use igvm::measurement::generate_snp_measurement;
use proptest::prelude::*;
use sealroom_boot_layout::memory::{GIB, LAUNCH, MIB, RESET_PAGE};
use sealroom_boot_layout::{Refusal, ghcb};
use sealroom_fake_amd::{Blueprint, Factory, Model, Product};
use sealroom_image::{INITRD_FILE, Image, KERNEL_FILE, Parts, Platform};
use sealroom_snp_model::{Host, Quirks};
use tempfile::TempDir;
use vm_memory::{Bytes, GuestAddress};

use super::*;
use crate::kvm::Vm;
use crate::memory::Memory;

const HOST_DATA: [u8; 32] = *b"0123456789abcdefghijklmnopqrstuv";

/// The linker prefers this to the C library's.
#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(number: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    // SAFETY: as for the function that this replaces.
    unsafe { sealroom_snp_model::ioctl(number, request, argument) }
}

fn modelled(product: Product, quirks: Quirks) -> (Arc<Host>, Vm) {
    static FACTORY: LazyLock<Factory> = LazyLock::new(|| Factory::generate().unwrap());
    let chip = FACTORY.build(&Blueprint::new(Model { product, ..Model::default() })).unwrap();
    let host = Host::new(sealroom_snp_model::Settings { chip, quirks, emulator: None, tap: None })
        .unwrap();
    // SAFETY: the descriptor is new.
    let kvm = unsafe { kvm_ioctls::Kvm::from_raw_fd(host.open_kvm().unwrap().into_raw_fd()) };
    let vm = Vm::create(kvm, Some(host.open_sev().unwrap().into())).unwrap();
    (host, vm)
}

struct Fixture {
    product: Product,
    image: Image,
    folder: TempDir,
}

impl Fixture {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let parts = Parts { vcpus: vec![1, 2, 64], ..parts::write(folder.path()) };
        let out = folder.path().join("image");
        sealroom_image::assemble(&parts, &out).unwrap();
        Self { product: Product::Genoa, image: Image::open(&out).unwrap(), folder }
    }

    fn launch(&self, quirks: Quirks, vcpus: u32, mib: u32) -> Result<(Guest, Arc<Host>), String> {
        let (host, vm) = modelled(self.product, quirks);
        let launch = || {
            let launch = self.image.launch(Platform::Snp, vcpus)?;
            let memory = Memory::new(mib, Platform::Snp)?;
            let file = |name| File::open(self.image.folder().join(name));
            memory.load(&launch, file(KERNEL_FILE)?, file(INITRD_FILE)?)?;
            let settings = Settings {
                host_data: HOST_DATA,
                id_block: IdBlock::find(self.folder.path(), launch.measurement())?,
            };
            Guest::launch(vm, memory, &launch, Some(&settings))
        };
        launch().map(|(guest, _)| (guest, host)).map_err(|error| format!("{error:#}"))
    }

    #[track_caller]
    fn fails(&self, quirks: Quirks, cause: &str) {
        let error = self.launch(quirks, 1, 256).map(drop).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

fn read(guest: &Guest, address: u64) -> [u32; 2] {
    guest.memory.bytes.read_obj(GuestAddress(address)).unwrap()
}

#[test]
fn the_calls_give_the_digest_that_the_image_and_the_igvm_crate_predict() {
    // Turin's CPUID page is corrected.
    let fixture = Fixture { product: Product::Turin, ..Fixture::new() };
    let slow = Quirks { slow: true, ..Quirks::default() };
    for (quirks, vcpus, mib) in
        [(Quirks::default(), 1, 256), (slow, 2, 3072), (Quirks::default(), 64, 5000)]
    {
        let (_guest, host) = fixture.launch(quirks, vcpus, mib).unwrap();
        let launched = host.launched().unwrap();
        let digest = launched.guest.measurement;
        assert_eq!(&digest, fixture.image.measure(Platform::Snp, vcpus).unwrap().as_bytes());
        let file = fs::read(fixture.image.folder().join(Platform::Snp.igvm_file(vcpus))).unwrap();
        let file = IgvmFile::new_from_binary(&file, None).unwrap();
        assert_eq!(
            digest[..],
            generate_snp_measurement(file.initializations(), file.directives(), 1).unwrap()
        );
        assert_eq!((launched.guest.host_data, launched.guest.policy), (HOST_DATA, 0x3_0000));
        assert!(!launched.is_vcek_disabled);
        assert_eq!(host.runnable_vcpus().len(), vcpus as usize);
        let end = u64::from(mib) * MIB + if mib > 3072 { GIB } else { 0 };
        assert!(host.is_private(end - 1) && !host.is_private(end));
    }
}

#[test]
fn only_the_staging_area_starts_shared_and_it_holds_the_hints_and_the_files() {
    let fixture = Fixture::new();
    let (guest, host) = fixture.launch(Quirks::default(), 1, 4096).unwrap();
    let launch = fixture.image.launch(Platform::Snp, 1).unwrap();
    let staging = launch.plan().staging();
    assert!(
        [0, LAUNCH.start, staging.start - 1, staging.end, RESET_PAGE, 5 * GIB - 1]
            .into_iter()
            .all(|it| host.is_private(it))
    );
    assert!(staging.pages().all(|page| !host.is_private(page)));
    assert_eq!(read(&guest, staging.start), [4096, 1_000_000]);
    assert_eq!(read(&guest, launch.plan().initrd.staged().start), [0x0707_0707; 2]);
}

#[test]
fn the_cpuid_page_passes_uncorrected_and_each_vcpu_has_its_own_id() {
    let fixture = Fixture::new();
    let (_guest, host) = fixture.launch(Quirks::default(), 2, 256).unwrap();
    let vcpus = host.runnable_vcpus();
    assert_eq!(host.private_page(CPUID).unwrap(), cpuid_page::of(&vcpus[0]).unwrap());
    let leaf =
        |vcpu: usize, function| vcpus[vcpu].iter().find(|it| it.function == function).copied();
    assert_eq!(
        [0, 1].map(|vcpu| (leaf(vcpu, 1).unwrap().ebx >> 16, leaf(vcpu, 0xb).unwrap().edx)),
        [(0x0002, 0), (0x0102, 1)]
    );
    assert!(leaf(0, 0x4000_0000).is_none() && leaf(0, 0x8000_0001).unwrap().ecx & 4 == 0);
}

#[test]
fn a_correction_of_the_cpuid_page_is_spelt_out() {
    let fixture = Fixture { product: Product::Turin, ..Fixture::new() };
    let (_guest, host) = fixture.launch(Quirks::default(), 1, 256).unwrap();
    let offered = cpuid_page::of(&host.runnable_vcpus()[0]).unwrap();
    assert_eq!(
        cpuid_page::corrections(&offered, &host.private_page(CPUID).unwrap()),
        ["CPUID 0x80000021.0 ECX from 0x6 to 0x0"]
    );
}

#[test]
fn each_failure_is_named_with_its_likely_cause() {
    let fixture = Fixture::new();
    let no_quirks = Quirks::default;
    fixture.fails(Quirks { no_asid: true, ..no_quirks() }, "no ASID is free");
    fixture.fails(
        Quirks { refuses_start: Some(7), ..no_quirks() },
        "LAUNCH_START with POLICY_FAILURE: the platform",
    );
    fixture.fails(Quirks { refuses_start: Some(0x99), ..no_quirks() }, "code 0x99");
    fixture.fails(
        Quirks { never_takes_cpuid: true, ..no_quirks() },
        "at 0x111000: the SEV firmware refuses LAUNCH_UPDATE with INVALID_PARAM",
    );
    fixture.fails(Quirks { stuck: true, ..no_quirks() }, "no progress");
    fixture.fails(Quirks { c_bit: Some(47), ..no_quirks() }, "C-bit at 51, and KVM reports 47");
    fixture.fails(Quirks { extra_leaves: 60, ..no_quirks() }, "holds 64 leaves");
    assert!(fixture.launch(no_quirks(), 1, 255).map(drop).unwrap_err().contains("out of bounds"));
    assert!(
        termination(ghcb::terminate(Refusal::Kernel))
            .ends_with("15:4: the kernel does not match its measured hash")
    );
    assert!(termination(0x100).contains("0:0: a general request"));
    assert!(termination(0x1_1100).contains("page state change"));
}

#[test]
fn an_id_block_reaches_the_firmware() {
    let fixture = Fixture::new();
    let digest = fixture.image.measure(Platform::Snp, 1).unwrap();
    let path = fixture.folder.path().join(format!("{digest}.bin"));
    let mut file =
        [digest.as_bytes(), &[0; 40][..], &GUEST_POLICY.to_le_bytes(), &[0; 4096]].concat();
    for author_key in [0, 1] {
        file[96] = 1;
        file[100] = author_key;
        fs::write(&path, &file).unwrap();
        let (_guest, host) = fixture.launch(Quirks::default(), 1, 256).unwrap();
        assert_eq!(host.launched().unwrap().has_author_key, author_key == 1);
    }
    file[0] ^= 1;
    fs::write(&path, &file).unwrap();
    fixture.fails(Quirks::default(), "BAD_MEASUREMENT");
    fs::write(&path, &file[1..]).unwrap();
    fixture.fails(Quirks::default(), "expected 96 and then 4096 bytes");
}

#[test]
fn the_model_refuses_a_wrong_order_flag_or_size() {
    fn send<C: Command>(guest: &Guest, mut structure: C) -> Option<i32> {
        // SAFETY: the only address below is that of two pages of guest memory.
        unsafe { guest.issue(&mut structure) }.err().and_then(|error| error.system.raw_os_error())
    }
    let new = || Guest {
        vm: modelled(Product::Genoa, Quirks::default()).1,
        private: Vec::new(),
        memory: Memory::new(256, Platform::Snp).unwrap(),
    };
    let mut guest = new();
    let late = new();
    let invalid = Some(libc::EINVAL);
    let pages = Region::new(0, 2 * PAGE_SIZE);
    let uaddr = guest.memory.host_address(pages).unwrap().expose_provenance() as u64;
    let init = kvm_sev_init::default();
    let finish = kvm_sev_snp_launch_finish::default();
    let start = kvm_sev_snp_launch_start { policy: GUEST_POLICY, ..Default::default() };
    let update =
        kvm_sev_snp_launch_update { uaddr, len: PAGE_SIZE, type_: 1, ..Default::default() };

    late.vm.create_interrupt_controllers().unwrap();
    late.vm.fd.create_vcpu(0).unwrap();
    assert_eq!(send(&late, init), invalid);
    assert_eq!([send(&guest, start), send(&guest, finish)], [Some(libc::ENOTTY); 2]);
    for wrong in [
        kvm_sev_init { vmsa_features: 1, ..init },
        kvm_sev_init { flags: 1, ..init },
        kvm_sev_init { ghcb_version: 3, ..init },
    ] {
        assert_eq!(send(&guest, wrong), invalid);
    }
    guest.begin_snp().unwrap();
    assert_eq!(
        [send(&guest, init), send(&guest, update), send(&guest, finish)],
        [Some(libc::EPERM), invalid, invalid]
    );
    for policy in [0x1_0000, 0x2_0000, 0x7_0000, 0x13_0000] {
        assert_eq!(send(&guest, kvm_sev_snp_launch_start { policy, ..start }), invalid);
    }
    assert_eq!(
        [
            send(&guest, kvm_sev_snp_launch_start { flags: 1, ..start }),
            send(&guest, start),
            send(&guest, start)
        ],
        [invalid, None, invalid]
    );

    assert_eq!(send(&guest, update), invalid, "no slot");
    guest.add_slots().unwrap();
    assert_eq!(send(&guest, update), Some(libc::EIO), "not private");
    guest.set_private(pages, true).unwrap();
    type Update = kvm_sev_snp_launch_update;
    for wrong in [
        Update { len: 100, ..update },
        Update { uaddr: uaddr + 8, ..update },
        Update { type_: 2, ..update },
        Update { flags: 1, ..update },
    ] {
        assert_eq!(send(&guest, wrong), invalid);
    }
    assert_eq!([send(&guest, update), send(&guest, update)], [None, Some(libc::EIO)]);
    assert_eq!(
        [send(&guest, kvm_sev_snp_launch_finish { flags: 1, ..finish }), send(&guest, finish)],
        [invalid, None]
    );
    assert_eq!(send(&guest, Update { gfn_start: 1, ..update }), Some(libc::EIO));
}

#[test]
fn kvm_bindings_has_the_layouts_of_linuxs_headers() {
    type Update = kvm_sev_snp_launch_update;
    type Finish = kvm_sev_snp_launch_finish;
    assert_eq!(
        [
            size_of::<kvm_sev_cmd>(),
            offset_of!(kvm_sev_cmd, data),
            offset_of!(kvm_sev_cmd, error),
            offset_of!(kvm_sev_cmd, sev_fd)
        ],
        [24, 8, 16, 20]
    );
    assert_eq!(
        [
            size_of::<kvm_sev_init>(),
            offset_of!(kvm_sev_init, flags),
            offset_of!(kvm_sev_init, ghcb_version)
        ],
        [48, 8, 12]
    );
    assert_eq!(
        [size_of::<kvm_sev_snp_launch_start>(), offset_of!(kvm_sev_snp_launch_start, flags)],
        [64, 24]
    );
    assert_eq!(
        [
            size_of::<Update>(),
            offset_of!(Update, uaddr),
            offset_of!(Update, len),
            offset_of!(Update, type_),
            offset_of!(Update, flags)
        ],
        [64, 8, 16, 24, 26]
    );
    assert_eq!(
        [
            size_of::<Finish>(),
            offset_of!(Finish, id_block_en),
            offset_of!(Finish, vcek_disabled),
            offset_of!(Finish, host_data),
            offset_of!(Finish, flags)
        ],
        [88, 16, 18, 19, 54]
    );
}

#[test]
fn a_converted_page_gives_up_its_other_side() {
    let (guest, host) = Fixture::new().launch(Quirks::default(), 1, 4096).unwrap();
    let high = 4 * GIB + PAGE_SIZE;
    let private = File::from(guest.private[2].try_clone().unwrap());
    std::os::unix::fs::FileExt::write_all_at(&private, &[7; 4 * 4096], 0).unwrap();
    assert_eq!(guest.hypercall(MAP_GPA_RANGE, [high, 2, 0, 0, 0, 0]).unwrap(), 0);
    let left = [0, 1, 2, 3].map(|page| host.private_page(4 * GIB + page * PAGE_SIZE).unwrap()[0]);
    assert_eq!(left, [7, 0, 0, 7]);
    let states = || [0, 1, 2].map(|page| host.is_private(high + page * PAGE_SIZE));
    assert_eq!(states(), [false, false, true]);

    guest.memory.write(high, b"shared").unwrap();
    guest.memory_fault(8, high, PAGE_SIZE).unwrap();
    assert_eq!((states(), read(&guest, high)), ([true, false, true], [0, 0]));
    assert_eq!(guest.hypercall(MAP_GPA_RANGE, [high + PAGE_SIZE, 1, 1 << 4, 0, 0, 0]).unwrap(), 0);
    assert_eq!(states(), [true; 3]);
    assert!(
        guest
            .memory_fault(8, 3 * GIB, PAGE_SIZE)
            .unwrap_err()
            .to_string()
            .contains("not its memory")
    );
    assert_ne!(guest.hypercall(MAP_GPA_RANGE + 1, [high, 1, 0, 0, 0, 0]).unwrap(), 0);
}

#[test]
fn a_wild_conversion_is_refused_to_the_guest() {
    let (guest, _) = Fixture::new().launch(Quirks::default(), 1, 256).unwrap();
    let near = |edge: u64| {
        (0..3 * PAGE_SIZE / 2048)
            .prop_map(move |step| edge.wrapping_add(step * 2048).wrapping_sub(PAGE_SIZE))
    };
    proptest!(|(address in prop_oneof![near(0), near(256 * MIB), any::<u64>()], pages in prop_oneof![0..3_u64, Just(1 << 52), any::<u64>()], flags: u64)| {
        let is_ram = address.is_multiple_of(PAGE_SIZE) && pages > 0 && u128::from(address / PAGE_SIZE) + u128::from(pages) <= 1 << 16;
        prop_assert_eq!(guest.hypercall(MAP_GPA_RANGE, [address, pages, flags, 0, 0, 0]).unwrap() == 0, is_ram);
    });
}

#[test]
fn a_fault_that_no_conversion_cures_ends_the_vm() {
    let mut faults = Faults::default();
    assert!((0..20_000).all(|turn| faults.count(turn % 2 * 8, PAGE_SIZE).is_ok()));
    assert!((0..20_000).any(|_| faults.count(8, PAGE_SIZE).is_err()));
}
