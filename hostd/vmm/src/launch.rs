//! From loaded memory to vCPUs that are ready to run, in the order that KVM needs.

use std::os::fd::AsRawFd;

use anyhow::Context;
use kvm_bindings::{
    KVM_MEM_GUEST_MEMFD, kvm_dtable, kvm_regs, kvm_segment, kvm_userspace_memory_region2,
};
use sealroom_image::{Launch, Segment, Vmsa};

use crate::kvm::{Vcpu, Vm};
use crate::memory::Memory;
use crate::{cpuid, snp};

/// KVM sets it in every VMSA by itself, and takes it from nobody.
const EFER_SVME: u64 = 1 << 12;

/// A VM that is launched.
pub(crate) struct Guest<V: Vm> {
    pub(crate) vm: V,
    /// Under SEV-SNP, the private side of each region.
    pub(crate) private: Vec<V::PrivateMemory>,
    pub(crate) memory: Memory,
}

impl<V: Vm> Guest<V> {
    pub(crate) fn launch(
        vm: V,
        memory: Memory,
        launch: &Launch,
        secure: Option<&snp::Settings>,
    ) -> anyhow::Result<(Self, Vec<V::Vcpu>)> {
        let mut guest = Self { vm, private: Vec::new(), memory };
        if secure.is_some() {
            guest.begin_snp()?;
        }
        guest
            .vm
            .create_interrupt_controllers()
            .context("cannot create the interrupt controllers")?;
        guest.add_slots().context("cannot give KVM the guest's memory")?;

        let supported = guest.vm.supported_cpuid()?;
        let leaves = |index| cpuid::of_vcpu(&supported, index, launch.vcpus(), secure.is_some());
        let mut vcpus = Vec::new();
        for (index, state) in (0..).zip(launch.vmsas()) {
            let prepare = || {
                let vcpu = guest.vm.create_vcpu(index)?;
                vcpu.set_cpuid(&leaves(index))?;
                // An SEV-SNP guest sends no start-up signal, and KVM serves its request to start a
                // vCPU only on one that runs. Until then the vCPU is in the measured halt loop.
                if secure.is_some() {
                    vcpu.make_runnable()?;
                }
                set_state(&vcpu, &state).map(|()| vcpu)
            };
            vcpus.push(prepare().with_context(|| format!("cannot prepare vCPU {index}"))?);
        }
        let tsc_khz = vcpus
            .first()
            .context("no vCPU")?
            .tsc_khz()
            .context("KVM does not know the TSC rate")?;
        guest.memory.write_hints(launch, tsc_khz)?;

        if let Some(settings) = secure {
            guest.measure(launch, &leaves(0), settings)?;
        }
        Ok((guest, vcpus))
    }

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

/// KVM takes no VMSA, and builds one from these. The rest of ours is its own reset state.
fn set_state(vcpu: &impl Vcpu, state: &Vmsa) -> std::io::Result<()> {
    let table = |it: Segment| kvm_dtable {
        base: it.base,
        limit: it.limit.try_into().unwrap_or(u16::MAX),
        ..Default::default()
    };
    let mut special = vcpu.sregs()?;
    (special.cs, special.ss, special.ds) =
        (segment(state.cs), segment(state.ss), segment(state.ds));
    (special.es, special.fs, special.gs) =
        (segment(state.es), segment(state.fs), segment(state.gs));
    (special.tr, special.ldt) = (segment(state.tr), segment(state.ldtr));
    (special.gdt, special.idt) = (table(state.gdtr), table(state.idtr));
    (special.cr0, special.cr4, special.efer) = (state.cr0, state.cr4, state.efer & !EFER_SVME);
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
