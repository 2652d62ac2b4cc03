//! `struct kvm_run`, through which the VMM learns of an exit and answers it.
#![allow(unsafe_code, reason = "the structure is a union in memory that the VMM maps too")]

use std::os::fd::OwnedFd;

use kvm_bindings::{
    KVM_EXIT_HYPERCALL, KVM_EXIT_IO, KVM_EXIT_MEMORY_FAULT, KVM_EXIT_MMIO, KVM_EXIT_SHUTDOWN,
    KVM_EXIT_SYSTEM_EVENT, KVM_MEMORY_EXIT_FLAG_PRIVATE, KVM_SYSTEM_EVENT_SEV_TERM, kvm_run,
};
use rustix::io::Errno;
use vm_memory::{FileOffset, MmapRegion};
use zerocopy::FromZeros;

use crate::page_state::MAP_GPA_RANGE;
use crate::{PAGE_SIZE, Result};

pub(crate) const RUN_BYTES: usize = size_of::<Shared>().next_multiple_of(PAGE_SIZE as usize);
const MAP_PRIVATE: u64 = 1 << 4;

/// What KVM leaves to the VMM.
pub(crate) enum Exit {
    /// With `data`, it is a write.
    Port {
        port: u16,
        size: u8,
        data: Option<u64>,
    },
    /// With `data`, it is a write.
    Mmio {
        address: u64,
        size: u32,
        data: Option<u64>,
    },
    PageStateChange {
        address: u64,
        pages: u64,
        is_private: bool,
    },
    MemoryFault {
        address: u64,
        is_private: bool,
    },
    /// With the GHCB MSR.
    Termination(u64),
    Shutdown,
}

#[repr(C)]
struct Shared {
    run: kvm_run,
    port_data: u64,
}

pub(crate) struct RunPage(MmapRegion);

impl RunPage {
    pub(crate) fn map(vcpu: &OwnedFd) -> Result<Self> {
        let file = FileOffset::new(rustix::io::dup(vcpu)?.into(), 0);
        MmapRegion::from_file(file, RUN_BYTES).map(Self).map_err(|_| Errno::NOMEM)
    }

    fn shared(&mut self) -> &mut Shared {
        // SAFETY: the mapping is aligned and large enough, and any bytes are a valid `Shared`. The
        // VMM uses it only on the thread that is now inside KVM_RUN.
        unsafe { &mut *self.0.as_ptr().cast() }
    }

    /// Writes the exit, and returns the result of `KVM_RUN`.
    pub(crate) fn report(&mut self, exit: Exit) -> Result<()> {
        let Shared { run, port_data } = self.shared();
        let details = &mut run.__bindgen_anon_1;
        run.exit_reason = match exit {
            Exit::Port { port, size, data } => {
                details.io.direction = data.is_some().into();
                details.io.size = size;
                details.io.port = port;
                details.io.count = 1;
                details.io.data_offset = std::mem::offset_of!(Shared, port_data) as u64;
                *port_data = data.unwrap_or_default();
                KVM_EXIT_IO
            }
            Exit::Mmio { address, size, data } => {
                details.mmio.phys_addr = address;
                details.mmio.len = size;
                details.mmio.is_write = data.is_some().into();
                details.mmio.data = data.unwrap_or_default().to_le_bytes();
                KVM_EXIT_MMIO
            }
            Exit::PageStateChange { address, pages, is_private } => {
                details.hypercall.nr = MAP_GPA_RANGE;
                details.hypercall.args =
                    [address, pages, u64::from(is_private) * MAP_PRIVATE, 0, 0, 0];
                // A VMM that forgets to answer must not seem to succeed.
                details.hypercall.ret = u64::MAX;
                KVM_EXIT_HYPERCALL
            }
            Exit::MemoryFault { address, is_private } => {
                details.memory_fault.flags =
                    (u32::from(is_private) * KVM_MEMORY_EXIT_FLAG_PRIVATE).into();
                details.memory_fault.gpa = address & !(PAGE_SIZE - 1);
                details.memory_fault.size = PAGE_SIZE;
                KVM_EXIT_MEMORY_FAULT
            }
            Exit::Termination(request) => {
                let mut data = <[u64; 16]>::new_zeroed();
                data[0] = request;
                details.system_event.type_ = KVM_SYSTEM_EVENT_SEV_TERM;
                details.system_event.ndata = 1;
                details.system_event.__bindgen_anon_1.data = data;
                KVM_EXIT_SYSTEM_EVENT
            }
            Exit::Shutdown => KVM_EXIT_SHUTDOWN,
        };
        crate::require(run.exit_reason != KVM_EXIT_MEMORY_FAULT, Errno::FAULT)
    }

    pub(crate) fn port_answer(&mut self) -> u64 {
        self.shared().port_data
    }

    pub(crate) fn mmio_answer(&mut self) -> u64 {
        // SAFETY: any bytes are valid for it.
        u64::from_le_bytes(unsafe { self.shared().run.__bindgen_anon_1.mmio.data })
    }

    pub(crate) fn has_hypercall_succeeded(&mut self) -> bool {
        // SAFETY: any bytes are valid for it.
        unsafe { self.shared().run.__bindgen_anon_1.hypercall.ret == 0 }
    }
}
