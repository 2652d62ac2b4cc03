//! What KVM keeps of a vCPU.

use kvm_bindings::{kvm_cpuid_entry2, kvm_regs, kvm_sregs};

use crate::apic::Apic;
use crate::ghcb::Pending;
use crate::kvm_run::RunPage;
use crate::msr::Msrs;
use crate::{Core, Page};

pub(crate) struct Vcpu {
    pub(crate) leaves: Vec<kvm_cpuid_entry2>,
    pub(crate) sregs: kvm_sregs,
    pub(crate) regs: kvm_regs,
    /// KVM leaves all vCPUs but the first waiting for a start-up signal.
    pub(crate) is_runnable: bool,
    pub(crate) is_halted: bool,
    /// The state that it takes on before it next runs.
    pub(crate) next_vmsa: Option<Box<Page>>,
    pub(crate) core: Core,
    pub(crate) apic: Apic,
    pub(crate) msrs: Msrs,
    /// The GHCB MSR: a request, an answer, or the address of the GHCB (the page for requests to the host).
    pub(crate) ghcb_msr: u64,
    pub(crate) registered_ghcb: Option<u64>,
    /// What waits for the VMM's answer.
    pub(crate) pending: Option<Pending>,
    pub(crate) run_page: RunPage,
}

impl Vcpu {
    pub(crate) fn new(index: usize, run_page: RunPage) -> Self {
        Self {
            leaves: Vec::new(),
            sregs: kvm_sregs { cr0: 0x6000_0010, ..Default::default() },
            regs: kvm_regs { rdx: 0x600, ..Default::default() },
            is_runnable: index == 0,
            is_halted: false,
            next_vmsa: None,
            core: Core::default(),
            apic: Apic::new(index as u8),
            msrs: Msrs::new(index == 0),
            ghcb_msr: 0,
            registered_ghcb: None,
            pending: None,
            run_page,
        }
    }
}
