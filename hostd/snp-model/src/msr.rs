//! The MSRs that KVM emulates, as far as Linux asks for them.

const APIC_BASE: u32 = 0x1b;
const MICROCODE_LEVEL: u32 = 0x8b;
const MTRR_CAPABILITIES: u32 = 0xfe;
const MTRR_DEFAULT_TYPE: u32 = 0x2ff;
const HWCR: u32 = 0xc001_0015;
const DECODE_CONFIGURATION: u32 = 0xc001_1029;

const APIC_ENABLED: u64 = 1 << 11;
const BOOT_PROCESSOR: u64 = 1 << 8;
const LFENCE_SERIALISES: u64 = 1 << 1;

/// These read as zero, and a write changes nothing: the platform's ID, machine checks, debug
/// controls, the MTRRs' ranges, performance counters, and AMD's configuration registers.
fn is_inert(number: u32) -> bool {
    matches!(
        number,
        0x17 | 0xce | 0x140 | 0x179 | 0x1a0 | 0x1d9 | 0x200..=0x26f
            | 0xc001_0000..=0xc001_0010 | 0xc001_001f | 0xc001_0055 | 0xc001_0058
            | 0xc001_0112..=0xc001_0114 | 0xc001_0140..=0xc001_0141 | 0xc001_1022 | 0xc001_102a
    )
}

pub(crate) struct Msrs {
    apic_base: u64,
    default_memory_type: u64,
    hwcr: u64,
}

impl Msrs {
    pub(crate) fn new(is_first: bool) -> Self {
        let apic_base =
            crate::apic::ADDRESS | APIC_ENABLED | (u64::from(is_first) * BOOT_PROCESSOR);
        Self { apic_base, default_memory_type: 0, hwcr: 0 }
    }

    /// Returns the MSR's value, or `None` for a #GP.
    pub(crate) fn access(&mut self, number: u32, written: Option<u64>) -> Option<u64> {
        let stored = match number {
            MTRR_DEFAULT_TYPE => &mut self.default_memory_type,
            HWCR => &mut self.hwcr,
            // So x2APIC cannot be turned on. Linux leaves it off where nothing remaps interrupts.
            APIC_BASE => {
                return Some(self.apic_base).filter(|it| written.is_none_or(|new| new == *it));
            }
            MICROCODE_LEVEL => return Some(0x0100_0065),
            MTRR_CAPABILITIES => return written.is_none().then_some(0x508),
            DECODE_CONFIGURATION => return Some(LFENCE_SERIALISES),
            _ => return is_inert(number).then_some(0),
        };
        *stored = written.unwrap_or(*stored);
        Some(*stored)
    }
}
