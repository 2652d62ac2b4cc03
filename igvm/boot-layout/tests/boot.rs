//! The steps of the boot stub (the image's firmware), run against a model of SEV-SNP's page validation.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

use proptest::prelude::*;
use sealroom_boot_layout::acceptance::{self, UNIT};
use sealroom_boot_layout::boot::{self, Machine, PageSize, Validation};
use sealroom_boot_layout::memory::{GIB, LAUNCH, MIB, REAL_MODE_STACK, Region, UNACCEPTED};
use sealroom_boot_layout::{BootPlan, Hints, MEMORY_MIB, Payload, RawHints, Refusal, ghcb};

const KERNEL_HASH: [u8; 48] = [1; 48];
const INITRD_HASH: [u8; 48] = [2; 48];

/// A guest's memory. It panics where hardware would fault, or where the stub would harm itself.
struct Model {
    plan: BootPlan,
    hints: RawHints,
    /// What the host staged, by hash.
    staged: [[u8; 48]; 2],
    has_large_pages: bool,
    /// A page for which PVALIDATE gives this answer.
    faulty: Option<(u64, Validation)>,
    shared: Region,
    valid: Vec<Region>,
    zeroed: Vec<Region>,
    copies: Vec<(Region, [u8; 48])>,
}

impl Model {
    fn new(snp: bool, memory_mib: u32, initrd_size: u32) -> Self {
        let payload = |source: u32, destination: u32, size: u32, sha384| Payload {
            source: source.into(),
            destination: destination.into(),
            size: size.into(),
            sha384,
        };
        let hints = acceptance::staging_after(0x200_0000 + u64::from(initrd_size));
        let hints = u32::try_from(hints).unwrap();
        let plan = BootPlan {
            magic: BootPlan::MAGIC.into(),
            snp: u32::from(snp).into(),
            hints: hints.into(),
            kernel: payload(hints + 0x1000, 0xff_c000, 0x1_2345, KERNEL_HASH),
            initrd: payload(hints + 0x2_0000, 0x200_0000, initrd_size, INITRD_HASH),
        };
        Self {
            plan,
            hints: RawHints { memory_mib: memory_mib.into(), tsc_khz: 2_000_000.into() },
            staged: [KERNEL_HASH, INITRD_HASH],
            has_large_pages: true,
            faulty: None,
            shared: plan.staging(),
            valid: vec![LAUNCH],
            zeroed: Vec::new(),
            copies: Vec::new(),
        }
    }

    fn boot(&mut self) -> Result<(), Refusal> {
        let plan = self.plan;
        boot::prepare(self, &plan).map(drop)
    }

    fn touch_private(&self, region: Region) {
        assert!(!overlap(region, LAUNCH) && !overlap(region, self.plan.staging()));
        let is_valid = self.valid.iter().any(|valid| within(region, *valid));
        assert!(is_valid || !self.plan.is_snp(), "{region:x?} is not valid");
    }
}

impl Machine for Model {
    fn read_hints(&mut self, address: u64) -> RawHints {
        assert_eq!(address, self.shared.start);
        // A second read would get something else.
        let hints = self.hints;
        self.hints.memory_mib = 0.into();
        hints
    }

    fn validate(&mut self, address: u64, size: PageSize) -> Validation {
        let page = Region::new(address, address + size as u64);
        assert!(self.plan.is_snp() && address.is_multiple_of(page.size()));
        assert!(!overlap(page, self.shared), "{page:x?} is shared");
        if size == PageSize::Large && !self.has_large_pages {
            return Validation::SizeMismatch;
        }
        match self.faulty {
            Some((at, outcome)) if (page.start..page.end).contains(&at) => return outcome,
            _ => assert!(!self.valid.iter().any(|valid| overlap(page, *valid))),
        }
        self.valid = joined([&self.valid[..], &[page]].concat());
        Validation::Done
    }

    fn zero(&mut self, region: Region) {
        self.touch_private(region);
        self.zeroed.push(region);
    }

    fn copy_from_host(&mut self, source: Region, destination: u64) {
        assert!(within(source, self.shared));
        let copy = Region::new(destination, destination + source.size());
        self.touch_private(copy);
        let is_initrd = source == self.plan.initrd.staged();
        assert!(is_initrd || source == self.plan.kernel.staged());
        self.copies.push((copy, self.staged[usize::from(is_initrd)]));
    }

    fn sha384(&mut self, region: Region) -> [u8; 48] {
        let copy = self.copies.iter().find(|(copy, _)| *copy == region);
        copy.expect("only a whole private copy is hashed").1
    }
}

fn overlap(a: Region, b: Region) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

fn within(inner: Region, outer: Region) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

/// The runs of set bits, read as Linux reads the table.
fn unaccepted(table: &[u8]) -> Vec<Region> {
    let word = |at: usize| u64::from_le_bytes(*table[at..].first_chunk().unwrap());
    assert_eq!([word(0), word(8), word(16)], [1 | UNIT << 32, 0, table.len() as u64 - 24]);
    let bits = table[24..].iter().flat_map(|byte| (0..8).map(move |bit| byte >> bit & 1 == 1));
    let units = (0..).zip(bits).filter(|(_, is_set)| *is_set);
    joined(units.map(|(unit, _)| Region::new(unit * UNIT, (unit + 1) * UNIT)).collect())
}

/// Regions that overlap stay apart.
fn joined(mut regions: Vec<Region>) -> Vec<Region> {
    regions.sort_by_key(|region| region.start);
    regions.dedup_by(|next, previous| {
        let touches = previous.end == next.start;
        previous.end = if touches { next.end } else { previous.end };
        touches
    });
    regions
}

/// Each page of RAM is either valid or in Linux's table, and never both.
fn assert_ram_is_divided(mut model: Model) {
    let hints = Hints::try_from(model.hints).unwrap();
    let size = u64::from(model.hints.memory_mib.get()) * MIB;
    assert_eq!(model.boot(), Ok(()));
    model.touch_private(UNACCEPTED);
    let mut table = [0xa5; _];
    acceptance::write_table(&mut table, &model.plan, hints);
    let left = unaccepted(&table);
    assert!(left.iter().any(|region| region.start == model.shared.start));
    assert!(model.valid.iter().map(|region| region.size()).sum::<u64>() < 34 * MIB);
    let mut expected = vec![
        Region::new(0, REAL_MODE_STACK.start),
        Region::new(REAL_MODE_STACK.end, size.min(3 * GIB)),
    ];
    if size > 3 * GIB {
        expected.push(Region::new(4 * GIB, size + GIB));
    }
    assert_eq!(joined([model.valid, left].concat()), expected);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    #[test]
    fn each_page_is_validated_once(memory_mib in 256..8192_u32, initrd in 1..9_000_000_u32) {
        assert_ram_is_divided(Model::new(true, memory_mib, initrd));
    }
}

#[test]
fn the_edges_of_ram_are_validated_too() {
    for memory_mib in [256, 3071, 3072, 3073, 4096, *MEMORY_MIB.end()] {
        assert_ram_is_divided(Model::new(true, memory_mib, 1));
    }
}

#[test]
fn small_pages_stand_in_for_large_ones() {
    assert_ram_is_divided(Model { has_large_pages: false, ..Model::new(true, 257, 5_000_000) });
}

#[test]
fn both_platforms_clear_the_first_mib_and_load_both_files() {
    for snp in [false, true] {
        let mut model = Model::new(snp, 256, 1000);
        assert_eq!(model.boot(), Ok(()));
        let cleared = [Region::new(0, 0xf000), Region::new(0x1_0000, MIB)];
        assert_eq!(model.zeroed, cleared);
        assert_eq!(model.copies.len(), 2);
    }
}

#[test]
fn a_changed_kernel_or_initrd_is_refused() {
    for snp in [false, true] {
        for (file, refusal) in [Refusal::Kernel, Refusal::Initrd].into_iter().enumerate() {
            let mut model = Model::new(snp, 256, 1000);
            model.staged[file][47] ^= 1;
            assert_eq!(model.boot(), Err(refusal));
        }
    }
}

#[test]
fn a_page_that_does_not_validate_stops_the_boot() {
    let staging = Model::new(true, 4097, 1000).plan.staging();
    for address in [0, LAUNCH.end, 16 * MIB, staging.start - 1, 5 * GIB] {
        for (outcome, refusal) in [
            (Validation::Unchanged, Refusal::AlreadyValidated),
            (Validation::Failed, Refusal::Validation),
            (Validation::SizeMismatch, Refusal::Validation),
        ] {
            let mut model = Model::new(true, 4097, 1000);
            model.faulty = Some((address, outcome));
            assert_eq!(model.boot(), Err(refusal), "at {address:#x}");
        }
    }
}

#[test]
fn bad_hints_are_refused_before_memory_is_touched() {
    for (mut model, refusal) in [
        (Model::new(true, u32::MAX, 1), Refusal::MemoryHint),
        (Model::new(true, 256, 120 << 20), Refusal::MemoryTooSmall),
    ] {
        assert_eq!(model.boot(), Err(refusal));
        assert_eq!((model.valid, model.zeroed), (vec![LAUNCH], vec![]));
    }
}

#[test]
fn registers_are_encoded_as_linux_has_them() {
    assert_eq!(ghcb::terminate(Refusal::Initrd), 0x05_f100);
    assert_eq!(Validation::from_registers(0, false), Validation::Done);
    assert_eq!(Validation::from_registers(0, true), Validation::Unchanged);
    assert_eq!(Validation::from_registers(1, false), Validation::Failed);
    let mismatch = Validation::from_registers(6, false);
    assert_eq!(mismatch, Validation::SizeMismatch);
}
