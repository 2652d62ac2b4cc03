//! One cgroup for each command, which holds all that the command starts.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use sealroom_guest_boot::{CGROUP, WORKSPACE};
use sealroom_proto::v1::Usage;

const WATCH_INTERVAL: Duration = Duration::from_millis(500);
const EVENT_POLL: Duration = Duration::from_millis(5);

pub(super) struct Cgroup(PathBuf);

impl Cgroup {
    /// The cgroup is removed once it is empty and the last reference is dropped.
    pub(super) fn create(number: u64, max_processes: u64) -> io::Result<Arc<Self>> {
        let cgroup = Arc::new(Self(Path::new(CGROUP).join(number.to_string())));
        fs::create_dir(&cgroup.0)?;
        tokio::spawn(Arc::clone(&cgroup).watch());
        fs::write(cgroup.0.join("memory.oom.group"), "1")?;
        fs::write(cgroup.0.join("pids.max"), max_processes.to_string())?;
        Ok(cgroup)
    }

    pub(super) fn processes_file(&self) -> PathBuf {
        self.0.join("cgroup.procs")
    }

    pub(super) fn processes(&self) -> BTreeSet<i32> {
        let listed = fs::read_to_string(self.processes_file()).unwrap_or_default();
        listed.lines().filter_map(|line| line.parse().ok()).collect()
    }

    pub(super) fn kill(&self) {
        drop(fs::write(self.0.join("cgroup.kill"), "1"));
    }

    pub(super) async fn emptied(&self) -> io::Result<()> {
        await_event(&self.0, "populated", 0).await
    }

    pub(super) fn ran_out_of_memory(&self) -> bool {
        read_number(&self.0.join("memory.events"), "oom_kill").is_ok_and(|count| count > 0)
    }

    pub(super) fn ran_out_of_processes(&self) -> bool {
        read_number(&self.0.join("pids.events"), "max").is_ok_and(|count| count > 0)
    }

    /// The process limit only stops a fork bomb from growing, so this kills it.
    async fn watch(self: Arc<Self>) {
        loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            if self.ran_out_of_processes() {
                self.kill();
            }
            if Arc::strong_count(&self) == 1 && fs::remove_dir(&self.0).is_ok() {
                return;
            }
        }
    }
}

async fn await_event(cgroup: &Path, name: &str, value: u64) -> io::Result<()> {
    while read_number(&cgroup.join("cgroup.events"), name)? != value {
        tokio::time::sleep(EVENT_POLL).await;
    }
    Ok(())
}

/// The number after `name` in a file. An empty name gives the file's first number.
fn read_number(path: &Path, name: &str) -> io::Result<u64> {
    let text = fs::read_to_string(path)?;
    let mut words = text.split_ascii_whitespace();
    let found =
        if name.is_empty() { words.next() } else { words.skip_while(|word| *word != name).nth(1) };
    found
        .and_then(|word| word.parse().ok())
        .ok_or_else(|| io::Error::other(format!("{} has no {name}", path.display())))
}

pub(super) fn usage() -> io::Result<Usage> {
    let of_workload = |file, name| read_number(&Path::new(CGROUP).join(file), name);
    let workspace = rustix::fs::statvfs(WORKSPACE)?;
    Ok(Usage {
        cpu_millis: of_workload("cpu.stat", "usage_usec")? / 1000,
        memory_bytes: of_workload("memory.current", "")?,
        memory_limit_bytes: of_workload("memory.max", "")?,
        workspace_bytes: (workspace.f_blocks - workspace.f_bfree) * workspace.f_frsize,
        workspace_limit_bytes: workspace.f_blocks * workspace.f_frsize,
        processes: of_workload("pids.current", "")?,
        attester_bytes: read_number("/proc/self/status".as_ref(), "VmHWM:")? << 10,
    })
}

/// No process of the workload's runs until this is dropped.
pub(super) struct Frozen(());

impl Frozen {
    pub(super) async fn all() -> io::Result<Self> {
        let folder = Path::new(CGROUP);
        let frozen = Self(());
        fs::write(folder.join("cgroup.freeze"), "1")?;
        await_event(folder, "frozen", 1).await.map(|()| frozen)
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        drop(fs::write(Path::new(CGROUP).join("cgroup.freeze"), "0"));
    }
}
