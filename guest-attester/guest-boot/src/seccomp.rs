//! The system calls that no workload needs, and that are most often used to attack the kernel.
//!
//! Images are arbitrary, so this is a list of what is refused. A 32-bit call ends its process.
#![allow(unsafe_code, reason = "seccompiler installs no filter without forbidding `sudo`")]

use std::collections::BTreeMap;
use std::io;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch, sock_filter,
};

const REFUSED: [i64; 33] = [
    libc::SYS_acct,
    libc::SYS_add_key,
    libc::SYS_bpf,
    libc::SYS_chroot,
    libc::SYS_delete_module,
    libc::SYS_fanotify_init,
    libc::SYS_finit_module,
    libc::SYS_fsconfig,
    libc::SYS_fsmount,
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_init_module,
    libc::SYS_io_uring_setup,
    libc::SYS_ioperm,
    libc::SYS_iopl,
    libc::SYS_kexec_file_load,
    libc::SYS_kexec_load,
    libc::SYS_keyctl,
    libc::SYS_modify_ldt,
    libc::SYS_mount,
    libc::SYS_mount_setattr,
    libc::SYS_move_mount,
    libc::SYS_open_by_handle_at,
    libc::SYS_open_tree,
    libc::SYS_perf_event_open,
    libc::SYS_pivot_root,
    libc::SYS_quotactl,
    libc::SYS_reboot,
    libc::SYS_request_key,
    libc::SYS_syslog,
    libc::SYS_umount2,
    libc::SYS_unshare,
    libc::SYS_userfaultfd,
];
/// Calls that are refused for one value of their first argument.
/// These have the kernel put a workload's values into the debug registers
/// and the shadow stack's MSR, which a host can read or intercept.
const SHOWN_TO_THE_HOST: [(i64, u64); 2] =
    [(libc::SYS_ptrace, libc::PTRACE_POKEUSER as u64), (libc::SYS_arch_prctl, ARCH_SHSTK_ENABLE)];
const ARCH_SHSTK_ENABLE: u64 = 0x5001;
const SOCKET_FAMILIES: [i32; 4] = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];

/// `is_isolated` also refuses Unix sockets but pairs, since Landlock does not check a connection to one.
pub(crate) fn confine_thread(is_isolated: bool) -> io::Result<()> {
    filters(is_isolated).map_err(io::Error::other)?.iter().try_for_each(|filter| install(filter))
}

/// The caller is root, and so need not forbid new privileges first.
fn install(filter: &[sock_filter]) -> io::Result<()> {
    let program = libc::sock_fprog {
        len: filter.len().try_into().map_err(io::Error::other)?,
        filter: filter.as_ptr().cast_mut().cast(),
    };
    // SAFETY: the kernel only reads the program, whose instructions have the same C layout in both crates.
    let result = unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &raw const program)
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn filters(is_isolated: bool) -> Result<[BpfProgram; 3], seccompiler::Error> {
    let differs = |family: i32| {
        SeccompCondition::new(
            0,
            SeccompCmpArgLen::Dword,
            SeccompCmpOp::Ne,
            family.cast_unsigned().into(),
        )
    };
    let other_family =
        SeccompRule::new(SOCKET_FAMILIES.into_iter().map(differs).collect::<Result<_, _>>()?)?;
    let mut rules: BTreeMap<_, _> = REFUSED.into_iter().map(|call| (call, Vec::new())).collect();
    rules.extend(
        [libc::SYS_socket, libc::SYS_socketpair].map(|call| (call, vec![other_family.clone()])),
    );
    for (call, operation) in SHOWN_TO_THE_HOST {
        let is_it = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, operation)?;
        rules.entry(call).or_default().push(SeccompRule::new(vec![is_it])?);
    }
    // The launcher enters these two. That takes a capability which no workload has.
    let other_kind = [libc::CLONE_NEWNS, libc::CLONE_NEWUSER].map(|kind| {
        let kind = kind.cast_unsigned().into();
        SeccompCondition::new(1, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, kind)
    });
    let other_kind = SeccompRule::new(other_kind.into_iter().collect::<Result<_, _>>()?)?;
    rules.insert(libc::SYS_setns, vec![other_kind]);
    if is_isolated {
        let is_unix = || {
            SeccompCondition::new(
                0,
                SeccompCmpArgLen::Dword,
                SeccompCmpOp::Eq,
                libc::AF_UNIX.cast_unsigned().into(),
            )
        };
        // One of a pair of datagram sockets can send to any path. SOCK_RAW means the same for Unix.
        let is_datagram = SeccompCondition::new(
            1,
            SeccompCmpArgLen::Dword,
            SeccompCmpOp::MaskedEq(0b110),
            libc::SOCK_DGRAM.cast_unsigned().into(),
        )?;
        rules.entry(libc::SYS_socket).or_default().push(SeccompRule::new(vec![is_unix()?])?);
        rules
            .entry(libc::SYS_socketpair)
            .or_default()
            .push(SeccompRule::new(vec![is_unix()?, is_datagram])?);
    }
    Ok([refusing_x32().into(), refusing(rules, libc::EPERM)?, refusing(stalling()?, libc::EINVAL)?])
}

/// These hold a pipe's lock while they wait for a socket or a terminal, and so could stall the attester at the
/// other end. Callers take EINVAL for "copy it yourself". With an offset, `sendfile` reads only from files.
fn stalling() -> Result<BTreeMap<i64, Vec<SeccompRule>>, seccompiler::Error> {
    let has_no_offset = SeccompCondition::new(2, SeccompCmpArgLen::Qword, SeccompCmpOp::Eq, 0)?;
    let sendfile = (libc::SYS_sendfile, vec![SeccompRule::new(vec![has_no_offset])?]);
    Ok([sendfile, (libc::SYS_splice, Vec::new())].into())
}

/// A kernel with x32 offers most calls again under other numbers, as the same architecture.
#[expect(clippy::cast_possible_truncation, reason = "BPF's codes fit in a byte")]
fn refusing_x32() -> [sock_filter; 4] {
    const X32_SYSCALL_BIT: u32 = 0x4000_0000;
    const NUMBER_OFFSET: u32 = 0;
    let step = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, NUMBER_OFFSET),
        step(libc::BPF_JMP | libc::BPF_JSET | libc::BPF_K, 1, X32_SYSCALL_BIT),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM.cast_unsigned()),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ]
}

fn refusing(
    rules: BTreeMap<i64, Vec<SeccompRule>>,
    error: i32,
) -> Result<BpfProgram, seccompiler::Error> {
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        SeccompAction::Errno(error.cast_unsigned()),
        TargetArch::x86_64,
    )?;
    Ok(filter.try_into()?)
}
