//! The calls to KVM that decide a launch, one method for each. Tests put a model in their place, so
//! [`Host`] is all that only hardware runs.
#![allow(unsafe_code, reason = "KVM takes addresses, and returns bare descriptors")]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use anyhow::Context;
use kvm_bindings::{
    CpuId, KVM_IRQ_ROUTING_IRQCHIP, KVM_IRQCHIP_IOAPIC, KVM_MAX_CPUID_ENTRIES,
    KVM_MP_STATE_RUNNABLE, KVM_X86_SNP_VM, KvmIrqRouting, kvm_cpuid_entry2, kvm_create_guest_memfd,
    kvm_enable_cap, kvm_irq_routing_entry, kvm_irq_routing_irqchip, kvm_memory_attributes,
    kvm_mp_state, kvm_regs, kvm_sev_cmd, kvm_sregs, kvm_userspace_memory_region,
    kvm_userspace_memory_region2,
};
use kvm_ioctls::{VcpuFd, VmFd};
use rustix::fs::FallocateFlags;

const IO_APIC_PINS: u32 = 24;
/// Four pages outside RAM, which Intel's processors may need for real mode.
const REAL_MODE_PAGES: u32 = 0xfffb_c000;

/// One VM.
pub(crate) trait Vm {
    type Vcpu: Vcpu;
    type PrivateMemory: AsRawFd;

    fn supported_cpuid(&self) -> io::Result<Vec<kvm_cpuid_entry2>>;
    fn enable_cap(&self, capability: &kvm_enable_cap) -> io::Result<()>;
    fn create_interrupt_controllers(&self) -> io::Result<()>;
    fn create_guest_memfd(
        &self,
        request: kvm_create_guest_memfd,
    ) -> io::Result<Self::PrivateMemory>;
    fn punch_hole(&self, memory: &Self::PrivateMemory, offset: u64, size: u64) -> io::Result<()>;
    fn set_memory_attributes(&self, attributes: kvm_memory_attributes) -> io::Result<()>;
    fn create_vcpu(&self, index: u32) -> io::Result<Self::Vcpu>;

    /// # Safety
    ///
    /// The slot's address must be that of guest memory that stays mapped while a vCPU runs.
    unsafe fn set_memory_region(&self, slot: kvm_userspace_memory_region2) -> io::Result<()>;

    /// # Safety
    ///
    /// `command.data` must point at the structure of `command.id`, which may be written. Each
    /// address in that must be valid for its length; the pages of an update may be written too.
    unsafe fn sev(&self, command: &mut kvm_sev_cmd) -> io::Result<()>;
}

pub(crate) trait Vcpu {
    fn set_cpuid(&self, entries: &[kvm_cpuid_entry2]) -> io::Result<()>;
    fn sregs(&self) -> io::Result<kvm_sregs>;
    fn set_sregs(&self, registers: &kvm_sregs) -> io::Result<()>;
    fn set_regs(&self, registers: &kvm_regs) -> io::Result<()>;
    fn make_runnable(&self) -> io::Result<()>;
    fn tsc_khz(&self) -> io::Result<u32>;
}

/// The real KVM.
pub(crate) struct Host {
    pub(crate) vm: VmFd,
    cpuid: CpuId,
    sev: Option<File>,
}

impl Host {
    /// With `sev`, which is `/dev/sev`, the VM is of the SEV-SNP type.
    pub(crate) fn create(kvm: kvm_ioctls::Kvm, sev: Option<File>) -> anyhow::Result<Self> {
        let vm = match sev {
            Some(_) => kvm
                .create_vm_with_type(KVM_X86_SNP_VM.into())
                .context("KVM offers no SEV-SNP VM; run `sealroom doctor`")?,
            None => kvm.create_vm().context("cannot create a VM")?,
        };
        Ok(Self { vm, cpuid: kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES)?, sev })
    }
}

impl Vm for Host {
    type Vcpu = VcpuFd;
    type PrivateMemory = OwnedFd;

    fn supported_cpuid(&self) -> io::Result<Vec<kvm_cpuid_entry2>> {
        Ok(self.cpuid.as_slice().to_vec())
    }

    fn enable_cap(&self, capability: &kvm_enable_cap) -> io::Result<()> {
        Ok(self.vm.enable_cap(capability)?)
    }

    fn create_interrupt_controllers(&self) -> io::Result<()> {
        self.vm.set_identity_map_address(REAL_MODE_PAGES.into())?;
        self.vm.set_tss_address(REAL_MODE_PAGES as usize + 4096)?;
        self.vm.create_irq_chip()?;
        // KVM adds a PIC, which the guest never masks since its tables show none. So nothing leads there.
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
        Ok(self.vm.set_gsi_routing(&routes.map_err(io::Error::other)?)?)
    }

    fn create_guest_memfd(&self, request: kvm_create_guest_memfd) -> io::Result<OwnedFd> {
        let descriptor = self.vm.create_guest_memfd(request)?;
        // SAFETY: KVM has just made it, and nothing else owns it.
        Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
    }

    fn punch_hole(&self, memory: &OwnedFd, offset: u64, size: u64) -> io::Result<()> {
        Ok(rustix::fs::fallocate(
            memory,
            FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
            offset,
            size,
        )?)
    }

    fn set_memory_attributes(&self, attributes: kvm_memory_attributes) -> io::Result<()> {
        Ok(self.vm.set_memory_attributes(attributes)?)
    }

    fn create_vcpu(&self, index: u32) -> io::Result<VcpuFd> {
        Ok(self.vm.create_vcpu(index.into())?)
    }

    unsafe fn set_memory_region(&self, slot: kvm_userspace_memory_region2) -> io::Result<()> {
        if self.sev.is_some() {
            // SAFETY: the caller vouches for the address.
            return Ok(unsafe { self.vm.set_user_memory_region2(slot) }?);
        }
        // Linux before 6.8 has only this call.
        let kvm_userspace_memory_region2 {
            slot,
            flags,
            guest_phys_addr,
            memory_size,
            userspace_addr,
            ..
        } = slot;
        let slot = kvm_userspace_memory_region {
            slot,
            flags,
            guest_phys_addr,
            memory_size,
            userspace_addr,
        };
        // SAFETY: as above.
        Ok(unsafe { self.vm.set_user_memory_region(slot) }?)
    }

    unsafe fn sev(&self, command: &mut kvm_sev_cmd) -> io::Result<()> {
        command.sev_fd =
            self.sev.as_ref().ok_or(io::ErrorKind::NotFound)?.as_raw_fd().cast_unsigned();
        Ok(self.vm.encrypt_op_sev(command)?)
    }
}

impl Vcpu for VcpuFd {
    fn set_cpuid(&self, entries: &[kvm_cpuid_entry2]) -> io::Result<()> {
        Ok(self.set_cpuid2(&CpuId::from_entries(entries).map_err(io::Error::other)?)?)
    }

    fn sregs(&self) -> io::Result<kvm_sregs> {
        Ok(self.get_sregs()?)
    }

    fn set_sregs(&self, registers: &kvm_sregs) -> io::Result<()> {
        Ok(VcpuFd::set_sregs(self, registers)?)
    }

    fn set_regs(&self, registers: &kvm_regs) -> io::Result<()> {
        Ok(VcpuFd::set_regs(self, registers)?)
    }

    fn make_runnable(&self) -> io::Result<()> {
        Ok(self.set_mp_state(kvm_mp_state { mp_state: KVM_MP_STATE_RUNNABLE })?)
    }

    fn tsc_khz(&self) -> io::Result<u32> {
        Ok(self.get_tsc_khz()?)
    }
}
