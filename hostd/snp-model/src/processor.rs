//! What an SEV-SNP processor does that an ordinary one does not: #VC, PVALIDATE and RMPADJUST.

use rustix::io::Errno;

use crate::kvm_run::Exit;
use crate::memory::PageState;
use crate::tap::Source;
use crate::vm::Vm;
use crate::{Memory, PAGE_SIZE, Page, Result, note};

/// How many basic blocks a vCPU runs in one time slice.
const SLICE_BLOCKS: i32 = 20_000;
const NONE: i32 = -1;

const C_BIT: u64 = 1 << 51;
const FRAME_BITS: u64 = (C_BIT - 1) & !(PAGE_SIZE - 1);
const LARGE_PAGE_SIZE: u64 = 2 << 20;
const CARRY: u64 = 1;
const INTERRUPTS_ON: u64 = 1 << 9;
const FIVE_LEVELS: u64 = 1 << 12;

const GENERAL_PROTECTION: i32 = 13;
const PAGE_FAULT: i32 = 14;
const VC: i32 = 29;

const GHCB_MSR: u32 = 0xc001_0130;
const SEV_STATUS_MSR: u32 = 0xc001_0131;
const SEV_AND_SEV_ES: u64 = 0b11;
/// SPEC_CTRL and PRED_CMD, which KVM passes through.
const SPECULATION_MSRS: [u32; 2] = [0x48, 0x49];
const MSR_INSTRUCTION_BYTES: u64 = 2;

const FAIL_INPUT: u64 = 1;
const FAIL_SIZE_MISMATCH: u64 = 6;
const RMPADJUST_VMSA: u64 = 1 << 16;
/// A page that was just validated holds noise, never zeros.
const NOISE: Page = [0xa5; _];

/// Why the emulator has stopped. The rest are SVM's exit codes.
mod stop {
    pub(super) const RDPMC: u32 = 0x6f;
    pub(super) const IOIO: u32 = 0x7b;
    pub(super) const MSR: u32 = 0x7c;
    pub(super) const PREEMPTED: u32 = 0x1000;
    pub(super) const HALTED: u32 = 0x1001;
    pub(super) const SHUTDOWN: u32 = 0x1002;
    pub(super) const MEMORY_FAULT: u32 = 0x1003;
    pub(super) const VMGEXIT: u32 = 0x1004;
    pub(super) const PVALIDATE: u32 = 0x1005;
    pub(super) const RMPADJUST: u32 = 0x1006;
}

/// What passes between this SEV-SNP model and the CPU emulator at each run. It is `struct core` in `emulator/cpu.c`.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Core {
    rax: u64,
    rcx: u64,
    rdx: u64,
    rip: u64,
    rflags: u64,
    cr3: u64,
    cr4: u64,
    /// The instruction's length, whether it writes an MSR, or the faulting address with its C-bit.
    detail: u64,
    cpl: u32,
    stop: u32,
    error_code: u32,
    /// An exception to deliver before the next instruction.
    exception: i32,
    /// A pending interrupt, which the emulator clears on delivery.
    interrupt: i32,
    budget: i32,
    nmi: bool,
    pub(crate) unmask_nmi: bool,
    flush_tlb: bool,
}

/// An x86-64 core that stops at each instruction that SEV-SNP treats specially.
pub trait Emulator: Send {
    /// Adds both sides of a region of memory.
    ///
    /// # Safety
    ///
    /// Both must stay mapped for `size` bytes.
    #[expect(unsafe_code, reason = "the emulator keeps the addresses")]
    unsafe fn map(&mut self, address: u64, size: u64, private: *mut u8, shared: *mut u8) -> bool;
    /// Gives a vCPU the state in `vmsa`.
    fn load(&mut self, vcpu: usize, vmsa: &Page, core: &mut Core);
    /// Runs a vCPU until it needs the model, or its budget is spent.
    fn run(&mut self, vcpu: usize, core: &mut Core, memory: &mut Memory);
}

impl Core {
    /// Whether the vCPU has used up its time slice. If so, this starts the next one.
    pub(crate) fn end_time_slice(&mut self) -> bool {
        let is_over = self.stop == stop::PREEMPTED;
        if is_over {
            self.budget = SLICE_BLOCKS;
        }
        is_over
    }

    fn raise(&mut self, vector: i32, error_code: u32) {
        self.exception = vector;
        self.error_code = error_code;
    }

    /// The guest-physical address of `address`, with its C-bit.
    fn translate(&self, address: u64, memory: &Memory) -> Option<u64> {
        const PRESENT: u64 = 1;
        const LEAF: u64 = 1 << 7;
        let mut entry = self.cr3;
        let mut shift = if self.cr4 & FIVE_LEVELS == 0 { 39 } else { 48 };
        loop {
            entry = memory.read_private((entry & FRAME_BITS) + (address >> shift & 511) * 8)?;
            (entry & PRESENT != 0).then_some(())?;
            if shift == 12 || entry & LEAF != 0 {
                let within = (1 << shift) - 1;
                return Some(
                    entry & (C_BIT | FRAME_BITS) & !within | address & within & FRAME_BITS,
                );
            }
            shift -= 9;
        }
    }
}

impl Vm {
    pub(crate) fn is_awake(&mut self, index: usize) -> bool {
        let vcpu = &mut self.vcpus[index];
        let is_interrupted = vcpu.apic.pending().is_some() && vcpu.core.rflags & INTERRUPTS_ON != 0;
        vcpu.is_runnable
            && (!vcpu.is_halted || is_interrupted || vcpu.apic.has_nmi || vcpu.next_vmsa.is_some())
    }

    /// Runs a vCPU up to its next special instruction, and carries that out.
    pub(crate) fn step(&mut self, index: usize) -> Result<Option<Exit>> {
        let emulator = self.emulator.as_mut().ok_or(Errno::NOSYS)?;
        let vcpu = &mut self.vcpus[index];
        let core = &mut vcpu.core;
        if let Some(vmsa) = vcpu.next_vmsa.take() {
            *core = Core { exception: NONE, ..Core::default() };
            emulator.load(index, &vmsa, core);
        }
        let offered = vcpu.apic.pending();
        core.interrupt = offered.map_or(NONE, i32::from);
        core.nmi |= std::mem::take(&mut vcpu.apic.has_nmi);
        core.flush_tlb = std::mem::take(&mut self.memory.is_tlb_stale);
        emulator.run(index, core, &mut self.memory);
        self.memory.flush_tap();
        if let Some(vector) = offered.filter(|_| core.interrupt == NONE) {
            vcpu.apic.acknowledge(vector);
        }

        vcpu.is_halted = core.stop == stop::HALTED;
        match core.stop {
            stop::PREEMPTED | stop::HALTED => {}
            stop::SHUTDOWN => {
                note(format_args!("vCPU {index} shut down at {:#x}", core.rip));
                return Ok(Some(Exit::Shutdown));
            }
            stop::MEMORY_FAULT => return Ok(Some(memory_fault(core.detail))),
            stop::VMGEXIT => {
                core.rip += core.detail;
                return self.vmgexit(index);
            }
            // No workload has the right to a port or a counter, and that check comes before the intercept.
            stop::IOIO | stop::RDPMC | stop::PVALIDATE | stop::RMPADJUST if core.cpl != 0 => {
                core.raise(GENERAL_PROTECTION, 0);
            }
            stop::PVALIDATE | stop::RMPADJUST => return self.change_rmp(index),
            stop::MSR => self.access_msr(index),
            exit_code => core.raise(VC, exit_code),
        }
        Ok(None)
    }

    fn access_msr(&mut self, index: usize) {
        let vcpu = &mut self.vcpus[index];
        let core = &mut vcpu.core;
        let written = (core.detail != 0).then_some(core.rdx << 32 | core.rax & 0xffff_ffff);
        let value = match core.rcx as u32 {
            GHCB_MSR => {
                vcpu.ghcb_msr = written.unwrap_or(vcpu.ghcb_msr);
                vcpu.ghcb_msr
            }
            SEV_STATUS_MSR => SEV_AND_SEV_ES | self.features.unwrap_or_default() << 2,
            number if SPECULATION_MSRS.contains(&number) => 0,
            _ => return core.raise(VC, stop::MSR),
        };
        if written.is_none() {
            core.rax = value & 0xffff_ffff;
            core.rdx = value >> 32;
        }
        core.rip += MSR_INSTRUCTION_BYTES;
    }

    fn change_rmp(&mut self, index: usize) -> Result<Option<Exit>> {
        let core = &mut self.vcpus[index].core;
        let Some(marked) = core.translate(core.rax, &self.memory) else {
            // Early in its start, Linux maps memory on demand.
            core.detail = core.rax;
            core.raise(PAGE_FAULT, 0);
            return Ok(None);
        };
        if marked & C_BIT == 0 {
            note(format_args!(
                "{:#x} is not mapped with the C-bit, so it has no RMP entry",
                core.rax
            ));
            core.raise(GENERAL_PROTECTION, 0);
            return Ok(None);
        }
        let address = marked & !C_BIT;
        let Some(state) = self.memory.state(address).filter(|it| *it != PageState::Shared) else {
            return Ok(Some(memory_fault(marked)));
        };
        core.rip += core.detail;
        core.rflags &= !CARRY;
        core.rax = 0;
        let was_valid = state != PageState::Assigned;
        if core.rcx & 1 != 0 {
            let is_aligned = address.is_multiple_of(LARGE_PAGE_SIZE);
            core.rax = if is_aligned { FAIL_SIZE_MISMATCH } else { FAIL_INPUT };
        } else if core.stop == stop::RMPADJUST {
            let is_vmsa = core.rdx & RMPADJUST_VMSA != 0;
            match (was_valid, is_vmsa) {
                (false, _) => core.rax = FAIL_INPUT,
                (true, true) => self.memory.set_state(address, PageState::Vmsa),
                (true, false) => self.memory.set_state(address, PageState::Validated),
            }
        } else if was_valid == (core.rdx & 1 != 0) {
            core.rflags |= CARRY;
        } else if was_valid {
            self.memory.set_state(address, PageState::Assigned);
        } else {
            self.memory.set_state(address, PageState::Validated);
            self.memory.tap.record(Source::Validations, &address.to_le_bytes());
            self.memory.write_private(address, &NOISE).ok_or(Errno::FAULT)?;
        }
        Ok(None)
    }
}

/// A correct guest asks before it uses the other side of a page.
fn memory_fault(marked: u64) -> Exit {
    let address = marked & !C_BIT;
    let is_private = marked & C_BIT != 0;
    let how = if is_private { "with" } else { "without" };
    note(format_args!("the guest used {address:#x} {how} the C-bit, against the RMP"));
    Exit::MemoryFault { address, is_private }
}
