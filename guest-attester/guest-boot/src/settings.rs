//! Settings of the kernel, and of PID 1 and all that it starts.

use std::fs;

use rustix::process::{DumpableBehavior, Resource, Rlimit};

use crate::error::{BootError, Step};
use sealroom_guest_contract::HOST_NAME;

/// Set before the guest touches any device. An oops panics the kernel, and a panic ends the VM.
const EARLY: [(&str, &str); 2] = [("kernel/panic_on_oops", "1"), ("kernel/panic", "-1")];

/// Only a packaged kernel has these features.
const EARLY_IF_PRESENT: [(&str, &str); 2] = [
    // The host can send SysRq over the serial line.
    ("kernel/sysrq", "0"),
    // The kernel must not start a helper, as root, when it misses a module.
    ("kernel/modprobe", "\n"),
];

const LOCKED: [(&str, &str); 8] = [
    // The interfaces that are most often used to attack the kernel.
    ("kernel/unprivileged_bpf_disabled", "1"),
    ("kernel/perf_event_paranoid", "3"),
    // The workload cannot read the kernel's log or addresses.
    ("kernel/dmesg_restrict", "1"),
    ("kernel/kptr_restrict", "2"),
    // A workload cannot lay a trap for root in a shared folder.
    ("fs/protected_symlinks", "1"),
    ("fs/protected_hardlinks", "1"),
    ("fs/protected_fifos", "2"),
    ("fs/protected_regular", "2"),
];

/// Only a packaged kernel has these features.
const LOCKED_IF_PRESENT: [(&str, &str); 5] = [
    // No more code enters the kernel. These two cannot be undone.
    ("kernel/modules_disabled", "1"),
    ("kernel/kexec_load_disabled", "1"),
    ("kernel/io_uring_disabled", "2"),
    ("vm/unprivileged_userfaultfd", "0"),
    // The workload cannot read a core dump of PID 1.
    ("fs/suid_dumpable", "0"),
];

pub(crate) fn apply_early() -> Result<(), BootError> {
    apply(&EARLY).and_then(|()| apply_if_present(&EARLY_IF_PRESENT))
}

pub(crate) fn start_loopback() -> Result<(), BootError> {
    rustix::system::sethostname(HOST_NAME.as_bytes()).step("set the host name")?;
    open_low_ports().step("open the low ports")?;
    let flags = libc::IFF_UP | libc::IFF_LOOPBACK;
    write("/sys/class/net/lo/flags", &flags.to_string())
}

/// In the calling thread's network. The workload's root has no capability there, and may want port 80.
pub(crate) fn open_low_ports() -> std::io::Result<()> {
    fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")
}

/// When memory is full, has the kernel kill the largest process instead of stalling the guest.
///
/// PID 1's OOM score stays as it is. The kernel never picks PID 1 (`oom_unkillable_task`), and a
/// workload would inherit a lower score, so that a full memory left nothing to kill.
pub(crate) fn prefer_killing_to_thrashing() -> Result<(), BootError> {
    // With no swap, the kernel would drop running code and verify it again, over and over.
    write("/sys/kernel/mm/lru_gen/min_ttl_ms", "1000")
}

pub(crate) fn lock_down() -> Result<(), BootError> {
    apply(&LOCKED)?;
    apply_if_present(&LOCKED_IF_PRESENT)?;
    let nothing = Rlimit { current: Some(0), maximum: Some(0) };
    rustix::process::setrlimit(Resource::Core, nothing).step("forbid core dumps")?;
    // More than a workload can make PID 1 hold.
    let plenty = Rlimit { current: Some(1 << 16), maximum: Some(1 << 16) };
    rustix::process::setrlimit(Resource::Nofile, plenty).step("raise the limit on open files")?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .step("forbid tracing of PID 1")
}

fn apply(settings: &[(&str, &str)]) -> Result<(), BootError> {
    settings.iter().try_for_each(|(name, value)| write(&format!("/proc/sys/{name}"), value))
}

fn apply_if_present(settings: &[(&str, &str)]) -> Result<(), BootError> {
    settings.iter().try_for_each(|(name, value)| {
        let path = format!("/proc/sys/{name}");
        if fs::exists(&path).step(format_args!("look for {path}"))? {
            write(&path, value)?;
        }
        Ok(())
    })
}

pub(crate) fn write(path: &str, value: &str) -> Result<(), BootError> {
    fs::write(path, value).step(format_args!("set {path}"))
}
