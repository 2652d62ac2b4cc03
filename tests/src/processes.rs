//! Finding and ending the processes of one stack: the verifier, hostd and VMs of one `sealroom dev up`.

use std::path::Path;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal};

use crate::default_timeout;

/// The ID and command line of each living process that names `folder` or works below it.
pub fn processes_under(folder: &Path) -> Vec<(u32, String)> {
    let describe = |entry: std::fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let command = String::from_utf8_lossy(&std::fs::read(entry.path().join("cmdline")).ok()?)
            .replace('\0', " ");
        let works_there =
            entry.path().join("cwd").read_link().is_ok_and(|cwd| cwd.starts_with(folder));
        (works_there || command.contains(folder.to_str()?)).then_some((pid, command))
    };
    std::fs::read_dir("/proc").unwrap().flatten().filter_map(describe).collect()
}

/// Signals a process that this test started, itself or through its stack.
pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal).unwrap();
}

/// Signals a process that this test started, and waits for its last thread, which holds its locks and ports.
/// Returns whether the process was still there.
pub(crate) fn end(pid: u32, signal: Signal) -> bool {
    let signalled = pidfd_open(Pid::from_raw(pid.cast_signed()).unwrap(), PidfdFlags::empty())
        .and_then(|process| pidfd_send_signal(&process, signal).map(|()| process));
    let Ok(process) = signalled else { return false };
    let timeout = Timespec::try_from(default_timeout()).unwrap();
    let wait = || poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&timeout));
    assert_eq!(rustix::io::retry_on_intr(wait), Ok(1), "process {pid} does not end");
    true
}

/// What a process has used so far, or zero if it has ended.
pub fn processor_time(pid: u32) -> std::time::Duration {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let fields = stat.rsplit(") ").next().unwrap().split(' ');
    let ticks: u64 = fields.skip(11).take(2).map(|it| it.parse::<u64>().unwrap()).sum();
    std::time::Duration::from_millis(10 * ticks)
}
