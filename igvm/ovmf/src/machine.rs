//! The VMM and its vCPUs, whose first state is measured too.

use sealroom_boot_layout::memory::{PageBytes, RESET_VECTOR};
use sealroom_image::digest;

/// The most vCPUs that KVM can be built for.
pub const MAX_VCPUS: u32 = 4096;

/// QEMU's names for each processor.
pub const CPU_TYPES: [(&[&str], CpuSignature); 5] = [
    (
        &["EPYC", "EPYC-v1", "EPYC-v2", "EPYC-IBPB", "EPYC-v3", "EPYC-v4"],
        CpuSignature::new(23, 1, 2),
    ),
    (&["EPYC-Rome", "EPYC-Rome-v1", "EPYC-Rome-v2", "EPYC-Rome-v3"], CpuSignature::new(23, 49, 0)),
    (&["EPYC-Milan", "EPYC-Milan-v1", "EPYC-Milan-v2"], CpuSignature::new(25, 1, 1)),
    (&["EPYC-Genoa", "EPYC-Genoa-v1"], CpuSignature::new(25, 17, 0)),
    (&["EPYC-Turin"], CpuSignature::new(26, 0, 0)),
];

/// EAX of CPUID leaf 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CpuSignature(pub u32);

impl CpuSignature {
    /// Only the low four bits of `stepping` count.
    pub const fn new(family: u8, model: u8, stepping: u8) -> Self {
        let family = family as u32;
        let model = model as u32;
        let stepping = stepping as u32;
        let extended = family.saturating_sub(0xf);
        let high = extended << 20 | (model >> 4) << 16;
        Self(high | (family - extended) << 8 | (model & 0xf) << 4 | stepping & 0xf)
    }
}

/// Who launches the guest.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Vmm {
    /// QEMU on KVM, which puts the signature of its `-cpu` into RDX.
    Qemu(CpuSignature),
    /// Amazon EC2.
    Ec2,
    /// Google Compute Engine.
    Gce,
}

/// What a digest takes from the host, and not from any file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Machine {
    /// Who launches the guest.
    pub vmm: Vmm,
    /// The number of vCPUs.
    pub vcpus: u32,
    /// `SEV_FEATURES` in each VMSA. Bit 0 is SEV-SNP itself.
    pub features: u64,
}

impl Machine {
    pub(crate) fn vmsa(&self, entry: u32) -> PageBytes {
        let mut vmsa = digest::at_reset(entry);
        vmsa.sev_features = self.features.into();
        if let Vmm::Qemu(CpuSignature(signature)) = self.vmm {
            vmsa.rdx = signature.into();
        } else {
            vmsa.rdx = 0x600;
            vmsa.mxcsr = 0;
            vmsa.x87_fcw = 0;
        }
        if self.vmm == Vmm::Ec2 {
            vmsa.ss.attrib = 0x92;
            vmsa.tr.attrib = 0x83;
            if entry == RESET_VECTOR {
                vmsa.cs.attrib = 0x9a;
            }
        }
        if self.vmm == Vmm::Gce {
            vmsa.pat = 0x7_0106;
        }
        zerocopy::transmute!(vmsa)
    }

    /// The machines that differ from this one in one input.
    pub(crate) fn neighbours(self) -> impl Iterator<Item = Self> {
        const MAX_LIKELY_VCPUS: u32 = 512;
        let features = (0..u64::BITS).map(move |bit| self.features ^ 1 << bit);
        let vmms = CPU_TYPES.map(|(_, signature)| Vmm::Qemu(signature)).into_iter();
        (features.map(move |features| Self { features, ..self }))
            .chain(vmms.chain([Vmm::Ec2, Vmm::Gce]).map(move |vmm| Self { vmm, ..self }))
            .chain((1..=MAX_LIKELY_VCPUS).map(move |vcpus| Self { vcpus, ..self }))
    }
}
