//! The state in which a vCPU starts, as SEV-SNP's VMSA (VM save area) holds it.

use igvm::snp_defs::{SevFeatures, SevSelector, SevVmsa};
use sealroom_boot_layout::memory::{HALT_LOOP, RESET_VECTOR};
use zerocopy::FromZeros;

/// RDX at reset. The boot stub (the image's firmware) ignores it, so one value (QEMU's EPYC-v4) serves every
/// processor.
const CPU_SIGNATURE: u64 = 0x80_0f12;

/// The state of the vCPU with this index.
pub(crate) fn of_vcpu(index: u32) -> SevVmsa {
    at_reset(if index == 0 { RESET_VECTOR } else { HALT_LOOP })
}

/// An x86 processor after reset, as KVM encodes it, about to run the code at `entry`.
pub fn at_reset(entry: u32) -> SevVmsa {
    let segment = |attrib| SevSelector { selector: 0, attrib, limit: 0xffff, base: 0 };
    SevVmsa {
        cs: SevSelector { selector: 0xf000, base: u64::from(entry & 0xffff_0000), ..segment(0x9b) },
        rip: u64::from(entry & 0xffff),
        ds: segment(0x93),
        es: segment(0x93),
        fs: segment(0x93),
        gs: segment(0x93),
        ss: segment(0x93),
        gdtr: segment(0),
        idtr: segment(0),
        ldtr: segment(0x82),
        tr: segment(0x8b),
        cr0: 0x10,
        // KVM forces CR4.MCE and EFER.SVME.
        cr4: 0x40,
        efer: 0x1000,
        dr6: 0xffff_0ff0,
        dr7: 0x400,
        rflags: 0x2,
        pat: 0x0007_0406_0007_0406,
        rdx: CPU_SIGNATURE,
        sev_features: SevFeatures::new().with_snp(true),
        xcr0: 1,
        mxcsr: 0x1f80,
        x87_fcw: 0x37f,
        ..SevVmsa::new_zeroed()
    }
}
