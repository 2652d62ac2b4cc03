//! The host's two boot hints (the RAM size and the TSC rate), and all that Linux gets to see of them.

use proptest::prelude::*;
use sealroom_boot_layout::memory::{
    ACPI, CC_BLOB, CPUID, GIB, MIB, REAL_MODE_STACK, RESET_PAGE, SECRETS, SETUP_DATA, SHARED_WINDOW,
};
use sealroom_boot_layout::{Hints, MEMORY_MIB, RawHints, Refusal, TSC_KHZ, linux, machine};
use zerocopy::FromBytes;
use zerocopy::little_endian::{U32, U64};

fn hints(memory_mib: u32, tsc_khz: u32) -> Result<Hints, Refusal> {
    Hints::try_from(RawHints { memory_mib: memory_mib.into(), tsc_khz: tsc_khz.into() })
}

#[derive(FromBytes)]
#[repr(C)]
struct E820Entry {
    start: U64,
    size: U64,
    kind: U32,
}

#[test]
fn hints_are_bounded_on_both_sides() {
    assert!(hints(256, 100_000).is_ok() && hints(262_144, 10_000_000).is_ok());
    for memory_mib in [0, 255, 262_145, u32::MAX] {
        assert_eq!(hints(memory_mib, 100_000).err(), Some(Refusal::MemoryHint));
    }
    for tsc_khz in [0, 99_999, 10_000_001, u32::MAX] {
        assert_eq!(hints(256, tsc_khz).err(), Some(Refusal::TscHint));
    }
}

proptest! {
    #[test]
    fn the_memory_map_covers_ram_and_guards_what_it_must(
        memory_mib in prop_oneof![MEMORY_MIB, 256..4096_u32, 3071..=3073_u32, Just(262_144)],
    ) {
        let mut page = [0; 4096];
        linux::write_memory_map(&mut page, hints(memory_mib, 100_000).unwrap());
        let map: Vec<_> = page[0x2d0..]
            .chunks(20)
            .take(page[0x1e8].into())
            .map(|bytes| E820Entry::read_from_bytes(bytes).unwrap())
            .map(|entry| (entry.start.get()..(entry.start + entry.size).get(), entry.kind.get()))
            .collect();

        prop_assert!(map.is_sorted_by(|a, b| a.0.end <= b.0.start));
        prop_assert!(map.iter().all(|(range, _)| !range.is_empty()));
        prop_assert!(map.iter().all(|(range, _)| range.end <= SHARED_WINDOW.start));
        let total: u64 = map.iter().map(|(range, _)| range.end - range.start).sum();
        prop_assert_eq!(total, u64::from(memory_mib) * MIB);

        let kind_at = |address| map.iter().find(|e| e.0.contains(&address)).map(|e| e.1);
        prop_assert_eq!(kind_at(SETUP_DATA), Some(1));
        prop_assert_eq!(kind_at(ACPI), Some(3));
        for reserved in [REAL_MODE_STACK.start, CC_BLOB, SECRETS, CPUID] {
            prop_assert_eq!(kind_at(reserved), Some(2));
        }
        for hole in [3 * GIB, machine::virtio_address(0).into(), RESET_PAGE] {
            prop_assert_eq!(kind_at(hole), None);
        }
    }

    #[test]
    fn the_tsc_rate_becomes_one_decimal_word(
        tsc_khz in prop_oneof![TSC_KHZ, Just(100_000), Just(10_000_000)],
    ) {
        let mut page = [b'x'; 4096];
        page[..linux::TSC_FIELD_SIZE].fill(b' ');
        linux::write_tsc_rate(&mut page, hints(256, tsc_khz).unwrap());
        let words: Vec<_> = str::from_utf8(&page).unwrap().split_whitespace().collect();
        let rest = "x".repeat(4096 - linux::TSC_FIELD_SIZE);
        prop_assert_eq!(words, [format!("tsc_early_khz={tsc_khz}"), rest]);
    }
}
