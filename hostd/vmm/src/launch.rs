//! From loaded memory to vCPUs that are ready to run, in the order that KVM needs.

use anyhow::Context;
use kvm_bindings::{CpuId, KVM_MP_STATE_RUNNABLE, kvm_dtable, kvm_mp_state, kvm_regs, kvm_segment};
use kvm_ioctls::VcpuFd;
use sealroom_image::{Launch, Segment, Vmsa};

use crate::guest::Guest;
use crate::kvm::Vm;
use crate::memory::Memory;
use crate::{cpuid, snp};

/// KVM sets this bit in every VMSA (a vCPU's measured initial state) itself, and rejects it from the VMM.
const EFER_SVME: u64 = 1 << 12;

impl Guest {
    pub(crate) fn launch(
        vm: Vm,
        memory: Memory,
        launch: &Launch,
        secure: Option<&snp::Settings>,
    ) -> anyhow::Result<(Self, Vec<VcpuFd>)> {
        let mut guest = Self { vm, private: Vec::new(), memory };
        if secure.is_some() {
            guest.begin_snp()?;
        }
        guest
            .vm
            .create_interrupt_controllers()
            .context("cannot create the interrupt controllers")?;
        guest.add_slots().context("cannot give KVM the guest's memory")?;

        let supported = guest.vm.supported_cpuid.as_slice();
        let leaves = |index| cpuid::of_vcpu(supported, index, launch.vcpus(), secure.is_some());
        let mut vcpus = Vec::new();
        for (index, state) in (0..).zip(launch.vmsas()) {
            let prepare = || {
                let vcpu = guest.vm.fd.create_vcpu(u64::from(index))?;
                vcpu.set_cpuid2(&CpuId::from_entries(&leaves(index))?)?;
                // An SEV-SNP guest sends no start-up signal, and KVM serves its request to start a
                // vCPU only on one that runs. Until then the vCPU is in the measured halt loop.
                if secure.is_some() {
                    vcpu.set_mp_state(kvm_mp_state { mp_state: KVM_MP_STATE_RUNNABLE })?;
                }
                set_state(&vcpu, &state)?;
                anyhow::Ok(vcpu)
            };
            vcpus.push(prepare().with_context(|| format!("cannot prepare vCPU {index}"))?);
        }
        let tsc_khz = vcpus
            .first()
            .context("no vCPU")?
            .get_tsc_khz()
            .context("KVM does not know the TSC rate")?;
        guest.memory.write_hints(launch, tsc_khz)?;

        if let Some(settings) = secure {
            guest.measure(launch, &leaves(0), settings)?;
        }
        Ok((guest, vcpus))
    }
}

/// KVM accepts no VMSA, and builds one from these registers. The other fields of ours equal KVM's
/// reset state.
fn set_state(vcpu: &VcpuFd, state: &Vmsa) -> Result<(), kvm_ioctls::Error> {
    let table = |it: Segment| kvm_dtable {
        base: it.base,
        limit: it.limit.try_into().unwrap_or(u16::MAX),
        ..Default::default()
    };
    let mut special = vcpu.get_sregs()?;
    special.cs = segment(state.cs);
    special.ss = segment(state.ss);
    special.ds = segment(state.ds);
    special.es = segment(state.es);
    special.fs = segment(state.fs);
    special.gs = segment(state.gs);
    special.tr = segment(state.tr);
    special.ldt = segment(state.ldtr);
    special.gdt = table(state.gdtr);
    special.idt = table(state.idtr);
    special.cr0 = state.cr0;
    special.cr4 = state.cr4;
    special.efer = state.efer & !EFER_SVME;
    vcpu.set_sregs(&special)?;
    vcpu.set_regs(&kvm_regs {
        rip: state.rip,
        rflags: state.rflags,
        rdx: state.rdx,
        ..Default::default()
    })
}

fn segment(Segment { selector, attrib, limit, base }: Segment) -> kvm_segment {
    let [low, high] = attrib.to_le_bytes();
    kvm_segment {
        base,
        limit,
        selector,
        type_: low & 0xf,
        s: low >> 4 & 1,
        dpl: low >> 5 & 3,
        present: low >> 7,
        avl: high & 1,
        l: high >> 1 & 1,
        db: high >> 2 & 1,
        g: high >> 3 & 1,
        ..Default::default()
    }
}
