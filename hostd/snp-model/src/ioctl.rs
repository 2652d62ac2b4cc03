//! Decodes the VMM's ioctls for this software model of KVM. The numbers are those of `linux/kvm.h`.
#![allow(unsafe_code, reason = "it reads and writes the caller's memory, as the kernel does")]

use std::collections::BTreeMap;
use std::ffi::{c_int, c_ulong, c_void};
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use kvm_bindings::{
    KVM_MP_STATE_RUNNABLE, KVM_X86_SNP_VM, kvm_cpuid2, kvm_create_guest_memfd, kvm_ioeventfd,
    kvm_irq_level, kvm_mp_state, kvm_sev_cmd,
};
use parking_lot::Mutex;
use rustix::io::Errno;

use crate::kvm_run::{RUN_BYTES, RunPage};
use crate::{Host, Result, require};

const KVMIO: c_ulong = 0xae;

const CREATE_VM: u32 = 0xae01;
const GET_VCPU_MMAP_SIZE: u32 = 0xae04;
const GET_SUPPORTED_CPUID: u32 = 0xc008_ae05;

const CREATE_VCPU: u32 = 0xae41;
const SET_TSS_ADDR: u32 = 0xae47;
const SET_IDENTITY_MAP_ADDR: u32 = 0x4008_ae48;
const SET_USER_MEMORY_REGION2: u32 = 0x40a0_ae49;
const CREATE_IRQCHIP: u32 = 0xae60;
const IRQ_LINE: u32 = 0x4008_ae61;
const SET_GSI_ROUTING: u32 = 0x4008_ae6a;
const IOEVENTFD: u32 = 0x4040_ae79;
const ENABLE_CAP: u32 = 0x4068_aea3;
const MEMORY_ENCRYPT_OP: u32 = 0xc008_aeba;
const SET_MEMORY_ATTRIBUTES: u32 = 0x4020_aed2;
const CREATE_GUEST_MEMFD: u32 = 0xc040_aed4;

const RUN: u32 = 0xae80;
const SET_REGS: u32 = 0x4090_ae82;
const GET_SREGS: u32 = 0x8138_ae83;
const SET_SREGS: u32 = 0x4138_ae84;
const SET_CPUID2: u32 = 0x4008_ae90;
const SET_MP_STATE: u32 = 0x4004_ae99;
const GET_TSC_KHZ: u32 = 0xaea3;

/// The CPU emulator's TSC counts nanoseconds.
const TSC_KHZ: c_int = 1_000_000;

#[derive(Clone, Copy)]
pub(crate) enum Descriptor {
    Kvm,
    Vm,
    Vcpu(usize),
}

static DESCRIPTORS: Mutex<BTreeMap<RawFd, (Arc<Host>, Descriptor)>> = Mutex::new(BTreeMap::new());

pub(crate) fn register(number: RawFd, host: &Arc<Host>, kind: Descriptor) {
    DESCRIPTORS.lock().insert(number, (Arc::clone(host), kind));
}

/// Takes the place of the C library's `ioctl`. No request for KVM ever reaches a real device.
///
/// # Safety
///
/// As for the system call: `argument` must be what `request` takes.
pub unsafe fn ioctl(number: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    let outcome = if request >> 8 & 0xff == KVMIO {
        let known = DESCRIPTORS.lock().get(&number).cloned();
        known.ok_or(Errno::NOTTY).and_then(|(host, kind)| {
            // SAFETY: no descriptor is -1. The call fails, but the VMM's seccomp filter still
            // checks it.
            unsafe { libc::syscall(libc::SYS_ioctl, -1, request, 0) };
            // SAFETY: the caller upholds this function's contract.
            unsafe { answer(&host, kind, request as u32, argument) }
        })
    } else {
        // SAFETY: the caller upholds this function's contract.
        return unsafe { libc::syscall(libc::SYS_ioctl, number, request, argument) } as c_int;
    };
    outcome.unwrap_or_else(|error| {
        // SAFETY: it is this thread's own variable.
        unsafe { *libc::__errno_location() = error.raw_os_error() };
        -1
    })
}

/// # Safety
///
/// As for [`ioctl`].
unsafe fn answer(
    host: &Arc<Host>,
    kind: Descriptor,
    request: u32,
    argument: *mut c_void,
) -> Result<c_int> {
    let vm = || host.vm.lock();
    // SAFETY: each arm takes `argument` for the structure that its request's number stands for.
    unsafe {
        match (kind, request) {
            (Descriptor::Kvm, CREATE_VM) => {
                require(argument.addr() == KVM_X86_SNP_VM as usize, Errno::INVAL)?;
                return Ok(host.open(Descriptor::Vm)?.into_raw_fd());
            }
            (Descriptor::Kvm, GET_VCPU_MMAP_SIZE) => return Ok(RUN_BYTES as c_int),
            (Descriptor::Kvm, GET_SUPPORTED_CPUID) => {
                let table = &mut *argument.cast::<kvm_cpuid2>();
                let leaves = vm().supported_cpuid();
                require(leaves.len() <= table.nent as usize, Errno::TOOBIG)?;
                table.nent = leaves.len() as u32;
                table.entries.as_mut_slice(leaves.len()).copy_from_slice(&leaves);
            }

            (Descriptor::Vm, ENABLE_CAP) => vm().enable_cap(&*argument.cast())?,
            (Descriptor::Vm, SET_TSS_ADDR | SET_IDENTITY_MAP_ADDR | SET_GSI_ROUTING) => {}
            (Descriptor::Vm, CREATE_IRQCHIP) => vm().create_irqchip()?,
            (Descriptor::Vm, CREATE_GUEST_MEMFD) => {
                let wanted = *argument.cast::<kvm_create_guest_memfd>();
                let file = host.file()?;
                vm().memory.add_guest_memfd(wanted, file.as_raw_fd())?;
                return Ok(file.into_raw_fd());
            }
            (Descriptor::Vm, SET_USER_MEMORY_REGION2) => vm().add_slot(*argument.cast())?,
            (Descriptor::Vm, SET_MEMORY_ATTRIBUTES) => {
                vm().memory.set_attributes(*argument.cast())?;
            }
            (Descriptor::Vm, MEMORY_ENCRYPT_OP) => {
                let command = &mut *argument.cast::<kvm_sev_cmd>();
                let has_device = command.sev_fd.cast_signed() == host.sev.load(Ordering::Relaxed);
                vm().sev_command(command, has_device)?;
            }
            (Descriptor::Vm, CREATE_VCPU) => {
                let file = host.open(Descriptor::Vcpu(argument.addr()))?;
                vm().create_vcpu(argument.addr(), RunPage::map(&file)?)?;
                return Ok(file.into_raw_fd());
            }
            (Descriptor::Vm, IOEVENTFD) => {
                let kvm_ioeventfd { addr, fd, .. } = *argument.cast();
                let event = std::os::fd::BorrowedFd::borrow_raw(fd);
                vm().events.insert(addr, rustix::io::dup(event)?);
            }
            (Descriptor::Vm, IRQ_LINE) => {
                let line = *argument.cast::<kvm_irq_level>();
                vm().set_irq_line(line.__bindgen_anon_1.irq as usize, line.level != 0)?;
                host.interrupted.notify_all();
            }

            (Descriptor::Vcpu(index), RUN) => host.run(index)?,
            (Descriptor::Vcpu(index), SET_CPUID2) => {
                let table = &*argument.cast::<kvm_cpuid2>();
                vm().vcpus[index].leaves = table.entries.as_slice(table.nent as usize).to_vec();
            }
            (Descriptor::Vcpu(index), SET_MP_STATE) => {
                let kvm_mp_state { mp_state } = *argument.cast();
                vm().vcpus[index].is_runnable = mp_state == KVM_MP_STATE_RUNNABLE;
            }
            (Descriptor::Vcpu(index), GET_SREGS) => *argument.cast() = vm().vcpus[index].sregs,
            (Descriptor::Vcpu(index), SET_SREGS) => vm().set_sregs(index, *argument.cast())?,
            (Descriptor::Vcpu(index), SET_REGS) => {
                vm().unmeasured_vcpu(index)?.regs = *argument.cast();
            }
            (Descriptor::Vcpu(_), GET_TSC_KHZ) => return Ok(TSC_KHZ),
            _ => {
                crate::note(format_args!("the ioctl {request:#x} is not modelled"));
                return Err(Errno::NOTTY);
            }
        }
    }
    Ok(0)
}
