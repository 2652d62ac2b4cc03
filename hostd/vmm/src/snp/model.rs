//! A strict model of KVM's SEV-SNP interface, after Linux 6.12's `sev.c`, `svm.c`, `guest_memfd.c`
//! and `kvm_main.c`, with a firmware that measures.
//!
//! It reads each command at the offsets of the kernel's headers, and shares no code with the digest
//! that it is compared with.
#![allow(unsafe_code, reason = "it reads the VMM's memory, as the kernel does")]
#![allow(clippy::cast_possible_truncation, reason = "so does the kernel")]

use std::cell::{RefCell, RefMut};
use std::collections::BTreeSet;
use std::io;
use std::os::fd::RawFd;
use std::rc::Rc;

use kvm_bindings::{
    kvm_cpuid_entry2, kvm_create_guest_memfd, kvm_enable_cap, kvm_memory_attributes, kvm_regs,
    kvm_segment, kvm_sev_cmd, kvm_sregs, kvm_userspace_memory_region2,
};
use libc::{EAGAIN, EBUSY, EEXIST, EINVAL, EIO, EPERM};
use sha2::{Digest, Sha384};

use crate::kvm::{Vcpu, Vm};

const PAGE: u64 = 4096;
pub(super) const INIT2: u32 = 22;
pub(super) const START: u32 = 100;
pub(super) const UPDATE: u32 = 101;
pub(super) const FINISH: u32 = 102;

#[derive(Clone, Default)]
pub(super) struct Model(Rc<RefCell<State>>);

/// How this host differs from an easy one.
#[derive(Default, Clone)]
pub(super) struct Quirks {
    pub(super) no_asid: bool,
    pub(super) c_bit: Option<u32>,
    pub(super) extra_leaves: u32,
    /// An update takes one page, and every second one is put off.
    pub(super) slow: bool,
    pub(super) stuck: bool,
    /// How many CPUID pages the firmware corrects, beyond those that it must.
    pub(super) corrections: u32,
    pub(super) refuses_start: Option<u32>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) quirks: Quirks,
    features: Option<u64>,
    pub(super) policy: Option<u64>,
    digest: Vec<u8>,
    pub(super) finished: Option<Finished>,
    pub(super) hypercall_exits: u64,
    has_irqchip: bool,
    memfds: Vec<u64>,
    pub(super) slots: Vec<kvm_userspace_memory_region2>,
    attributes: Vec<kvm_memory_attributes>,
    loaded: BTreeSet<u64>,
    pub(super) holes: Vec<(RawFd, u64, u64)>,
    pub(super) cpuid_page: Vec<u8>,
    pub(super) vcpus: Vec<(Vec<kvm_cpuid_entry2>, kvm_sregs, kvm_regs)>,
    /// KVM leaves all vCPUs but the first waiting for a start-up signal.
    pub(super) runnable: BTreeSet<usize>,
    updates: u32,
}

pub(super) struct Finished {
    pub(super) digest: Vec<u8>,
    pub(super) host_data: Vec<u8>,
    pub(super) author_key: bool,
    pub(super) vcek_disabled: bool,
}

fn require(holds: bool, otherwise: i32) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::from_raw_os_error(otherwise)) }
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

/// # Safety
///
/// The address must be valid for `size` bytes that nothing else uses meanwhile.
unsafe fn user<'a>(address: u64, size: usize) -> &'a mut [u8] {
    // SAFETY: as the caller says.
    unsafe {
        std::slice::from_raw_parts_mut(
            std::ptr::with_exposed_provenance_mut(address as usize),
            size,
        )
    }
}

impl Model {
    pub(super) fn with(quirks: Quirks) -> Self {
        Self(Rc::new(RefCell::new(State { quirks, ..State::default() })))
    }

    pub(super) fn state(&self) -> RefMut<'_, State> {
        self.0.borrow_mut()
    }
}

impl State {
    pub(super) fn is_private(&self, address: u64) -> bool {
        let latest = self
            .attributes
            .iter()
            .rfind(|it| (it.address..it.address + it.size).contains(&address));
        latest.is_some_and(|it| it.attributes != 0)
    }

    fn extend(&mut self, kind: u8, address: u64, content: &[u8]) {
        let mut info = [0; 0x70];
        info[..0x30].copy_from_slice(&self.digest);
        if kind <= 2 {
            info[0x30..0x60].copy_from_slice(&Sha384::digest(content));
        }
        (info[0x60], info[0x62]) = (0x70, kind);
        info[0x68..].copy_from_slice(&address.to_le_bytes());
        self.digest = Sha384::digest(info).to_vec();
    }

    fn init(&mut self, data: &[u8]) -> io::Result<()> {
        const DEBUG_SWAP: u64 = 1 << 5;
        let features = number(&data[..8]);
        require(
            self.vcpus.is_empty()
                && number(&data[8..12]) == 0
                && features & !DEBUG_SWAP == 0
                && number(&data[12..14]) <= 2,
            EINVAL,
        )?;
        require(!self.quirks.no_asid, EBUSY)?;
        self.features = Some(features | 1);
        Ok(())
    }

    fn start(&mut self, data: &[u8], firmware: &mut u32) -> io::Result<()> {
        let policy = number(&data[..8]);
        let is_allowed = policy & !0xb_ffff == 0 && policy & 0x3_0000 == 0x3_0000;
        require(self.policy.is_none() && number(&data[24..26]) == 0 && is_allowed, EINVAL)?;
        *firmware = self.quirks.refuses_start.unwrap_or(0);
        require(*firmware == 0, EIO)?;
        (self.policy, self.digest) = (Some(policy), vec![0; 48]);
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`Vm::sev`].
    unsafe fn update(&mut self, data: &mut [u8], firmware: &mut u32) -> io::Result<()> {
        let [mut frame, mut source, mut length] = [0, 8, 16].map(|at| number(&data[at..at + 8]));
        let kind = data[24];
        let is_sound = length > 0
            && (length | source) % PAGE == 0
            && number(&data[26..28]) == 0
            && matches!(kind, 1 | 3..=6);
        require(self.policy.is_some() && is_sound, EINVAL)?;
        let slot = self.slots.iter().find(|it| {
            (it.guest_phys_addr..it.guest_phys_addr + it.memory_size).contains(&(frame * PAGE))
        });
        let end = slot
            .filter(|slot| slot.flags & 4 != 0)
            .map(|slot| slot.guest_phys_addr + slot.memory_size);
        require(end.is_some(), EINVAL)?;
        *firmware = if self.finished.is_some() { 2 } else { 0 };
        self.updates += 1;
        require(
            !(self.quirks.stuck || self.quirks.slow && self.updates.is_multiple_of(2)),
            EAGAIN,
        )?;

        while length > 0 && Some(frame * PAGE) < end {
            require(
                *firmware == 0 && self.is_private(frame * PAGE) && !self.loaded.contains(&frame),
                EIO,
            )?;
            // SAFETY: the caller vouches for the pages.
            let page = unsafe { user(source, PAGE as usize) };
            if kind == 6 && !self.check_cpuid(page) {
                *firmware = 0x16;
                return require(false, EIO);
            }
            self.extend(kind, frame * PAGE, page);
            self.loaded.insert(frame);
            (frame, source, length) = (frame + 1, source + PAGE, length - PAGE);
            if self.quirks.slow {
                break;
            }
        }
        data[..24].copy_from_slice([frame, source, length].map(u64::to_le_bytes).as_flattened());
        Ok(())
    }

    /// Corrects the page in place if it refuses it.
    fn check_cpuid(&mut self, page: &mut [u8]) -> bool {
        let (given, count) = (page.to_vec(), number(&page[..4]) as usize);
        for entry in page[16..].chunks_exact_mut(48).take(count) {
            match (number(&entry[..4]), number(&entry[4..8])) {
                (1, _) => entry[35] &= !1,
                (7, 0) => (entry[28], entry[39]) = (entry[28] & !2, entry[39] & 0x43),
                (0xd, 0 | 1) => {
                    entry[8..24].copy_from_slice(&1_u128.to_le_bytes());
                    entry[28..32].copy_from_slice(&0x240_u32.to_le_bytes());
                }
                (0x8000_0008, _) => entry[31] &= !2,
                (0x8000_0001, _) if self.quirks.corrections > 0 => {
                    self.quirks.corrections -= 1;
                    entry[36] ^= 1;
                }
                _ => {}
            }
        }
        self.cpuid_page = page.to_vec();
        count <= 64 && given == page
    }

    /// # Safety
    ///
    /// As for [`Vm::sev`].
    unsafe fn finish(&mut self, data: &[u8], firmware: &mut u32) -> io::Result<()> {
        require(
            self.policy.is_some() && number(&data[54..56]) == 0 && self.finished.is_none(),
            EINVAL,
        )?;
        for (_, special, general) in self.vcpus.clone() {
            let vmsa = vmsa(&special, &general, self.features.unwrap_or(0));
            self.extend(2, 0xffff_ffff_f000, &vmsa);
        }
        if data[16] != 0 {
            // SAFETY: the caller vouches for both.
            let (block, authentication) =
                unsafe { (user(number(&data[..8]), 96), user(number(&data[8..16]), 4096)) };
            *firmware = match () {
                () if block[..48] != self.digest => 0x0b,
                () if Some(number(&block[88..])) != self.policy => 0x07,
                () if authentication[0] != 1 => 0x0a,
                () => 0,
            };
            require(*firmware == 0, EIO)?;
        }
        let (digest, host_data) = (self.digest.clone(), data[19..51].to_vec());
        self.finished = Some(Finished {
            digest,
            host_data,
            author_key: data[17] != 0,
            vcek_disabled: data[18] != 0,
        });
        Ok(())
    }
}

/// `sev_es_sync_vmsa`, at the offsets of `struct sev_es_save_area`.
fn vmsa(special: &kvm_sregs, general: &kvm_regs, features: u64) -> Vec<u8> {
    let mut page = vec![0; PAGE as usize];
    let mut put =
        |offset: usize, bytes: &[u8]| page[offset..][..bytes.len()].copy_from_slice(bytes);
    let table = |it: kvm_bindings::kvm_dtable| kvm_segment {
        base: it.base,
        limit: it.limit.into(),
        ..Default::default()
    };
    let kvm_sregs { es, cs, ss, ds, fs, gs, gdt, ldt, idt, tr, .. } = *special;
    for (index, it) in
        [es, cs, ss, ds, fs, gs, table(gdt), ldt, table(idt), tr].into_iter().enumerate()
    {
        let attributes = [
            it.type_ | it.s << 4 | it.dpl << 5 | (it.present & !it.unusable) << 7,
            it.avl | it.l << 1 | it.db << 2 | it.g << 3,
        ];
        put(
            16 * index,
            &[
                &it.selector.to_le_bytes()[..],
                &attributes,
                &it.limit.to_le_bytes(),
                &it.base.to_le_bytes(),
            ]
            .concat(),
        );
    }
    let kvm_regs { rax, rbx, rcx, rdx, rsi, rdi, rsp, rbp, rip, rflags, .. } = *general;
    for (offset, value) in [
        (0xd0, special.efer | 0x1000),
        (0x148, special.cr4 | 0x40),
        (0x150, special.cr3),
        (0x158, special.cr0 & !0x6000_0000),
        (0x160, 0x400),
        (0x168, 0xffff_0ff0),
        (0x170, rflags | 2),
        (0x178, rip),
        (0x1d8, rsp),
        (0x1f8, rax),
        (0x240, special.cr2),
        (0x268, 0x0007_0406_0007_0406),
        (0x308, rcx),
        (0x310, rdx),
        (0x318, rbx),
        (0x328, rbp),
        (0x330, rsi),
        (0x338, rdi),
        (0x3b0, features),
        (0x3e8, 1),
        (0x408, 0x1f80),
        (0x410, 0x37f),
    ] {
        put(offset, &u64::to_le_bytes(value));
    }
    page
}

impl Vm for Model {
    type Vcpu = (Self, usize);
    type PrivateMemory = RawFd;

    fn supported_cpuid(&self) -> io::Result<Vec<kvm_cpuid_entry2>> {
        let Quirks { c_bit, extra_leaves, .. } = self.state().quirks;
        let leaf = |function, index, ebx| {
            let flags = [7, 0xb, 0xd].contains(&function).into();
            kvm_cpuid_entry2 {
                function,
                index,
                flags,
                eax: !0,
                ebx,
                ecx: !0,
                edx: !0,
                ..Default::default()
            }
        };
        let everything =
            [0, 1, 7, 0xb, 0xd, 0x4000_0000, 0x8000_0001, 0x8000_0008, 0x8000_001e, 0x8000_0026]
                .map(|it| leaf(it, 0, !0));
        let more = (1..3 + extra_leaves).map(|index| leaf(0xd, index, 0x340));
        let empty = (0x8000_0100..0x8000_0140)
            .map(|function| kvm_cpuid_entry2 { function, ..Default::default() });
        Ok(everything
            .into_iter()
            .chain(more)
            .chain(empty)
            .chain([leaf(0x8000_001f, 0, c_bit.unwrap_or(51))])
            .collect())
    }

    fn enable_cap(&self, capability: &kvm_enable_cap) -> io::Result<()> {
        require(
            capability.cap == 201 && capability.flags == 0 && capability.args[0] & !(1 << 12) == 0,
            EINVAL,
        )?;
        self.state().hypercall_exits = capability.args[0];
        Ok(())
    }

    fn create_interrupt_controllers(&self) -> io::Result<()> {
        let mut state = self.state();
        require(!std::mem::replace(&mut state.has_irqchip, true), EEXIST)?;
        require(state.vcpus.is_empty(), EINVAL)
    }

    fn create_guest_memfd(&self, request: kvm_create_guest_memfd) -> io::Result<RawFd> {
        require(
            request.flags == 0 && request.size > 0 && request.size.is_multiple_of(PAGE),
            EINVAL,
        )?;
        let memfds = &mut self.state().memfds;
        memfds.push(request.size);
        Ok(memfds.len() as RawFd - 1)
    }

    fn punch_hole(&self, memory: &RawFd, offset: u64, size: u64) -> io::Result<()> {
        let mut state = self.state();
        require(
            (offset | size).is_multiple_of(PAGE)
                && offset + size <= state.memfds[memory.unsigned_abs() as usize],
            EINVAL,
        )?;
        state.holes.push((*memory, offset, size));
        Ok(())
    }

    fn set_memory_attributes(&self, it: kvm_memory_attributes) -> io::Result<()> {
        let is_range = it.size > 0
            && it.address.checked_add(it.size).is_some()
            && (it.address | it.size).is_multiple_of(PAGE);
        require(it.flags == 0 && it.attributes & !8 == 0 && is_range, EINVAL)?;
        self.state().attributes.push(it);
        Ok(())
    }

    fn create_vcpu(&self, index: u32) -> io::Result<Self::Vcpu> {
        let mut state = self.state();
        // KVM would allow any order, but measures in this one.
        require(index as usize == state.vcpus.len() && state.has_irqchip, EINVAL)?;
        state.vcpus.push((
            Vec::new(),
            kvm_sregs { cr0: 0x6000_0010, ..Default::default() },
            kvm_regs { rdx: 0x600, ..Default::default() },
        ));
        Ok((self.clone(), index as usize))
    }

    unsafe fn set_memory_region(&self, new: kvm_userspace_memory_region2) -> io::Result<()> {
        let mut state = self.state();
        let is_backed = new.flags == 0
            || state
                .memfds
                .get(new.guest_memfd as usize)
                .is_some_and(|size| new.guest_memfd_offset + new.memory_size <= *size);
        require(
            new.flags & !4 == 0
                && is_backed
                && (new.guest_phys_addr | new.memory_size | new.userspace_addr)
                    .is_multiple_of(PAGE),
            EINVAL,
        )?;
        for old in &state.slots {
            let is_apart = old.guest_phys_addr + old.memory_size <= new.guest_phys_addr
                || new.guest_phys_addr + new.memory_size <= old.guest_phys_addr;
            require(is_apart, EEXIST)?;
            require(
                old.slot != new.slot && (new.flags == 0 || old.guest_memfd != new.guest_memfd),
                EINVAL,
            )?;
        }
        state.slots.push(new);
        Ok(())
    }

    unsafe fn sev(&self, command: &mut kvm_sev_cmd) -> io::Result<()> {
        let mut state = self.state();
        let is_snp = state.features.is_some();
        require(!is_snp || command.id >= START, EPERM)?;
        // SAFETY: the caller vouches for the structure, and for the addresses in it.
        unsafe {
            match command.id {
                INIT2 => state.init(user(command.data, 48)),
                START if is_snp => state.start(user(command.data, 64), &mut command.error),
                UPDATE => state.update(user(command.data, 64), &mut command.error),
                FINISH if is_snp => state.finish(user(command.data, 88), &mut command.error),
                _ => require(false, libc::ENOTTY),
            }
        }
    }
}

impl Vcpu for (Model, usize) {
    fn set_cpuid(&self, entries: &[kvm_cpuid_entry2]) -> io::Result<()> {
        self.0.state().vcpus[self.1].0 = entries.to_vec();
        Ok(())
    }

    fn sregs(&self) -> io::Result<kvm_sregs> {
        Ok(self.0.state().vcpus[self.1].1)
    }

    fn set_sregs(&self, registers: &kvm_sregs) -> io::Result<()> {
        let mut state = self.0.state();
        require(
            state.finished.is_none() && registers.efer == 0 && !state.vcpus[self.1].0.is_empty(),
            EINVAL,
        )?;
        state.vcpus[self.1].1 = *registers;
        Ok(())
    }

    fn set_regs(&self, registers: &kvm_regs) -> io::Result<()> {
        let mut state = self.0.state();
        require(state.finished.is_none(), EINVAL)?;
        state.vcpus[self.1].2 = *registers;
        Ok(())
    }

    fn make_runnable(&self) -> io::Result<()> {
        self.0.state().runnable.insert(self.1);
        Ok(())
    }

    fn tsc_khz(&self) -> io::Result<u32> {
        Ok(2_450_000)
    }
}
