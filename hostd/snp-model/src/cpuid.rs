//! What KVM reports of an EPYC, and the firmware's check of a CPUID page.

use kvm_bindings::{KVM_CPUID_FLAG_SIGNIFCANT_INDEX, kvm_cpuid_entry2};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Page, Quirks};

const AUTHENTIC_AMD: [u32; 3] = [0x6874_7541, 0x444d_4163, 0x6974_6e65];
const INDEXED: [u32; 4] = [7, 0xb, 0xd, 0x8000_001d];
const X87_XSAVE_BYTES: u32 = 0x240;
const MAX_PAGE_ENTRIES: usize = 64;

const TSC_DEADLINE: u32 = 1 << 24;
const TSC_ADJUST: u32 = 1 << 1;
const FAST_SHORT_MOVES: u32 = 1 << 4;
const VIRTUAL_SSBD: u32 = 1 << 25;

/// The CPU emulator that runs the guest lacks XSAVE, AVX, SHA and PCID, so those are left out.
pub(crate) fn supported(
    [family, model, stepping]: [u8; 3],
    quirks: &Quirks,
) -> Vec<kvm_cpuid_entry2> {
    let [family, model, stepping] = [family, model, stepping].map(u32::from);
    let signature =
        (family - 0xf) << 20 | (model >> 4) << 16 | 0xf00 | (model & 0xf) << 4 | stepping;
    let is_milan = (family, model >> 4) == (0x19, 0);
    let (five_levels, address_bits) = if is_milan { (0, 0x30_3030) } else { (1 << 16, 0x34_3934) };
    // KVM claims for Turin that it is not subject to transient scheduler attacks (TSA), which the
    // firmware does not confirm.
    let not_affected = if family == 0x1a { 0b110 } else { 0 };
    let [b, c, d] = AUTHENTIC_AMD;
    let leaves = [
        (0, 0, [0x10, b, c, d]),
        // SSE 4.2, AES, PCLMUL, MOVBE, x2APIC and RDRAND.
        (1, 0, [signature, 0x800, 0x42f8_2203, 0x078b_fbff]),
        // The APIC's timer always runs.
        (6, 0, [4, 0, 0, 0]),
        // FSGSBASE, TSC_ADJUST, SMEP and SMAP, and Intel's flags for speculation controls.
        (7, 0, [0, 0x0010_0082 | u32::from(!quirks.no_fsgsbase), five_levels, 0xac00_0010]),
        (0xb, 0, [0; 4]),
        (0xd, 0, [3, 0x340, 0x340, 0]),
        (0xd, 1, [2, 0x340, 0, 0]),
        (0x4000_0000, 0, [0x4000_0001, 0x4b4d_564b, 0x564b_4d56, 0x4d]),
        (0x8000_0000, 0, [0x8000_0022, b, c, d]),
        // Long mode, NX, 1 GiB pages, RDTSCP, SVM and topology extensions.
        (0x8000_0001, 0, [signature, 0x4000_0000, 0x0040_0377, 0x2dd3_fbff]),
        // Caches.
        (0x8000_0005, 0, [0xff40_ff40, 0xff40_ff40, 0x2008_0140, 0x2008_0140]),
        (0x8000_0006, 0, [0x4800_2200, 0x6800_4200, 0x0200_6140, 0x0800_9140]),
        // An invariant TSC.
        (0x8000_0007, 0, [0, 0, 0, 0x100]),
        (0x8000_0008, 0, [address_bits, 0x1302_d004, 0x707f, 0]),
        (0x8000_001d, 0, [0x4121, 0x01c0_003f, 0x3f, 0]),
        (0x8000_001d, 1, [0x4122, 0x01c0_003f, 0x3f, 0]),
        (0x8000_001d, 2, [0x4143, 0x01c0_003f, 0x3ff, 2]),
        (0x8000_001d, 3, [0x3_c163, 0x03c0_003f, 0x7fff, 1]),
        (0x8000_001e, 0, [0; 4]),
        // SEV, SEV-ES, SEV-SNP and coherent caches; the C-bit; the ASIDs.
        (0x8000_001f, 0, [0x41a, quirks.c_bit.unwrap_or(51), 509, 100]),
        (0x8000_0021, 0, [0x1800_0245, 0, not_affected, 0]),
    ];
    let extra = (2..2 + quirks.extra_leaves).map(|index| (0xd, index, [0x100, 0x240, 0, 0]));
    // KVM lists many leaves that are all zeros, which would overflow the page.
    let empty = (0x8000_0100..0x8000_0140).map(|function| (function, 0, [0; 4]));
    let entry = |(function, index, [eax, ebx, ecx, edx]): (u32, u32, [u32; 4])| kvm_cpuid_entry2 {
        function,
        index,
        flags: if INDEXED.contains(&function) { KVM_CPUID_FLAG_SIGNIFCANT_INDEX } else { 0 },
        eax,
        ebx,
        ecx,
        edx,
        ..Default::default()
    };
    leaves.into_iter().chain(extra).chain(empty).map(entry).collect()
}

/// KVM's answer to a guest: EAX, EBX, ECX and EDX.
pub(crate) fn answer(leaves: &[kvm_cpuid_entry2], function: u32, index: u32) -> [u32; 4] {
    let is_wanted = |it: &&kvm_cpuid_entry2| {
        it.function == function
            && (it.flags & KVM_CPUID_FLAG_SIGNIFCANT_INDEX == 0 || it.index == index)
    };
    leaves.iter().find(is_wanted).map_or([0; 4], |it| [it.eax, it.ebx, it.ecx, it.edx])
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Entry {
    function: u32,
    index: u32,
    xcr0: u64,
    xss: u64,
    eax: u32,
    ebx: u32,
    ecx: u32,
    edx: u32,
    reserved: u64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Table {
    count: u32,
    reserved: [u32; 3],
    entries: [Entry; 85],
}

/// Returns whether the firmware accepts `page`, and corrects refused values in place. It knows only
/// the bits that other VMMs are known to clear.
pub(crate) fn check_page(page: &mut Page) -> bool {
    let mut table: Table = zerocopy::transmute!(*page);
    let count = table.count as usize;
    for entry in table.entries.iter_mut().take(count) {
        match (entry.function, entry.index) {
            (1, _) => entry.ecx &= !TSC_DEADLINE,
            (7, 0) => {
                entry.ebx &= !TSC_ADJUST;
                entry.edx &= FAST_SHORT_MOVES;
            }
            (0xd, 0 | 1) => {
                entry.xcr0 = 1;
                entry.xss = 0;
                entry.ebx = X87_XSAVE_BYTES;
            }
            (0x8000_0008, _) => entry.ebx &= !VIRTUAL_SSBD,
            (0x8000_0021, _) => entry.ecx = 0,
            _ => {}
        }
    }
    let given = std::mem::replace(page, zerocopy::transmute!(table));
    count <= MAX_PAGE_ENTRIES && given == *page
}
