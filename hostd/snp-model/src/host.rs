//! A software model of one SEV-SNP host, for tests, which runs one VM.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};

use kvm_bindings::kvm_cpuid_entry2;
use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::fs::MemfdFlags;
use rustix::io::Errno;
use sealroom_fake_amd::FakeAmd;
use serde::{Deserialize, Serialize};

use crate::ioctl::{self, Descriptor};
use crate::tap::Tap;
use crate::vm::Vm;
use crate::{Emulator, Launched, Result};

/// For two devices, the VM, three regions of memory and 64 vCPUs.
const DESCRIPTORS: usize = 70;
/// More than any region of memory. The files are sparse.
const DESCRIPTOR_BYTES: u64 = 1 << 39;

/// Faults that a test injects into the modelled host.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Quirks {
    /// Other guests hold every ASID.
    pub no_asid: bool,
    /// What KVM reports as the C-bit.
    pub c_bit: Option<u32>,
    /// KVM reports this many more CPUID leaves.
    pub extra_leaves: u32,
    /// A launch update takes one page, and every second one fails with EAGAIN.
    pub slow: bool,
    /// Every launch update fails with EAGAIN.
    pub stuck: bool,
    /// The firmware corrects the CPUID page even after its own correction.
    pub never_takes_cpuid: bool,
    /// The firmware's error for LAUNCH_START.
    pub refuses_start: Option<u32>,
    /// The guest finds no leaf in its CPUID page.
    pub empty_cpuid: bool,
    /// KVM does not offer FSGSBASE.
    pub no_fsgsbase: bool,
    /// A page that is valid from the start, though the launch did not load it.
    pub validated_early: Option<u64>,
    /// KVM does not pass page state changes on to the VMM.
    pub no_page_state_changes: bool,
    /// No device offers ACCESS_PLATFORM.
    pub no_access_platform: bool,
    /// A page that the host replaces by another as the guest first asks for a report.
    pub swapped_page: Option<u64>,
}

/// What a [`Host`] is made of.
pub struct Settings {
    /// It signs the reports, and its CPUID is the processor's.
    pub chip: FakeAmd,
    /// Its faults.
    pub quirks: Quirks,
    /// Without one, no vCPU runs.
    pub emulator: Option<Box<dyn Emulator>>,
    /// Gets [all that the guest shows the host](crate::tap).
    pub tap: Option<File>,
}

/// The machine.
pub struct Host {
    /// The vCPUs take turns, so one lock serves.
    pub(crate) vm: Mutex<Vm>,
    /// Wakes halted vCPUs.
    pub(crate) interrupted: Condvar,
    /// Made ahead, since the VMM's jail lets no file grow.
    spare: Mutex<Vec<OwnedFd>>,
    pub(crate) sev: AtomicI32,
}

impl Host {
    /// Call it before the VMM enters its jail.
    pub fn new(Settings { chip, quirks, emulator, tap }: Settings) -> io::Result<Arc<Self>> {
        let spare = (0..DESCRIPTORS).map(|_| {
            let file = rustix::fs::memfd_create("snp-model", MemfdFlags::CLOEXEC)?;
            rustix::fs::ftruncate(&file, DESCRIPTOR_BYTES).map(|()| file)
        });
        Ok(Arc::new(Self {
            vm: Mutex::new(Vm::new(chip, quirks, emulator, Tap::new(tap))?),
            interrupted: Condvar::new(),
            spare: Mutex::new(spare.collect::<Result<_>>()?),
            sev: AtomicI32::new(-1),
        }))
    }

    /// Simulates opening `/dev/kvm`.
    pub fn open_kvm(self: &Arc<Self>) -> Result<OwnedFd> {
        self.open(Descriptor::Kvm)
    }

    /// Simulates opening `/dev/sev`.
    pub fn open_sev(&self) -> Result<OwnedFd> {
        self.file().inspect(|file| self.sev.store(file.as_raw_fd(), Ordering::Relaxed))
    }

    /// What the firmware knows of the guest, once its launch is finished.
    pub fn launched(&self) -> Option<Launched> {
        self.vm.lock().firmware.launched().cloned()
    }

    /// Whether KVM takes the page at `address` for private.
    pub fn is_private(&self, address: u64) -> bool {
        self.vm.lock().memory.is_private(address)
    }

    /// The private side of the page at `address`.
    pub fn private_page(&self, address: u64) -> Option<crate::Page> {
        self.vm.lock().memory.read_private(address)
    }

    /// The CPUID leaves of each vCPU that KVM would run.
    pub fn runnable_vcpus(&self) -> Vec<Vec<kvm_cpuid_entry2>> {
        let vm = self.vm.lock();
        vm.vcpus.iter().filter(|it| it.is_runnable).map(|it| it.leaves.clone()).collect()
    }

    pub(crate) fn file(&self) -> Result<OwnedFd> {
        self.spare.lock().pop().ok_or(Errno::MFILE)
    }

    pub(crate) fn open(self: &Arc<Self>, kind: Descriptor) -> Result<OwnedFd> {
        self.file().inspect(|file| ioctl::register(file.as_raw_fd(), self, kind))
    }

    /// KVM_RUN.
    pub(crate) fn run(&self, index: usize) -> Result<()> {
        let mut vm = self.vm.lock();
        require_launched(&vm)?;
        let mut exit = vm.resume(index);
        loop {
            if let Some(exit) = exit {
                return vm.vcpus[index].run_page.report(exit);
            }
            if !vm.is_awake(index) {
                match vm.vcpus[index].apic.deadline() {
                    Some(deadline) => drop(self.interrupted.wait_until(&mut vm, deadline)),
                    None => self.interrupted.wait(&mut vm),
                }
                continue;
            }
            exit = vm.step(index)?;
            if (0..vm.vcpus.len()).any(|other| other != index && vm.is_awake(other)) {
                self.interrupted.notify_all();
            }
            if exit.is_none() && vm.vcpus[index].core.end_time_slice() {
                MutexGuard::bump(&mut vm);
            }
        }
    }
}

fn require_launched(vm: &Vm) -> Result<()> {
    crate::require(vm.firmware.launched().is_some(), Errno::INVAL)
}
