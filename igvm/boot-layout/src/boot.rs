//! The steps of the boot stub (the image's firmware) in their order, over a [`Machine`] that tests can model.
//!
//! The host puts the kernel, the initrd and two *hints* (the RAM size and the TSC rate) in the *staging area*,
//! which is memory that it shares with the guest.

use crate::memory::{LAUNCH, MIB, PAGE_SIZE, REAL_MODE_STACK, Region};
use crate::{BootPlan, Hints, Payload, RawHints, Refusal, acceptance};

/// The two sizes that PVALIDATE takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
pub enum PageSize {
    /// 4 KiB.
    Small = PAGE_SIZE,
    /// 2 MiB.
    Large = 2 * MIB,
}

/// What PVALIDATE reports.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Validation {
    /// The page is valid, and was not before.
    Done,
    /// The page was valid before.
    Unchanged,
    /// The host backs this large page with small ones.
    SizeMismatch,
    /// Any other failure.
    Failed,
}

impl Validation {
    /// Reads the instruction's results: its code in EAX, and the carry flag.
    pub const fn from_registers(code: u32, carry: bool) -> Self {
        match (code, carry) {
            (0, false) => Self::Done,
            (0, true) => Self::Unchanged,
            (6, _) => Self::SizeMismatch,
            _ => Self::Failed,
        }
    }
}

/// All that the stub does to memory and to the host.
pub trait Machine {
    /// Reads the hints from the shared page at `address`, once.
    fn read_hints(&mut self, address: u64) -> RawHints;
    /// Runs PVALIDATE.
    fn validate(&mut self, address: u64, size: PageSize) -> Validation;
    /// Fills private memory with zeros.
    fn zero(&mut self, region: Region);
    /// Copies shared memory to the private memory at `destination`.
    fn copy_from_host(&mut self, source: Region, destination: u64);
    /// Hashes private memory.
    fn sha384(&mut self, region: Region) -> [u8; 48];
}

/// Validates the RAM that Linux needs to start, and puts the checked kernel and initrd in their places.
pub fn prepare(machine: &mut impl Machine, plan: &BootPlan) -> Result<Hints, Refusal> {
    let staging = plan.staging();
    let hints = Hints::try_from(machine.read_hints(staging.start))?;
    if hints.low_ram().end < staging.end {
        return Err(Refusal::MemoryTooSmall);
    }

    if plan.is_snp() {
        for region in acceptance::validated_by_stub(plan, hints) {
            validate(machine, region)?;
        }
    }
    // A page that was just validated holds noise, and Linux looks for a BIOS's tables here.
    machine.zero(Region::new(0, REAL_MODE_STACK.start));
    machine.zero(Region::new(REAL_MODE_STACK.end, LAUNCH.start));

    load(machine, &plan.kernel, Refusal::Kernel)?;
    load(machine, &plan.initrd, Refusal::Initrd)?;
    Ok(hints)
}

/// Hashes the copy, never the source, which the host can change at any moment.
fn load(machine: &mut impl Machine, payload: &Payload, refusal: Refusal) -> Result<(), Refusal> {
    machine.copy_from_host(payload.staged(), payload.private().start);
    if machine.sha384(payload.private()) != payload.sha384 {
        return Err(refusal);
    }
    Ok(())
}

/// Validates each page of `region` once. A second time would let the host swap two pages under
/// one address.
fn validate(machine: &mut impl Machine, region: Region) -> Result<(), Refusal> {
    const LARGE: u64 = PageSize::Large as u64;
    let mut address = region.start;
    while address < region.end {
        let mut size = if address.is_multiple_of(LARGE) && region.end - address >= LARGE {
            PageSize::Large
        } else {
            PageSize::Small
        };
        let mut outcome = machine.validate(address, size);
        if size == PageSize::Large && outcome == Validation::SizeMismatch {
            size = PageSize::Small;
            outcome = machine.validate(address, size);
        }
        match outcome {
            Validation::Done => address += size as u64,
            Validation::Unchanged => return Err(Refusal::AlreadyValidated),
            Validation::SizeMismatch | Validation::Failed => return Err(Refusal::Validation),
        }
    }
    Ok(())
}
