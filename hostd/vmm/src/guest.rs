//! A VM together with its memory.

use std::os::fd::{AsRawFd, OwnedFd};

use kvm_bindings::{KVM_MEM_GUEST_MEMFD, kvm_userspace_memory_region2};

use crate::kvm::Vm;
use crate::memory::Memory;

pub(crate) struct Guest {
    pub(crate) vm: Vm,
    /// Under SEV-SNP, the private side of each region.
    pub(crate) private: Vec<OwnedFd>,
    pub(crate) memory: Memory,
}

impl Guest {
    #[expect(unsafe_code, reason = "KVM takes the address of guest memory")]
    pub(crate) fn add_slots(&self) -> std::io::Result<()> {
        for (slot, region) in (0..).zip(&self.memory.regions) {
            let mut request = kvm_userspace_memory_region2 {
                slot,
                guest_phys_addr: region.start,
                memory_size: region.size(),
                userspace_addr: self.memory.host_address(*region)?.expose_provenance() as u64,
                ..Default::default()
            };
            if let Some(private) = self.private.get(slot as usize) {
                request.flags = KVM_MEM_GUEST_MEMFD;
                request.guest_memfd = private.as_raw_fd().cast_unsigned();
            }
            // SAFETY: it is guest memory, and every thread that runs a vCPU borrows this `Guest`.
            unsafe { self.vm.set_memory_region(request) }?;
        }
        Ok(())
    }
}
