//! The table from which an SEV-SNP guest answers its own CPUID, once the firmware has checked it.

use anyhow::ensure;
use kvm_bindings::{KVM_CPUID_FLAG_SIGNIFCANT_INDEX, kvm_cpuid_entry2};
use sealroom_boot_layout::memory::{C_BIT, PageBytes};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const MAX_ENTRIES: usize = 64;
const HEADER_BYTES: usize = 16;
const XSAVE_LEAF: u32 = 0xd;
/// The size of the XSAVE area with x87 state alone, from which the guest works out the others.
const SMALLEST_XSAVE_AREA: u32 = 0x240;
const ENCRYPTION_LEAF: u32 = 0x8000_001f;

/// Linux's `struct snp_cpuid_fn`.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Entry {
    eax_in: u32,
    ecx_in: u32,
    xcr0_in: u64,
    xss_in: u64,
    out: [u32; 4],
    reserved: u64,
}

pub(super) fn of(leaves: &[kvm_cpuid_entry2]) -> anyhow::Result<PageBytes> {
    let c_bit = leaves
        .iter()
        .find(|leaf| leaf.function == ENCRYPTION_LEAF)
        .map_or(0, |leaf| leaf.ebx & 0x3f);
    ensure!(
        c_bit == C_BIT.ilog2(),
        "the image's page tables expect the C-bit at {}, and KVM reports {c_bit}",
        C_BIT.ilog2()
    );

    let entry = |leaf: &kvm_cpuid_entry2| {
        let ecx_in = if leaf.flags & KVM_CPUID_FLAG_SIGNIFCANT_INDEX != 0 { leaf.index } else { 0 };
        let mut entry = Entry {
            eax_in: leaf.function,
            ecx_in,
            out: [leaf.eax, leaf.ebx, leaf.ecx, leaf.edx],
            ..Entry::default()
        };
        if leaf.function == XSAVE_LEAF && ecx_in < 2 {
            entry.xcr0_in = 1;
            entry.out[1] = SMALLEST_XSAVE_AREA;
        }
        entry
    };
    // The guest takes a missing leaf for zeros.
    let entries: Vec<_> = leaves.iter().map(entry).filter(|entry| entry.out != [0; 4]).collect();
    ensure!(
        entries.len() <= MAX_ENTRIES,
        "the CPUID page holds {MAX_ENTRIES} leaves, and KVM reports {}",
        entries.len()
    );
    let mut page = [0; size_of::<PageBytes>()];
    let count = u32::try_from(entries.len())?;
    page[..4].copy_from_slice(&count.to_le_bytes());
    page[HEADER_BYTES..][..entries.as_bytes().len()].copy_from_slice(entries.as_bytes());
    Ok(page)
}

/// Each register that differs between the page that was `offered` and the one that the firmware left.
pub(super) fn corrections(offered: &PageBytes, taken: &PageBytes) -> Vec<String> {
    let entries = |page: &PageBytes| -> Vec<Entry> {
        let chunks = page[HEADER_BYTES..].chunks_exact(size_of::<Entry>()).take(MAX_ENTRIES);
        chunks.filter_map(|bytes| Entry::read_from_bytes(bytes).ok()).collect()
    };
    let mut corrections = Vec::new();
    for (Entry { eax_in, ecx_in, out, .. }, taken) in
        entries(offered).into_iter().zip(entries(taken))
    {
        for ((name, old), new) in ["EAX", "EBX", "ECX", "EDX"].into_iter().zip(out).zip(taken.out) {
            if old != new {
                corrections
                    .push(format!("CPUID {eax_in:#x}.{ecx_in} {name} from {old:#x} to {new:#x}"));
            }
        }
    }
    corrections
}
