//! A VM in KVM, and the calls that kvm-ioctls leaves unwieldy.
#![allow(unsafe_code, reason = "KVM takes addresses, and returns bare descriptors")]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use anyhow::Context;
use kvm_bindings::{
    CpuId, KVM_IRQ_ROUTING_IRQCHIP, KVM_IRQCHIP_IOAPIC, KVM_MAX_CPUID_ENTRIES, KVM_X86_SNP_VM,
    KvmIrqRouting, kvm_create_guest_memfd, kvm_irq_routing_entry, kvm_irq_routing_irqchip,
    kvm_sev_cmd, kvm_userspace_memory_region, kvm_userspace_memory_region2,
};
use kvm_ioctls::{Kvm, VmFd};

const IO_APIC_PINS: u32 = 24;
/// Four pages outside RAM, which Intel's processors may need for real mode.
const REAL_MODE_PAGES: u32 = 0xfffb_c000;

pub(crate) struct Vm {
    pub(crate) fd: VmFd,
    pub(crate) supported_cpuid: CpuId,
    sev: Option<File>,
}

impl Vm {
    /// With `sev`, which is `/dev/sev`, the VM is of the SEV-SNP type.
    pub(crate) fn create(kvm: Kvm, sev: Option<File>) -> anyhow::Result<Self> {
        let fd = match sev {
            Some(_) => kvm
                .create_vm_with_type(KVM_X86_SNP_VM.into())
                .context("KVM offers no SEV-SNP VM; run `sealroom doctor`")?,
            None => kvm.create_vm().context("cannot create a VM")?,
        };
        Ok(Self { fd, supported_cpuid: kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES)?, sev })
    }

    pub(crate) fn create_interrupt_controllers(&self) -> io::Result<()> {
        self.fd.set_identity_map_address(REAL_MODE_PAGES.into())?;
        self.fd.set_tss_address(REAL_MODE_PAGES as usize + 4096)?;
        self.fd.create_irq_chip()?;
        // KVM adds a PIC, which the guest never masks since its tables show none. So no interrupt
        // is routed to it.
        let route = |pin| {
            let mut entry = kvm_irq_routing_entry {
                gsi: pin,
                type_: KVM_IRQ_ROUTING_IRQCHIP,
                ..Default::default()
            };
            entry.u.irqchip = kvm_irq_routing_irqchip { irqchip: KVM_IRQCHIP_IOAPIC, pin };
            entry
        };
        let routes = KvmIrqRouting::from_entries(&(0..IO_APIC_PINS).map(route).collect::<Vec<_>>());
        Ok(self.fd.set_gsi_routing(&routes.map_err(io::Error::other)?)?)
    }

    pub(crate) fn create_guest_memfd(&self, size: u64) -> io::Result<OwnedFd> {
        let descriptor =
            self.fd.create_guest_memfd(kvm_create_guest_memfd { size, ..Default::default() })?;
        // SAFETY: KVM has just made it, and nothing else owns it.
        Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
    }

    /// # Safety
    ///
    /// The slot's address must be that of guest memory that stays mapped while a vCPU runs.
    pub(crate) unsafe fn set_memory_region(
        &self,
        slot: kvm_userspace_memory_region2,
    ) -> io::Result<()> {
        if self.sev.is_some() {
            // SAFETY: the caller guarantees that the address stays mapped.
            return Ok(unsafe { self.fd.set_user_memory_region2(slot) }?);
        }
        // Linux before 6.8 has only this call.
        let slot = kvm_userspace_memory_region {
            slot: slot.slot,
            flags: slot.flags,
            guest_phys_addr: slot.guest_phys_addr,
            memory_size: slot.memory_size,
            userspace_addr: slot.userspace_addr,
        };
        // SAFETY: as above.
        Ok(unsafe { self.fd.set_user_memory_region(slot) }?)
    }

    /// # Safety
    ///
    /// `command.data` must point at the structure of `command.id`, which may be written. Each
    /// address in that must be valid for its length; the pages of an update may be written too.
    pub(crate) unsafe fn sev(&self, command: &mut kvm_sev_cmd) -> io::Result<()> {
        command.sev_fd =
            self.sev.as_ref().ok_or(io::ErrorKind::NotFound)?.as_raw_fd().cast_unsigned();
        Ok(self.fd.encrypt_op_sev(command)?)
    }
}
