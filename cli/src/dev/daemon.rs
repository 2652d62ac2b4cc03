//! A background process that outlives this one, found again through its PID file.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use rustix::process::{Pid, Signal, kill_process};
use sealroom_util::file;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

const START_DEADLINE: Duration = Duration::from_secs(30);
const STOP_DEADLINE: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct Daemon {
    pub(super) pid_file: PathBuf,
    pub(super) log: PathBuf,
}

impl Daemon {
    /// Starts `command` and returns the line of JSON with which it says that it is ready.
    pub(super) async fn start<T: DeserializeOwned>(
        &self,
        command: &mut Command,
    ) -> anyhow::Result<T> {
        let program = Path::new(command.as_std().get_program()).display().to_string();
        let log = File::options().create(true).append(true).open(&self.log)?;
        // A process group of its own shields the daemon from later Ctrl-Cs in this terminal.
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(log)
            .current_dir("/")
            .process_group(0);
        let mut child = command.spawn().with_context(|| format!("cannot start {program}"))?;
        if let Err(error) = self.write_pid_file(child.id()) {
            child.kill().await?;
            return Err(error);
        }

        let mut lines = BufReader::new(child.stdout.take().context("no pipe")?).lines();
        match tokio::time::timeout(START_DEADLINE, lines.next_line()).await {
            Ok(Ok(Some(line))) => Ok(serde_json::from_str(&line)?),
            Ok(_) => {
                let log = fs::read_to_string(&self.log).unwrap_or_default();
                bail!(
                    "{program} did not start: {}",
                    log.lines().last().unwrap_or("its log is empty")
                )
            }
            Err(_) => bail!(
                "{program} was not ready within {} s; see {}",
                START_DEADLINE.as_secs(),
                self.log.display()
            ),
        }
    }

    fn write_pid_file(&self, pid: Option<u32>) -> anyhow::Result<()> {
        let pid = pid.and_then(|pid| Pid::from_raw(pid.cast_signed())).context("no process ID")?;
        let text = format!("{pid}\n{}\n", start_time(pid)?.unwrap_or_default());
        Ok(file::write_private(&self.pid_file, text.as_bytes())?)
    }

    /// The process, if it is still the one that was started.
    pub(super) fn running(&self) -> anyhow::Result<Option<Pid>> {
        let text = match fs::read_to_string(&self.pid_file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => text.with_context(|| self.pid_file.display().to_string())?,
        };
        let mut lines = text.lines();
        let pid =
            lines.next().and_then(|line| Pid::from_raw(line.parse::<u32>().ok()?.try_into().ok()?));
        let pid =
            pid.with_context(|| format!("{} holds no process ID", self.pid_file.display()))?;
        Ok(start_time(pid)?
            .filter(|start_time| Some(start_time.as_str()) == lines.next())
            .map(|_| pid))
    }

    pub(super) async fn stop(&self) -> anyhow::Result<()> {
        for signal in [Signal::TERM, Signal::KILL] {
            if let Some(pid) = self.running()? {
                // It may end by itself at any moment. Whether it is gone is checked next.
                let _ = kill_process(pid, signal);
                let _ = kill_process(pid, Signal::CONT);
            }
            if let Ok(gone) = tokio::time::timeout(STOP_DEADLINE, self.gone()).await {
                return gone;
            }
        }
        Err(anyhow!("the process in {} does not stop", self.pid_file.display()))
    }

    async fn gone(&self) -> anyhow::Result<()> {
        while self.running()?.is_some() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        match fs::remove_file(&self.pid_file) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }
}

/// The boot ID and the clock tick at which a live process started. Unlike a PID, they never recur.
fn start_time(pid: Pid) -> anyhow::Result<Option<String>> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")
        .context("`sealroom dev` needs Linux")?;
    let stat = match fs::read(format!("/proc/{pid}/stat")) {
        Err(error)
            if error.kind() == io::ErrorKind::NotFound
                || rustix::io::Errno::from_io_error(&error) == Some(rustix::io::Errno::SRCH) =>
        {
            return Ok(None);
        }
        stat => String::from_utf8_lossy(&stat?).into_owned(),
    };
    Ok(start_if_alive(&stat).map(|tick| format!("{} {tick}", boot.trim())))
}

/// The state in proc_pid_stat(5) is the main thread's. Locks and ports are freed only when the last
/// thread ends.
fn start_if_alive(stat: &str) -> Option<&str> {
    let after_name: Vec<_> = stat.rsplit(')').next()?.split_whitespace().collect();
    let state = *after_name.first()?;
    let threads = *after_name.get(17)?;
    let start = *after_name.get(19)?;
    (!matches!((state, threads), ("Z" | "X", "0" | "1"))).then_some(start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_lives_until_its_last_thread_has_ended() {
        for (state, threads, expected) in
            [("S", 1, Some("777")), ("Z", 2, Some("777")), ("Z", 1, None), ("X", 0, None)]
        {
            let stat =
                format!("9 (a) b) {state} 1 9 9 0 -1 4 0 0 0 0 0 0 0 0 20 0 {threads} 0 777 0");
            assert_eq!(start_if_alive(&stat), expected, "{stat}");
        }
    }

    #[test]
    fn a_reused_process_id_is_not_taken_for_the_daemon() {
        let folder = tempfile::tempdir().unwrap();
        let daemon = Daemon { pid_file: folder.path().join("pid"), log: folder.path().join("log") };
        daemon.write_pid_file(Some(std::process::id())).unwrap();
        assert_eq!(daemon.running().unwrap(), Some(rustix::process::getpid()));
        fs::write(&daemon.pid_file, format!("{}\nanother-boot 7\n", std::process::id())).unwrap();
        assert_eq!(daemon.running().unwrap(), None);
    }
}
