//! What CPUID tells a guest: what KVM supports, less what it has no use for, on one socket with
//! one thread for each core.

use kvm_bindings::{KVM_CPUID_FLAG_SIGNIFCANT_INDEX, kvm_cpuid_entry2};

const HYPERVISOR_LEAVES: std::ops::Range<u32> = 0x4000_0000..0x8000_0000;
/// They describe the host's topology. Leaf 0xb is rebuilt below.
const TOPOLOGY_LEAVES: [u32; 3] = [0xb, 0x1f, 0x8000_0026];

const VMX: u32 = 1 << 5;
const SVM: u32 = 1 << 2;
const TSC_DEADLINE: u32 = 1 << 24;
const HYPERVISOR: u32 = 1 << 31;
const SEVERAL_CORES: u32 = 1 << 28;
const TSC_ADJUST: u32 = 1 << 1;
/// Intel's flags for speculation controls, in leaf 7.
const INTEL_SPECULATION: u32 = 0b1011_1100 << 24;
const VIRTUAL_SSBD: u32 = 1 << 25;

/// The leaves of vCPU `index` of `count`.
pub(crate) fn of_vcpu(
    supported: &[kvm_cpuid_entry2],
    index: u32,
    count: u32,
    snp: bool,
) -> Vec<kvm_cpuid_entry2> {
    let core_bits = count.next_power_of_two().ilog2();
    let mut leaves = supported.to_vec();
    leaves.retain(|leaf| {
        !HYPERVISOR_LEAVES.contains(&leaf.function) && !TOPOLOGY_LEAVES.contains(&leaf.function)
    });
    for leaf in &mut leaves {
        match leaf.function {
            1 => {
                leaf.ebx = index << 24 | count << 16 | leaf.ebx & 0xffff;
                leaf.ecx = leaf.ecx & !VMX | HYPERVISOR | TSC_DEADLINE;
                leaf.edx |= SEVERAL_CORES;
            }
            0x8000_0001 => leaf.ecx &= !SVM,
            0x8000_0008 => leaf.ecx = core_bits << 12 | (count - 1),
            0x8000_001e => {
                leaf.eax = index;
                leaf.ebx = index;
                leaf.ecx = 0;
            }
            _ => {}
        }
        // KVM only emulates these, and AMD's firmware refuses a table that claims them.
        match (leaf.function, leaf.index) {
            (1, _) if snp => leaf.ecx &= !TSC_DEADLINE,
            (7, 0) if snp => {
                leaf.ebx &= !TSC_ADJUST;
                leaf.edx &= !INTEL_SPECULATION;
            }
            (0x8000_0008, _) if snp => leaf.ebx &= !VIRTUAL_SSBD,
            _ => {}
        }
    }
    let levels =
        [(0, 0, 1), (1, core_bits, count)].map(|(level, shift, processors)| kvm_cpuid_entry2 {
            function: 0xb,
            index: level,
            flags: KVM_CPUID_FLAG_SIGNIFCANT_INDEX,
            eax: shift,
            ebx: processors,
            ecx: (level + 1) << 8 | level,
            edx: index,
            ..Default::default()
        });
    leaves.extend(levels);
    leaves
}
