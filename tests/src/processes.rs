//! Finding the processes of one stack.

use std::path::Path;

use rustix::process::{Pid, Signal, kill_process};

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
