//! The private and the shared side of guest memory, and the reverse map table (RMP) that says which
//! side each page is on.
#![allow(unsafe_code, reason = "KVM is given bare addresses and descriptors")]

use std::collections::BTreeMap;
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::Arc;

use kvm_bindings::{
    KVM_MEM_GUEST_MEMFD, KVM_MEMORY_ATTRIBUTE_PRIVATE, kvm_create_guest_memfd,
    kvm_memory_attributes, kvm_userspace_memory_region2,
};
use rustix::io::Errno;
use vm_memory::{
    Bytes, FileOffset, GuestAddress, GuestMemoryBackend, GuestMemoryMmap, GuestRegionMmap,
    MmapRegion,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::tap::Tap;
use crate::{PAGE_SIZE, Result, require};

/// The CPU emulator that runs the guest has no room for more.
const MAX_ADDRESS: u64 = 1 << 39;

/// A page's entry in the RMP. All pages are 4 KiB, as `guest_memfd`'s are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PageState {
    Shared,
    /// It is the guest's, which has yet to validate it.
    Assigned,
    Validated,
    Vmsa,
}

/// What comes of a guest's access to a page.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub enum Access {
    /// It goes ahead.
    Allowed,
    /// A #VC (VMM communication exception), since the page is private and not valid.
    NotValidated,
    /// A #VC, since no memory is there.
    Mmio,
    /// An exit to the VMM, since the C-bit (the page table's encryption bit) and the RMP disagree.
    WrongSide,
}

/// A guest's memory.
pub struct Memory {
    private: GuestMemoryMmap,
    shared: GuestMemoryMmap,
    rmp: Vec<PageState>,
    /// The size of each `guest_memfd` that no slot has yet.
    unbound: BTreeMap<RawFd, u64>,
    slots: Vec<u32>,
    /// Whether a page has lost a right that the emulator may have cached.
    pub(crate) is_tlb_stale: bool,
    /// Records all that the guest exposes to the host.
    pub(crate) tap: Tap,
}

impl Memory {
    pub(crate) fn new(tap: Tap) -> Self {
        Self {
            private: GuestMemoryMmap::new(),
            shared: GuestMemoryMmap::new(),
            rmp: Vec::new(),
            unbound: BTreeMap::new(),
            slots: Vec::new(),
            is_tlb_stale: false,
            tap,
        }
    }

    /// The processor's check of an access, with the C-bit set or not.
    pub fn access(&self, address: u64, is_private: bool) -> Access {
        match (self.state(address), is_private) {
            (None, false) => Access::Mmio,
            (Some(PageState::Shared), false)
            | (Some(PageState::Validated | PageState::Vmsa), true) => Access::Allowed,
            (Some(PageState::Assigned), true) => {
                crate::note(format_args!("the guest used {address:#x}, which is not validated"));
                Access::NotValidated
            }
            _ => Access::WrongSide,
        }
    }

    /// The guest is about to write to a shared page.
    pub fn shared_store(&mut self, address: u64, size: u64) {
        self.tap.before_store(address..address + size, &self.shared);
    }

    pub(crate) fn flush_tap(&mut self) {
        self.tap.flush_stores(&self.shared);
    }

    pub(crate) fn add_guest_memfd(
        &mut self,
        kvm_create_guest_memfd { size, flags, .. }: kvm_create_guest_memfd,
        number: RawFd,
    ) -> Result<()> {
        require(flags == 0 && size > 0 && size.is_multiple_of(PAGE_SIZE), Errno::INVAL)?;
        self.unbound.insert(number, size);
        Ok(())
    }

    /// Returns where its private and its shared side lie in this process. The private side is the
    /// `guest_memfd` itself, so a hole that the VMM punches in the wrong place destroys data.
    ///
    /// # Safety
    ///
    /// The slot's address must stay mapped, and its descriptor must be open.
    pub(crate) unsafe fn add_slot(
        &mut self,
        slot: kvm_userspace_memory_region2,
    ) -> Result<[*mut u8; 2]> {
        let start = slot.guest_phys_addr;
        let size = slot.memory_size;
        let room = self.unbound.remove(&slot.guest_memfd.cast_signed());
        require(
            slot.flags == KVM_MEM_GUEST_MEMFD
                && room.is_some_and(|room| slot.guest_memfd_offset + size <= room)
                && (start | size | slot.userspace_addr).is_multiple_of(PAGE_SIZE)
                && !self.slots.contains(&slot.slot),
            Errno::INVAL,
        )?;
        // SAFETY: the caller upholds this function's contract.
        let file = rustix::io::dup(unsafe { BorrowedFd::borrow_raw(slot.guest_memfd as RawFd) })?;
        let file = FileOffset::new(file.into(), slot.guest_memfd_offset);
        let private = MmapRegion::from_file(file, size as usize).map_err(|_| Errno::NOMEM)?;
        let address = std::ptr::with_exposed_provenance_mut(slot.userspace_addr as usize);
        // SAFETY: the caller upholds this function's contract.
        let shared = unsafe { MmapRegion::build_raw(address, size as usize, private.prot(), 0) };
        let addresses = [private.as_ptr(), address];
        let shared = shared.map_err(|_| Errno::INVAL)?;
        for (side, mapping) in [(&mut self.private, private), (&mut self.shared, shared)] {
            let region = GuestRegionMmap::new(mapping, GuestAddress(start)).ok_or(Errno::INVAL)?;
            *side = side.insert_region(Arc::new(region)).map_err(|_| Errno::EXIST)?;
        }
        self.slots.push(slot.slot);
        Ok(addresses)
    }

    pub(crate) fn set_attributes(&mut self, wanted: kvm_memory_attributes) -> Result<()> {
        let kvm_memory_attributes { address, size, attributes, flags } = wanted;
        let end = address.checked_add(size).filter(|end| size > 0 && *end <= MAX_ADDRESS);
        let end = (end.ok_or(Errno::INVAL)? / PAGE_SIZE) as usize;
        require(
            flags == 0
                && attributes & !u64::from(KVM_MEMORY_ATTRIBUTE_PRIVATE) == 0
                && (address | size).is_multiple_of(PAGE_SIZE),
            Errno::INVAL,
        )?;
        self.rmp.resize(self.rmp.len().max(end), PageState::Shared);
        for state in &mut self.rmp[(address / PAGE_SIZE) as usize..end] {
            *state = match (*state, attributes) {
                (_, 0) => PageState::Shared,
                (PageState::Shared, _) => PageState::Assigned,
                (unchanged, _) => unchanged,
            };
        }
        self.is_tlb_stale = true;
        Ok(())
    }

    /// `None` where no slot is.
    pub(crate) fn state(&self, address: u64) -> Option<PageState> {
        let state = self.rmp.get((address / PAGE_SIZE) as usize).copied();
        self.shared
            .address_in_range(GuestAddress(address))
            .then(|| state.unwrap_or(PageState::Shared))
    }

    pub(crate) fn is_private(&self, address: u64) -> bool {
        self.state(address).is_some_and(|state| state != PageState::Shared)
    }

    /// For a page that is private.
    pub(crate) fn set_state(&mut self, address: u64, state: PageState) {
        self.rmp[(address / PAGE_SIZE) as usize] = state;
        self.is_tlb_stale |= state != PageState::Validated;
    }

    pub(crate) fn read_private<T: FromBytes + IntoBytes>(&self, address: u64) -> Option<T> {
        read(&self.private, address)
    }

    pub(crate) fn write_private(&self, address: u64, bytes: &[u8]) -> Option<()> {
        self.private.write_slice(bytes, GuestAddress(address)).ok()
    }

    /// As the host reads. It fails on a private page.
    pub(crate) fn read_shared<T: FromBytes + IntoBytes>(&self, address: u64) -> Option<T> {
        read(&self.shared, address).filter(|_| !self.is_private(address))
    }

    pub(crate) fn write_shared<T>(&self, address: u64, value: &T) -> Option<()>
    where
        T: IntoBytes + Immutable + ?Sized,
    {
        (!self.is_private(address)).then_some(())?;
        self.shared.write_slice(value.as_bytes(), GuestAddress(address)).ok()
    }
}

fn read<T: FromBytes + IntoBytes>(side: &GuestMemoryMmap, address: u64) -> Option<T> {
    let mut value = T::new_zeroed();
    side.read_slice(value.as_mut_bytes(), GuestAddress(address)).ok().map(|()| value)
}
