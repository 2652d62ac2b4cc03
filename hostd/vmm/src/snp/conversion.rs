//! Pages that change between private and shared while the guest runs.

use std::io;

use anyhow::{Context, ensure};
use kvm_bindings::{
    KVM_MEMORY_ATTRIBUTE_PRIVATE, KVM_MEMORY_EXIT_FLAG_PRIVATE, kvm_memory_attributes,
};
use rustix::fs::FallocateFlags;
use sealroom_boot_layout::memory::{PAGE_SIZE, Region};

use crate::guest::Guest;

/// `KVM_HC_MAP_GPA_RANGE`, the hypercall with which KVM forwards a page state change.
pub(crate) const MAP_GPA_RANGE: u64 = 12;
const ENCRYPTED: u64 = 1 << 4;
const MAX_SAME_FAULTS: u32 = 10_000;

/// One vCPU's latest fault. KVM reports a poisoned page as one too, and no conversion fixes that.
#[derive(Default)]
pub(crate) struct Faults {
    latest: (u64, u64),
    repeats: u32,
}

impl Faults {
    pub(crate) fn count(&mut self, flags: u64, address: u64) -> anyhow::Result<()> {
        self.repeats = if self.latest == (flags, address) { self.repeats + 1 } else { 0 };
        self.latest = (flags, address);
        ensure!(self.repeats < MAX_SAME_FAULTS, "the memory at {address:#x} keeps faulting");
        Ok(())
    }
}

impl Guest {
    /// Returns the guest's result: 0 for success, or a negative errno for a refused request.
    pub(crate) fn hypercall(
        &self,
        number: u64,
        [address, pages, flags, ..]: [u64; 6],
    ) -> anyhow::Result<u64> {
        let range = pages.checked_mul(PAGE_SIZE).and_then(|size| self.convertible(address, size));
        match range.filter(|_| number == MAP_GPA_RANGE) {
            Some(range) => self.convert(range, flags & ENCRYPTED != 0).map(|()| 0),
            None => Ok(i64::from(-libc::EINVAL).cast_unsigned()),
        }
    }

    /// The guest has used a shared page as private, or the reverse, without asking for a conversion first.
    pub(crate) fn memory_fault(&self, flags: u64, address: u64, size: u64) -> anyhow::Result<()> {
        let range = self.convertible(address, size);
        let range = range
            .with_context(|| format!("the guest used {address:#x}, which is not its memory"))?;
        self.convert(range, flags & u64::from(KVM_MEMORY_EXIT_FLAG_PRIVATE) != 0)
    }

    fn convertible(&self, address: u64, size: u64) -> Option<(Region, usize)> {
        let range = Region::new(address, address.checked_add(size)?);
        let slot = self.memory.region_of(range).filter(|slot| *slot < self.private.len())?;
        (address | size).is_multiple_of(PAGE_SIZE).then_some((range, slot))
    }

    /// Frees the backing memory, private or shared, that is no longer used, so that no page counts
    /// twice.
    fn convert(&self, (range, slot): (Region, usize), private: bool) -> anyhow::Result<()> {
        let convert = || {
            self.set_private(range, private)?;
            if private {
                return self.memory.discard(range);
            }
            let offset = range.start - self.memory.regions[slot].start;
            let punch_hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            Ok(rustix::fs::fallocate(&self.private[slot], punch_hole, offset, range.size())?)
        };
        convert().with_context(|| format!("cannot convert the memory at {:#x}", range.start))
    }

    pub(super) fn set_private(&self, range: Region, private: bool) -> io::Result<()> {
        let attributes = if private { KVM_MEMORY_ATTRIBUTE_PRIVATE.into() } else { 0 };
        Ok(self.vm.fd.set_memory_attributes(kvm_memory_attributes {
            address: range.start,
            size: range.size(),
            attributes,
            flags: 0,
        })?)
    }
}
