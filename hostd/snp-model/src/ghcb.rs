//! KVM's side of the GHCB protocol, version 2. The numbers are those of Linux's `asm/sev-common.h`
//! and `uapi/asm/svm.h`.
//!
//! The GHCB (guest-hypervisor communication block) is the shared page through which an SEV-SNP
//! guest makes requests of its host.

use rustix::io::Errno;

use crate::kvm_run::Exit;
use crate::memory::PageState;
use crate::tap::Source;
use crate::vm::Vm;
use crate::{Memory, PAGE_SIZE, Page, Result, apic, cpuid, io_apic, note, vmsa};

/// Versions 1 to 2, and the C-bit.
const SEV_INFO: u64 = 2 << 48 | 1 << 32 | 51 << 24;
/// SEV-SNP, and starting vCPUs.
const FEATURES: u64 = 0b11;

/// The low 12 bits of a request in the GHCB MSR. Except for `GHCB`, a response's code is its
/// request's plus one.
mod request {
    pub(super) const GHCB: u64 = 0;
    pub(super) const SEV_INFO: u64 = 0x002;
    pub(super) const CPUID: u64 = 0x004;
    pub(super) const REGISTER: u64 = 0x012;
    pub(super) const PAGE_STATE_CHANGE: u64 = 0x014;
    pub(super) const FEATURES: u64 = 0x080;
    pub(super) const TERMINATE: u64 = 0x100;
}

mod exit_code {
    pub(super) const WRITE_DR7: u64 = 0x37;
    pub(super) const CPUID: u64 = 0x72;
    pub(super) const IOIO: u64 = 0x7b;
    pub(super) const MSR: u64 = 0x7c;
    pub(super) const VMMCALL: u64 = 0x81;
    pub(super) const WBINVD: u64 = 0x89;
    pub(super) const MMIO_READ: u64 = 0x8000_0001;
    pub(super) const MMIO_WRITE: u64 = 0x8000_0002;
    pub(super) const NMI_COMPLETE: u64 = 0x8000_0003;
    pub(super) const PAGE_STATE_CHANGE: u64 = 0x8000_0010;
    pub(super) const GUEST_REQUEST: u64 = 0x8000_0011;
    pub(super) const EXTENDED_GUEST_REQUEST: u64 = 0x8000_0012;
    pub(super) const AP_CREATION: u64 = 0x8000_0013;
}

/// A field of the GHCB, by its offset.
#[derive(Clone, Copy)]
pub(crate) enum Field {
    Rax = 0x1f8,
    Rcx = 0x308,
    Rdx = 0x310,
    Rbx = 0x318,
    ExitCode = 0x390,
    Info1 = 0x398,
    Info2 = 0x3a0,
    Scratch = 0x3a8,
}

const VALID_BITMAP: u64 = 0x3f0;
const INJECT_GENERAL_PROTECTION: u64 = 0x8000_0b0d;
const CONSOLE_PORT: u16 = 0x3f8;
const PIC_PORTS: [u16; 6] = [0x20, 0x21, 0xa0, 0xa1, 0x4d0, 0x4d1];
/// The offset of a virtio device's features, and the bit of ACCESS_PLATFORM in their upper half.
const VIRTIO_FEATURES: (u64, u64) = (0x10, 0b10);

/// What the VMM was asked.
pub(crate) enum Pending {
    PortRead,
    MmioRead { address: u64, buffer: u64, size: usize },
    PageStateChangeByMsr,
    PageStateChanges { list: u64, entries: u16 },
}

/// A request, as it stood at the exit.
struct Request([u64; 128]);

impl Request {
    /// `None` unless the guest marked it as valid.
    fn get(&self, field: Field) -> Option<u64> {
        self.word(field as usize / 8)
    }

    fn word(&self, index: usize) -> Option<u64> {
        let valid = self.0[VALID_BITMAP as usize / 8 + index / 64];
        (valid >> (index % 64) & 1 != 0).then_some(self.0[index])
    }
}

/// Writes a field of the answer, and marks it as valid.
pub(crate) fn set(memory: &Memory, ghcb: u64, field: Field, value: u64) -> Option<()> {
    let valid: u128 = memory.read_shared(ghcb + VALID_BITMAP)?;
    memory.write_shared(ghcb + VALID_BITMAP, &(valid | 1 << (field as u64 / 8)))?;
    memory.write_shared(ghcb + field as u64, &value)
}

impl Vm {
    pub(crate) fn vmgexit(&mut self, index: usize) -> Result<Option<Exit>> {
        let vcpu = &mut self.vcpus[index];
        let msr = vcpu.ghcb_msr;
        self.memory.tap.record(Source::Ghcb, &msr.to_le_bytes());
        vcpu.ghcb_msr = match msr % PAGE_SIZE {
            request::GHCB => {
                return self.serve_ghcb(index, msr).ok_or_else(|| {
                    note(format_args!("the GHCB at {msr:#x} holds no request that KVM takes"));
                    Errno::INVAL
                });
            }
            request::SEV_INFO => SEV_INFO | 1,
            request::CPUID => {
                let register = (msr >> 30 & 3) as usize;
                let value = cpuid::answer(&vcpu.leaves, (msr >> 32) as u32, 0)[register];
                (u64::from(value) << 32 | msr & 0xffff_ffff) + 1
            }
            request::REGISTER => {
                vcpu.registered_ghcb = Some(msr - request::REGISTER);
                msr + 1
            }
            request::PAGE_STATE_CHANGE => return Ok(self.change_page_state_by_msr(index)),
            request::FEATURES => FEATURES << 12 | (request::FEATURES + 1),
            request::TERMINATE => return Ok(Some(Exit::Termination(msr))),
            _ => return Err(Errno::INVAL),
        };
        Ok(None)
    }

    /// Hands the VMM's answer to the guest. That may call for the VMM again.
    pub(crate) fn resume(&mut self, index: usize) -> Option<Exit> {
        let vcpu = &mut self.vcpus[index];
        match vcpu.pending.take()? {
            Pending::PortRead => {
                set(&self.memory, vcpu.ghcb_msr, Field::Rax, vcpu.run_page.port_answer())?;
            }
            Pending::MmioRead { address, buffer, size } => {
                let mut value = vcpu.run_page.mmio_answer();
                if self.quirks.no_access_platform
                    && address % 512 == VIRTIO_FEATURES.0
                    && value == 3
                {
                    value &= !VIRTIO_FEATURES.1;
                }
                self.memory.write_shared(buffer, &value.to_le_bytes()[..size])?;
            }
            Pending::PageStateChangeByMsr => self.answer_page_state_by_msr(index),
            Pending::PageStateChanges { list, entries } => {
                return self.continue_page_states(index, list, entries)?;
            }
        }
        None
    }

    /// `None` for a request that is malformed.
    fn serve_ghcb(&mut self, index: usize, ghcb: u64) -> Option<Option<Exit>> {
        self.vcpus[index].registered_ghcb.filter(|it| *it == ghcb)?;
        let request = Request(self.memory.read_shared(ghcb)?);
        for value in (0..VALID_BITMAP as usize / 8).filter_map(|it| request.word(it)) {
            self.memory.tap.record(Source::Ghcb, &value.to_le_bytes());
        }
        let [info1, info2] = [request.get(Field::Info1)?, request.get(Field::Info2)?];
        self.memory.write_shared(ghcb + VALID_BITMAP, &0_u128)?;
        self.answer(ghcb, [(Field::Info1, 0), (Field::Info2, 0)])?;

        let vcpu = &mut self.vcpus[index];
        match request.get(Field::ExitCode)? {
            exit_code::CPUID => {
                let [function, subleaf] = [request.get(Field::Rax)?, request.get(Field::Rcx)?];
                let values = cpuid::answer(&vcpu.leaves, function as u32, subleaf as u32);
                let fields = [Field::Rax, Field::Rbx, Field::Rcx, Field::Rdx];
                self.answer(ghcb, fields.into_iter().zip(values.map(u64::from)))?;
            }
            exit_code::MSR => {
                let written = match info1 {
                    0 => None,
                    _ => Some(
                        request.get(Field::Rdx)? << 32 | request.get(Field::Rax)? & 0xffff_ffff,
                    ),
                };
                let answer = match vcpu.msrs.access(request.get(Field::Rcx)? as u32, written) {
                    Some(value) => [(Field::Rax, value & 0xffff_ffff), (Field::Rdx, value >> 32)],
                    None => [(Field::Info1, 1), (Field::Info2, INJECT_GENERAL_PROTECTION)],
                };
                self.answer(ghcb, answer)?;
            }
            exit_code::IOIO => return self.port_io(index, ghcb, &request, info1),
            code @ (exit_code::MMIO_READ | exit_code::MMIO_WRITE) => {
                let size = Some(info2 as usize).filter(|size| (1..=8).contains(size))?;
                let is_write = code == exit_code::MMIO_WRITE;
                return self.mmio(index, info1, request.get(Field::Scratch)?, size, is_write);
            }
            exit_code::PAGE_STATE_CHANGE => {
                return self.change_page_states(index, request.get(Field::Scratch)?);
            }
            exit_code::GUEST_REQUEST => self.guest_request(ghcb, info1, info2)?,
            exit_code::EXTENDED_GUEST_REQUEST => {
                // Linux 6.12 leaves the table empty, but no key service knows a simulated chip.
                let table = self.firmware.chip().certificate_table();
                (table.len() as u64 <= request.get(Field::Rbx)? * PAGE_SIZE).then_some(())?;
                self.memory.write_shared(request.get(Field::Rax)?, &table[..])?;
                self.guest_request(ghcb, info1, info2)?;
            }
            exit_code::AP_CREATION => self.start_vcpu(info1, info2)?,
            exit_code::NMI_COMPLETE => vcpu.core.unmask_nmi = true,
            exit_code::VMMCALL => self.answer(ghcb, [(Field::Rax, u64::MAX)])?,
            exit_code::WBINVD | exit_code::WRITE_DR7 => {}
            _ => return None,
        }
        Some(None)
    }

    fn answer(&self, ghcb: u64, fields: impl IntoIterator<Item = (Field, u64)>) -> Option<()> {
        fields.into_iter().try_for_each(|(field, value)| set(&self.memory, ghcb, field, value))
    }

    fn port_io(
        &mut self,
        index: usize,
        ghcb: u64,
        request: &Request,
        info: u64,
    ) -> Option<Option<Exit>> {
        const READ: u64 = 1;
        const STRING: u64 = 4;
        (info & STRING == 0).then_some(())?;
        let port = (info >> 16) as u16;
        let size = (info >> 4 & 7) as u8;
        let data = if info & READ == 0 { Some(request.get(Field::Rax)?) } else { None };
        if let Some(data) = data {
            let source = if port == CONSOLE_PORT { Source::Console } else { Source::Ports };
            self.memory.tap.record(source, data.to_le_bytes().get(..size.into())?);
        }
        // KVM serves these itself, and no interrupt is routed to that controller.
        if PIC_PORTS.contains(&port) {
            return self.answer(ghcb, [(Field::Rax, 0)]).map(|()| None);
        }
        self.vcpus[index].pending = data.is_none().then_some(Pending::PortRead);
        Some(Some(Exit::Port { port, size, data }))
    }

    fn mmio(
        &mut self,
        index: usize,
        address: u64,
        buffer: u64,
        size: usize,
        is_write: bool,
    ) -> Option<Option<Exit>> {
        let data = if is_write { Some(self.memory.read_shared::<u64>(buffer)?) } else { None };
        if let Some(data) = data {
            self.memory.tap.record(Source::Mmio, &data.to_le_bytes()[..size]);
        }
        let offset = address % PAGE_SIZE;
        let written = data.map(|it| it as u32);
        let value = match (address - offset, self.events.get(&address)) {
            (apic::ADDRESS, _) => self.access_apic(index, offset, written),
            (io_apic::ADDRESS, _) => self.io_apic.access(offset, written, &mut self.vcpus),
            (_, Some(event)) if is_write => {
                return rustix::io::write(event, &1_u64.to_ne_bytes()).ok().map(|_| None);
            }
            _ => {
                self.vcpus[index].pending =
                    (!is_write).then_some(Pending::MmioRead { address, buffer, size });
                return Some(Some(Exit::Mmio { address, size: size as u32, data }));
            }
        };
        self.memory.write_shared(buffer, &value).map(|()| None)
    }

    fn guest_request(&mut self, ghcb: u64, request: u64, response: u64) -> Option<()> {
        if let Some(address) = self.quirks.swapped_page.take() {
            self.memory.set_state(address, PageState::Assigned);
        }
        match self.firmware.guest_request(&self.memory.read_shared(request)?) {
            Ok(page) => self.memory.write_shared(response, &page),
            Err(status) => self.answer(ghcb, [(Field::Info2, status.0.into())]),
        }
    }

    /// As in Linux 6.12, this does not make a vCPU runnable that is not.
    fn start_vcpu(&mut self, request: u64, address: u64) -> Option<()> {
        const CREATE: u32 = 1;
        let is_valid = request as u32 == CREATE
            && self.memory.state(address) == Some(PageState::Vmsa)
            && self.memory.read_private(address + vmsa::FEATURES) == self.features;
        let state: Page = self.memory.read_private(address).filter(|_| is_valid)?;
        self.vcpus.get_mut((request >> 32) as usize)?.next_vmsa = Some(Box::new(state));
        Some(())
    }
}
