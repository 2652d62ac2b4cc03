//! The system calls that the proxy needs once it has started. Any other fails with EPERM, so it can open
//! no file, start no process and map no code.

use std::collections::BTreeMap;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch,
};

/// `sendmsg` is left out, since it passes descriptors. The attester would close one as it reads, and
/// closing a socket with `SO_LINGER` can block for as long as the sender likes.
const ALLOWED: &[i64] = &[
    libc::SYS_brk,
    libc::SYS_clock_gettime,
    libc::SYS_close,
    libc::SYS_connect,
    libc::SYS_epoll_ctl,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_wait,
    libc::SYS_exit,
    libc::SYS_exit_group,
    libc::SYS_futex,
    libc::SYS_getpeername,
    libc::SYS_getpid,
    libc::SYS_getrandom,
    libc::SYS_getsockname,
    libc::SYS_getsockopt,
    libc::SYS_gettid,
    libc::SYS_gettimeofday,
    libc::SYS_madvise,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sched_yield,
    libc::SYS_sendto,
    libc::SYS_setsockopt,
    libc::SYS_shutdown,
    libc::SYS_sigaltstack,
    // For `abort`. No other process has its user.
    libc::SYS_tgkill,
    libc::SYS_write,
    libc::SYS_writev,
];

/// Applies the filter permanently to the calling thread.
pub(crate) fn confine() -> Result<(), seccompiler::Error> {
    let no_code = SeccompCmpOp::MaskedEq(libc::PROT_EXEC.cast_unsigned().into());
    // The call, one of its arguments, and what that must be.
    let conditional = [
        (libc::SYS_fcntl, 1, SeccompCmpOp::Eq, libc::F_GETFD.cast_unsigned().into()),
        (libc::SYS_ioctl, 1, SeccompCmpOp::Eq, libc::FIONBIO),
        (libc::SYS_mmap, 2, no_code.clone(), 0),
        (libc::SYS_mprotect, 2, no_code, 0),
        (libc::SYS_socket, 0, SeccompCmpOp::Eq, libc::AF_UNIX.cast_unsigned().into()),
    ];
    let mut rules: BTreeMap<_, _> = ALLOWED.iter().map(|call| (*call, Vec::new())).collect();
    for (call, argument, comparison, value) in conditional {
        let condition =
            SeccompCondition::new(argument, SeccompCmpArgLen::Dword, comparison, value)?;
        rules.insert(call, vec![SeccompRule::new(vec![condition])?]);
    }
    let refusal = SeccompAction::Errno(libc::EPERM.cast_unsigned());
    let filter = SeccompFilter::new(rules, refusal, SeccompAction::Allow, TargetArch::x86_64)?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
}

#[cfg(test)]
mod tests {
    use std::io;

    #[test]
    fn a_confined_thread_gets_no_file_no_network_socket_and_no_process() {
        let attempts = || {
            [
                std::fs::File::open("/proc/self/mem").map(drop),
                std::net::UdpSocket::bind("127.0.0.1:0").map(drop),
                std::process::Command::new("true").status().map(drop),
                std::os::unix::net::UnixDatagram::unbound().map(drop),
            ]
            .map(|attempt: io::Result<()>| attempt.is_ok())
        };
        assert_eq!(attempts(), [true; 4]);
        let confined = std::thread::spawn(move || super::confine().map(|()| attempts()));
        assert_eq!(confined.join().unwrap().unwrap(), [false, false, false, true]);
    }
}
