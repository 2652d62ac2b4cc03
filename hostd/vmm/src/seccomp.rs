//! The system calls that a running VM needs. Any other kills the process.

use std::collections::BTreeMap;

use seccompiler::SeccompCmpArgLen::Dword;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    TargetArch,
};

const KVM_RUN: u64 = 0xae80;
const KVM_IRQ_LINE: u64 = 0x4008_ae61;
const KVM_SET_MEMORY_ATTRIBUTES: u64 = 0x4020_aed2;

const ALLOWED: [i64; 19] = [
    // Devices.
    libc::SYS_read,
    libc::SYS_write,
    libc::SYS_recvfrom,
    libc::SYS_sendto,
    libc::SYS_lseek,
    libc::SYS_poll,
    libc::SYS_ppoll,
    // Freeing the unused side of a converted page.
    libc::SYS_madvise,
    // The allocator, locks and exiting.
    libc::SYS_brk,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_futex,
    libc::SYS_sched_yield,
    libc::SYS_restart_syscall,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sigaltstack,
    libc::SYS_close,
    libc::SYS_exit_group,
];

/// Call it before any thread starts. With several arenas, glibc opens files as it frees memory.
#[expect(unsafe_code, reason = "a setting of the C library")]
pub(crate) fn use_one_arena() {
    // SAFETY: it sets a number, and no other thread is in the allocator.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
}

/// Confines every thread, for good.
pub(crate) fn confine() -> anyhow::Result<()> {
    let rule = |index, comparison, value| {
        SeccompRule::new(vec![SeccompCondition::new(index, Dword, comparison, value)?])
    };
    let mut rules: BTreeMap<_, _> = ALLOWED.map(|call| (call, Vec::new())).into();
    let requests =
        [KVM_RUN, KVM_IRQ_LINE, KVM_SET_MEMORY_ATTRIBUTES].map(|it| rule(1, SeccompCmpOp::Eq, it));
    rules.insert(libc::SYS_ioctl, requests.into_iter().collect::<Result<_, _>>()?);
    // Any other mode could take the host's disk space.
    let punch_hole = (libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE).cast_unsigned();
    rules.insert(libc::SYS_fallocate, vec![rule(1, SeccompCmpOp::Eq, punch_hole.into())?]);
    let executable = libc::PROT_EXEC.cast_unsigned().into();
    rules.insert(libc::SYS_mmap, vec![rule(2, SeccompCmpOp::MaskedEq(executable), 0)?]);
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::KillProcess,
        SeccompAction::Allow,
        TargetArch::x86_64,
    )?;
    Ok(seccompiler::apply_filter_all_threads(&BpfProgram::try_from(filter)?)?)
}

#[cfg(test)]
mod tests {
    use std::io::IsTerminal;
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use rustix::fs::{FallocateFlags, fallocate};

    use super::*;

    const TRY: &str = "SEALROOM_TRY_CONFINED";

    #[test]
    fn a_confined_process_dies_of_any_other_call() {
        if let Ok(attempt) = std::env::var(TRY) {
            let none = rustix::process::Rlimit { current: Some(0), maximum: Some(0) };
            rustix::process::setrlimit(rustix::process::Resource::Core, none).unwrap();
            confine().unwrap();
            match attempt.as_str() {
                "open" => drop(std::fs::File::open("/dev/null")),
                "ioctl" => drop(std::io::stdin().is_terminal()),
                "reserve" => drop(fallocate(std::io::stdout(), FallocateFlags::KEEP_SIZE, 0, 1)),
                "thread" => drop(std::thread::spawn(|| {})),
                _ => drop(std::hint::black_box(vec![1_u8; 1 << 24])),
            }
            std::process::exit(7);
        }
        for attempt in ["open", "ioctl", "reserve", "thread", "allocate"] {
            let mut child = Command::new(std::env::current_exe().unwrap());
            let status = child.arg("a_confined_process").env(TRY, attempt).output().unwrap().status;
            let expected =
                if attempt == "allocate" { (Some(7), None) } else { (None, Some(libc::SIGSYS)) };
            assert_eq!((status.code(), status.signal()), expected, "{attempt}");
        }
    }
}
