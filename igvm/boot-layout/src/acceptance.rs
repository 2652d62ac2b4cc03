//! Which RAM the boot stub (the image's firmware) validates under SEV-SNP, and which it leaves for Linux to
//! *accept* on first use. Each page costs a fault on the host, so the stub takes only what Linux needs to start.
//!
//! The table is Linux's `struct efi_unaccepted_memory`, with one bit for each unit of RAM.

use crate::memory::{LAUNCH, MIB, PAGE_SIZE, REAL_MODE_STACK, Region, UNACCEPTED};
use crate::{BootPlan, Hints};

/// Linux accepts RAM in whole units of this size.
pub const UNIT: u64 = 2 * MIB;
/// The bytes of the table.
#[expect(clippy::cast_possible_truncation, reason = "it is a few pages")]
pub type Table = [u8; UNACCEPTED.size() as usize];

const VERSION: u64 = 1;
const HEADER_SIZE: usize = 24;

/// Where the staging area may start, if Linux's own pages end at `end`. Linux may read a little past a page
/// that it was given as valid, so one more page is.
pub const fn staging_after(end: u64) -> u64 {
    (end + PAGE_SIZE).next_multiple_of(UNIT)
}

/// What is left to Linux. It makes these pages private as it accepts them, the staging area too.
fn unaccepted(plan: &BootPlan, hints: Hints) -> [Region; 3] {
    let down = |address| address / UNIT * UNIT;
    let high = hints.high_ram();
    [
        Region::new(UNIT, down(plan.kernel.private().start)),
        Region::new(plan.staging().start, down(hints.low_ram().end)),
        Region::new(high.start, down(high.end)),
    ]
}

/// All other RAM, but for the launch pages, which are valid already, and the page that never is.
pub fn validated_by_stub(plan: &BootPlan, hints: Hints) -> [Region; 6] {
    let [below_kernel, low, high] = unaccepted(plan, hints);
    [
        Region::new(0, REAL_MODE_STACK.start),
        Region::new(REAL_MODE_STACK.end, LAUNCH.start),
        Region::new(LAUNCH.end, below_kernel.start),
        Region::new(below_kernel.end, low.start),
        Region::new(low.end, hints.low_ram().end),
        Region::new(high.end, hints.high_ram().end),
    ]
}

/// Fills the table.
#[expect(clippy::cast_possible_truncation, reason = "the hints bound the count of units")]
pub fn write_table(table: &mut Table, plan: &BootPlan, hints: Hints) {
    const FIRST_ADDRESS: u64 = 0;
    table.fill(0);
    let (header, bitmap) = table.split_at_mut(HEADER_SIZE);
    let fields = [VERSION | UNIT << 32, FIRST_ADDRESS, bitmap.len() as u64];
    for (slot, field) in header.as_chunks_mut().0.iter_mut().zip(fields) {
        *slot = field.to_le_bytes();
    }
    for region in unaccepted(plan, hints) {
        for unit in region.start / UNIT..region.end / UNIT {
            bitmap[unit as usize / 8] |= 1 << (unit % 8);
        }
    }
}
