//! What KVM keeps of a VM, and the calls that set it up.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;

use kvm_bindings::{
    KVM_CAP_EXIT_HYPERCALL, kvm_cpuid_entry2, kvm_enable_cap, kvm_sregs,
    kvm_userspace_memory_region2,
};
use rustix::io::Errno;
use sealroom_fake_amd::FakeAmd;

use crate::firmware::Firmware;
use crate::io_apic::IoApic;
use crate::kvm_run::RunPage;
use crate::page_state::MAP_GPA_RANGE;
use crate::tap::Tap;
use crate::vcpu::Vcpu;
use crate::{Emulator, Memory, Quirks, Result, cpuid, require};

pub(crate) struct Vm {
    pub(crate) quirks: Quirks,
    pub(crate) firmware: Firmware,
    pub(crate) memory: Memory,
    pub(crate) vcpus: Vec<Vcpu>,
    pub(crate) io_apic: IoApic,
    pub(crate) emulator: Option<Box<dyn Emulator>>,
    /// The SEV features of each VMSA (a vCPU's saved register state), once INIT2 has made this an SEV-SNP VM.
    pub(crate) features: Option<u64>,
    pub(crate) exits_on_page_state_change: bool,
    /// The eventfds that stand for MMIO writes, by address.
    pub(crate) events: BTreeMap<u64, OwnedFd>,
    pub(crate) launch_updates: u32,
    has_irqchip: bool,
}

impl Vm {
    pub(crate) fn new(
        chip: FakeAmd,
        quirks: Quirks,
        emulator: Option<Box<dyn Emulator>>,
        tap: Tap,
    ) -> io::Result<Self> {
        Ok(Self {
            quirks,
            firmware: Firmware::new(chip)?,
            memory: Memory::new(tap),
            vcpus: Vec::new(),
            io_apic: IoApic::default(),
            emulator,
            features: None,
            exits_on_page_state_change: false,
            events: BTreeMap::new(),
            launch_updates: 0,
            has_irqchip: false,
        })
    }

    pub(crate) fn supported_cpuid(&self) -> Vec<kvm_cpuid_entry2> {
        cpuid::supported(self.firmware.chip().cpuid(), &self.quirks)
    }

    pub(crate) fn enable_cap(&mut self, wanted: &kvm_enable_cap) -> Result<()> {
        let is_known = wanted.cap == KVM_CAP_EXIT_HYPERCALL && wanted.flags == 0;
        require(is_known && wanted.args[0] & !(1 << MAP_GPA_RANGE) == 0, Errno::INVAL)?;
        self.exits_on_page_state_change = wanted.args[0] != 0 && !self.quirks.no_page_state_changes;
        Ok(())
    }

    pub(crate) fn create_irqchip(&mut self) -> Result<()> {
        require(!std::mem::replace(&mut self.has_irqchip, true), Errno::EXIST)?;
        require(self.vcpus.is_empty(), Errno::INVAL)
    }

    /// # Safety
    ///
    /// As for [`Memory::add_slot`].
    #[expect(unsafe_code, reason = "a slot names memory of the VMM's")]
    pub(crate) unsafe fn add_slot(&mut self, slot: kvm_userspace_memory_region2) -> Result<()> {
        // SAFETY: the caller upholds this function's contract.
        let [private, shared] = unsafe { self.memory.add_slot(slot) }?;
        let Some(emulator) = &mut self.emulator else { return Ok(()) };
        // SAFETY: the VM never unmaps the private side, and the caller keeps the shared side
        // mapped.
        let is_mapped =
            unsafe { emulator.map(slot.guest_phys_addr, slot.memory_size, private, shared) };
        require(is_mapped, Errno::NOMEM)
    }

    pub(crate) fn create_vcpu(&mut self, index: usize, run_page: RunPage) -> Result<()> {
        // KVM would allow any order, but measures in this one.
        require(index == self.vcpus.len() && self.has_irqchip, Errno::INVAL)?;
        self.vcpus.push(Vcpu::new(index, run_page));
        Ok(())
    }

    /// A vCPU's registers are out of the host's reach once they are measured.
    pub(crate) fn unmeasured_vcpu(&mut self, index: usize) -> Result<&mut Vcpu> {
        require(self.firmware.launched().is_none(), Errno::INVAL)?;
        Ok(&mut self.vcpus[index])
    }

    pub(crate) fn set_sregs(&mut self, index: usize, registers: kvm_sregs) -> Result<()> {
        let vcpu = self.unmeasured_vcpu(index)?;
        // Without nested virtualisation in its CPUID, KVM refuses EFER.SVME.
        require(registers.efer == 0 && !vcpu.leaves.is_empty(), Errno::INVAL)?;
        vcpu.sregs = registers;
        Ok(())
    }

    pub(crate) fn set_irq_line(&mut self, pin: usize, is_high: bool) -> Result<()> {
        self.io_apic.set_line(pin, is_high, &mut self.vcpus)
    }
}
