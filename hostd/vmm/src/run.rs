//! A running VM: one thread for each vCPU, and this one for the devices' work.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::{Barrier, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, bail};
use kvm_bindings::KVM_SYSTEM_EVENT_SEV_TERM;
use kvm_ioctls::{IoEventAddress, NoDatamatch, VcpuExit, VcpuFd};
use rustix::event::{PollFd, PollFlags};
use sealroom_boot_layout::machine::{
    CONSOLE_IRQ, CONSOLE_PORT, EXIT_PORT, EXIT_REFUSED, SERIAL_SLOT, VIRTIO_SLOT_SIZE,
    VIRTIO_SLOTS, virtio_address, virtio_irq,
};
use vmm_sys_util::eventfd::{EFD_NONBLOCK, EventFd};

use crate::console::Console;
use crate::guest::Guest;
use crate::stage::{Progress, Stage};
use crate::virtio::{self, Block, QUEUE_NOTIFY, Serial, Transport};
use crate::{seccomp, snp};

const CONSOLE_STATUS_PORT: u16 = CONSOLE_PORT + 5;
const VCPU_STACK_BYTES: usize = 256 << 10;
/// Linux would wait a second for a clock that reads as busy. With zeros it finds no date.
const CMOS_DATA_PORT: u16 = 0x71;
/// Linux would read a missing timer 100,000 times, waiting for its count to leave 0xff.
const PIT_CHANNEL_2_PORT: u16 = 0x42;

struct Machine<'a, F: Fn() -> io::Result<()>> {
    guest: &'a Guest,
    progress: Progress,
    console: Mutex<Console<io::Stdout, F>>,
    serial: Mutex<Transport<Serial>>,
    /// By slot.
    disks: BTreeMap<u32, Mutex<Transport<Block>>>,
}

/// Ends the process, and with it every vCPU.
pub(crate) fn end(outcome: anyhow::Result<()>) -> ! {
    if let Err(error) = &outcome {
        drop(writeln!(io::stderr(), "sealroom-vmm: {error:#}"));
    }
    std::process::exit(outcome.is_err().into())
}

pub(crate) fn run(
    guest: Guest,
    vcpus: Vec<VcpuFd>,
    serial: Serial,
    disks: Vec<(u32, Block)>,
) -> anyhow::Result<Infallible> {
    let vm = &guest.vm.fd;
    let sockets = serial.sockets()?;
    let kicks = EventFd::new(EFD_NONBLOCK)?;
    for slot in disks.iter().map(|(slot, _)| *slot).chain([SERIAL_SLOT]) {
        let register = IoEventAddress::Mmio(u64::from(virtio_address(slot)) + QUEUE_NOTIFY);
        vm.register_ioevent(&kicks, &register, NoDatamatch).context("cannot watch a queue")?;
    }
    let pulse =
        || [true, false].into_iter().try_for_each(|level| Ok(vm.set_irq_line(CONSOLE_IRQ, level)?));
    let machine = &Machine {
        guest: &guest,
        progress: Progress::default(),
        console: Mutex::new(Console::new(io::stdout(), pulse)),
        serial: Mutex::new(Transport::new(serial)?),
        disks: disks
            .into_iter()
            .map(|(slot, disk)| Ok((slot, Mutex::new(Transport::new(disk)?))))
            .collect::<anyhow::Result<_>>()?,
    };

    // One thread that panics must not leave the others running.
    std::panic::set_hook(Box::new(|panic| end(Err(anyhow::anyhow!("{panic}")))));
    seccomp::use_one_arena();
    let barrier = &Barrier::new(vcpus.len() + 1);
    std::thread::scope(|scope| {
        let serve = || {
            for mut vcpu in vcpus {
                std::thread::Builder::new().stack_size(VCPU_STACK_BYTES).spawn_scoped(
                    scope,
                    move || {
                        // Every thread has started before the filter, and no guest code runs before it.
                        barrier.wait();
                        barrier.wait();
                        let outcome = machine.run_vcpu(&mut vcpu);
                        if lock(&machine.serial).device().has_greeted() {
                            machine.progress.reach(Stage::Greeted);
                        }
                        end(machine.progress.classify_exit(outcome));
                    },
                )?;
            }
            barrier.wait();
            seccomp::confine().context("cannot apply the seccomp filter")?;
            barrier.wait();
            machine.serve_devices(&kicks, &sockets)
        };
        end(serve())
    })
}

fn lock<T>(device: &Mutex<T>) -> MutexGuard<'_, T> {
    device.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<F: Fn() -> io::Result<()>> Machine<'_, F> {
    #[expect(unsafe_code, reason = "`EventFd` lends only a bare descriptor")]
    fn serve_devices(&self, kicks: &EventFd, sockets: &[impl AsFd]) -> anyhow::Result<()> {
        // SAFETY: `kicks` is borrowed for as long as this is used.
        let kicked = unsafe { BorrowedFd::borrow_raw(kicks.as_raw_fd()) };
        loop {
            let interests = lock(&self.serial).device().interests();
            let mut watched: Vec<_> =
                sockets.iter().zip(interests).map(|(it, flags)| PollFd::new(it, flags)).collect();
            watched.push(PollFd::new(&kicked, PollFlags::IN));
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut watched, None))?;
            if watched.iter().any(|it| it.revents().intersects(PollFlags::HUP | PollFlags::ERR)) {
                bail!("the other end of a port has gone");
            }
            // It fails only if the guest has notified no queue.
            drop(kicks.read());
            self.access(SERIAL_SLOT, &self.serial, |device| device.work(&self.guest.memory.bytes))?;
            for (slot, disk) in &self.disks {
                self.access(*slot, disk, |device| {
                    device.work(&self.guest.memory.bytes)?;
                    if device.is_interrupting() {
                        self.progress.reach(Stage::Attester);
                    }
                    Ok(())
                })?;
            }
        }
    }

    /// Updates the interrupt line under the device's lock, so that no interrupt is lost or stays
    /// raised.
    fn access<D: virtio::Device>(
        &self,
        slot: u32,
        device: &Mutex<Transport<D>>,
        act: impl FnOnce(&mut Transport<D>) -> Result<(), virtio::Fault>,
    ) -> anyhow::Result<()> {
        let mut device = lock(device);
        let before = device.is_interrupting();
        act(&mut device).with_context(|| format!("virtio slot {slot}"))?;
        if device.is_interrupting() != before {
            self.guest.vm.fd.set_irq_line(virtio_irq(slot), !before)?;
        }
        Ok(())
    }

    /// Returns when the guest ends itself. The vCPU stays open: in a debug build, closing a file
    /// makes a system call that the filter forbids.
    fn run_vcpu(&self, vcpu: &mut VcpuFd) -> anyhow::Result<()> {
        let console_register =
            |port: u16| u8::try_from(port.checked_sub(CONSOLE_PORT)?).ok().filter(|it| *it < 8);
        let mut faults = snp::Faults::default();
        loop {
            let exit = match vcpu.run() {
                // The second is the wake-up of a vCPU that waited to be started.
                Err(error) if [libc::EINTR, libc::EAGAIN].contains(&error.errno()) => continue,
                exit => exit.context("KVM cannot run the guest")?,
            };
            self.progress.reach(stage_shown_by(&exit));
            match exit {
                VcpuExit::IoOut(EXIT_PORT, [EXIT_REFUSED]) => bail!("the boot stub refused"),
                VcpuExit::IoOut(EXIT_PORT, _) | VcpuExit::Shutdown => return Ok(()),
                VcpuExit::IoOut(port, bytes) => {
                    if let Some(register) = console_register(port) {
                        bytes
                            .iter()
                            .try_for_each(|byte| lock(&self.console).write(register, *byte))?;
                    }
                }
                VcpuExit::IoIn(CMOS_DATA_PORT | PIT_CHANNEL_2_PORT, bytes) => bytes.fill(0),
                VcpuExit::IoIn(port, bytes) => bytes
                    .fill(console_register(port).map_or(0xff, |it| lock(&self.console).read(it))),
                VcpuExit::MmioRead(address, bytes) => match virtio_register(address) {
                    Some((SERIAL_SLOT, offset)) => lock(&self.serial).read(offset, bytes),
                    Some((slot, offset)) => match self.disks.get(&slot) {
                        Some(disk) => lock(disk).read(offset, bytes),
                        None => virtio::read_empty_slot(offset, bytes),
                    },
                    None => bytes.fill(0xff),
                },
                VcpuExit::MmioWrite(address, bytes) => match virtio_register(address) {
                    Some((SERIAL_SLOT, offset)) => {
                        self.access(SERIAL_SLOT, &self.serial, |it| it.write(offset, bytes))?
                    }
                    Some((slot, offset)) if let Some(disk) = self.disks.get(&slot) => {
                        self.access(slot, disk, |it| it.write(offset, bytes))?
                    }
                    _ => {}
                },
                VcpuExit::Hypercall(call) => {
                    *call.ret = self.guest.hypercall(call.nr, call.args)?
                }
                VcpuExit::MemoryFault { flags, gpa, size } => {
                    faults.count(flags, gpa)?;
                    self.guest.memory_fault(flags, gpa, size)?;
                }
                VcpuExit::SystemEvent(KVM_SYSTEM_EVENT_SEV_TERM, [request, ..]) => {
                    bail!(snp::termination(*request))
                }
                other => bail!("KVM reports {other:?}"),
            }
        }
    }
}

fn stage_shown_by(exit: &VcpuExit<'_>) -> Stage {
    match exit {
        // The boot stub itself uses the console and the exit port, when it refuses to boot.
        VcpuExit::IoOut(EXIT_PORT | CONSOLE_PORT, _) | VcpuExit::IoIn(CONSOLE_STATUS_PORT, _) => {
            Stage::Stub
        }
        VcpuExit::IoOut(..) | VcpuExit::IoIn(..) | VcpuExit::Hypercall(_) => Stage::Kernel,
        _ => Stage::Stub,
    }
}

/// The slot, and the offset in it.
fn virtio_register(address: u64) -> Option<(u32, u64)> {
    let offset = address.checked_sub(virtio_address(0).into())?;
    let size = u64::from(VIRTIO_SLOT_SIZE);
    Some((u32::try_from(offset / size).ok().filter(|slot| *slot < VIRTIO_SLOTS)?, offset % size))
}
