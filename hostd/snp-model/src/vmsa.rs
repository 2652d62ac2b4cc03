//! The VMSA (VM save area, a vCPU's measured initial state) that KVM builds from a vCPU's
//! registers, as `sev_es_sync_vmsa` does.

use kvm_bindings::{kvm_dtable, kvm_regs, kvm_segment, kvm_sregs};

use crate::Page;

/// The offset of the SEV features.
pub(crate) const FEATURES: u64 = 0x3b0;

const EFER_SVME: u64 = 1 << 12;
const CR4_MCE: u64 = 1 << 6;
const CR0_NO_CACHE: u64 = 0x6000_0000;

/// The offsets are those of `struct sev_es_save_area`.
pub(crate) fn of(special: &kvm_sregs, general: &kvm_regs, features: u64) -> Page {
    let mut page = [0; _];
    let table = |it: kvm_dtable| kvm_segment {
        base: it.base,
        limit: it.limit.into(),
        ..Default::default()
    };
    let kvm_sregs { es, cs, ss, ds, fs, gs, gdt, ldt, idt, tr, .. } = *special;
    let segments = [es, cs, ss, ds, fs, gs, table(gdt), ldt, table(idt), tr];
    for (place, segment) in page.chunks_exact_mut(16).zip(segments) {
        place.copy_from_slice(&encode(segment));
    }
    let kvm_regs { rax, rbx, rcx, rdx, rsi, rdi, rsp, rbp, rip, rflags, .. } = *general;
    for (offset, value) in [
        (0xd0, special.efer | EFER_SVME),
        (0x148, special.cr4 | CR4_MCE),
        (0x150, special.cr3),
        (0x158, special.cr0 & !CR0_NO_CACHE),
        (0x160, 0x400),       // DR7
        (0x168, 0xffff_0ff0), // DR6
        (0x170, rflags | 2),
        (0x178, rip),
        (0x1d8, rsp),
        (0x1f8, rax),
        (0x240, special.cr2),
        (0x268, 0x0007_0406_0007_0406), // PAT
        (0x308, rcx),
        (0x310, rdx),
        (0x318, rbx),
        (0x328, rbp),
        (0x330, rsi),
        (0x338, rdi),
        (FEATURES as usize, features),
        (0x3e8, 1),      // XCR0
        (0x408, 0x1f80), // MXCSR
        (0x410, 0x37f),  // The x87 control word
    ] {
        page[offset..][..8].copy_from_slice(&u64::to_le_bytes(value));
    }
    page
}

fn encode(it: kvm_segment) -> Vec<u8> {
    let attributes = [
        it.type_ | it.s << 4 | it.dpl << 5 | (it.present & !it.unusable) << 7,
        it.avl | it.l << 1 | it.db << 2 | it.g << 3,
    ];
    [&it.selector.to_le_bytes()[..], &attributes, &it.limit.to_le_bytes(), &it.base.to_le_bytes()]
        .concat()
}
