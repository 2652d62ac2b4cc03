//! A guest's requests to make pages private or shared. KVM passes each on to the VMM.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::PAGE_SIZE;
use crate::ghcb::{self, Field, Pending};
use crate::kvm_run::Exit;
use crate::vm::Vm;

/// The hypercall that the VMM sees.
pub(crate) const MAP_GPA_RANGE: u64 = 12;

const FRAME_BITS: u64 = 0x000f_ffff_ffff_f000;
const TO_PRIVATE: u64 = 1;
const MSR_SUCCESS: u64 = 0x015;
const MSR_FAILURE: u64 = 0xffff_ffff_0000_0015;
const LIST_FAILURE: u64 = 0x100 << 32;

/// The entries follow the header. `last` is the index of the last one, inclusive.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    next: u16,
    last: u16,
    reserved: u32,
}

/// The MSR protocol and a list's entries put the frame and the direction in the same bits.
fn exit(entry: u64, pages: u64) -> Exit {
    let is_private = entry >> 52 & 0xf == TO_PRIVATE;
    Exit::PageStateChange { address: entry & FRAME_BITS, pages, is_private }
}

impl Vm {
    pub(crate) fn change_page_state_by_msr(&mut self, index: usize) -> Option<Exit> {
        let vcpu = &mut self.vcpus[index];
        if !self.exits_on_page_state_change {
            vcpu.ghcb_msr = MSR_FAILURE;
            return None;
        }
        vcpu.pending = Some(Pending::PageStateChangeByMsr);
        Some(exit(vcpu.ghcb_msr, 1))
    }

    pub(crate) fn answer_page_state_by_msr(&mut self, index: usize) {
        let vcpu = &mut self.vcpus[index];
        let is_done = vcpu.run_page.has_hypercall_succeeded();
        vcpu.ghcb_msr = if is_done { MSR_SUCCESS } else { MSR_FAILURE };
    }

    /// Passes on the list's next run of adjacent pages. `None` for a list that is malformed.
    pub(crate) fn change_page_states(&mut self, index: usize, list: u64) -> Option<Option<Exit>> {
        if !self.exits_on_page_state_change {
            return self.fail_page_states(index);
        }
        let Header { next, last, .. } = self.memory.read_shared(list)?;
        if next > last {
            return Some(None);
        }
        let entry = |number: u16| self.memory.read_shared::<u64>(list + 8 + u64::from(number) * 8);
        let first = entry(next)?;
        let pages = if first >> 56 & 1 == 0 { 1 } else { 512 };
        let is_adjacent = |number: &u16| {
            entry(*number) == Some(first + u64::from(number - next) * pages * PAGE_SIZE)
        };
        let entries = (next..=last).take_while(is_adjacent).count() as u16;
        self.vcpus[index].pending = Some(Pending::PageStateChanges { list, entries });
        Some(Some(exit(first, u64::from(entries) * pages)))
    }

    pub(crate) fn continue_page_states(
        &mut self,
        index: usize,
        list: u64,
        entries: u16,
    ) -> Option<Option<Exit>> {
        if !self.vcpus[index].run_page.has_hypercall_succeeded() {
            return self.fail_page_states(index);
        }
        let header: Header = self.memory.read_shared(list)?;
        self.memory.write_shared(list, &Header { next: header.next + entries, ..header })?;
        self.change_page_states(index, list)
    }

    fn fail_page_states(&self, index: usize) -> Option<Option<Exit>> {
        ghcb::set(&self.memory, self.vcpus[index].ghcb_msr, Field::Info2, LIST_FAILURE)
            .map(|()| None)
    }
}
