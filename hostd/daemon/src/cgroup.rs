//! Each VM's limits on memory, processor time and tasks, under cgroups of version 1 or 2.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use sealroom_qemu::Shape;
use sealroom_util::Sha256Digest;

const ROOT: &str = "/sys/fs/cgroup";
const CONTROLLERS: [&str; 3] = ["memory", "cpu", "pids"];
const PERIOD_MICROSECONDS: u32 = 100_000;
/// For the VMM, KVM's own structures and a little of the disk's cache.
const SPARE_MIB: u64 = 96;
/// The devices' thread, a simulator, and the kernel's workers for the VM.
const SPARE_TASKS: u32 = 8;

/// This hostd's folder in each hierarchy: one under version 2, or one for each controller.
pub(crate) struct Cgroups(Vec<PathBuf>);

/// One VM's cgroup. Dropping the value removes the cgroup, if its processes have been reaped.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Cgroup(Vec<PathBuf>);

impl Cgroups {
    /// The cgroup is named after `owner`, a folder of this hostd's, so that several can share a
    /// machine.
    pub(crate) fn prepare(owner: &Path) -> anyhow::Result<Self> {
        let root = Path::new(ROOT);
        let name = format!(
            "sealroom-{:.12}",
            Sha256Digest::of(owner.as_os_str().as_encoded_bytes()).to_string()
        );
        let is_unified = root.join("cgroup.controllers").try_exists()?;
        let folders = if is_unified {
            vec![root.join(name)]
        } else {
            CONTROLLERS.map(|it| root.join(it).join(&name)).into()
        };
        for folder in &folders {
            if !folder.try_exists()? {
                fs::create_dir(folder)
                    .with_context(|| format!("cannot make the cgroup {}", folder.display()))?;
            }
        }
        if is_unified {
            let wanted = CONTROLLERS.map(|it| format!("+{it}")).join(" ");
            [root, &folders[0]]
                .into_iter()
                .try_for_each(|parent| set(parent, "cgroup.subtree_control", &wanted))?;
        }
        Ok(Self(folders))
    }

    /// The cgroup of the VM with this name, whether or not it exists.
    pub(crate) fn of(&self, name: &str) -> Cgroup {
        Cgroup(self.0.iter().map(|parent| parent.join(name)).collect())
    }

    pub(crate) fn create(&self, name: &str, shape: Shape) -> anyhow::Result<Cgroup> {
        let cgroup = self.of(name);
        cgroup.0.iter().try_for_each(fs::create_dir).context("cannot make the VM's cgroup")?;

        // The guest's page tables take 1/512 of its RAM, and the host's as much again.
        let ram = u64::from(shape.memory_mib);
        let bytes = (ram + ram / 128 + SPARE_MIB) << 20;
        let tasks = shape.vcpus + SPARE_TASKS;
        let quota = (shape.vcpus + 1) * PERIOD_MICROSECONDS;
        let limits = match &cgroup.0[..] {
            [memory, cpu, pids] => vec![
                (memory, "memory.limit_in_bytes", bytes.to_string()),
                (cpu, "cpu.cfs_period_us", PERIOD_MICROSECONDS.to_string()),
                (cpu, "cpu.cfs_quota_us", quota.to_string()),
                (pids, "pids.max", tasks.to_string()),
            ],
            unified => vec![
                (&unified[0], "memory.max", bytes.to_string()),
                (&unified[0], "cpu.max", format!("{quota} {PERIOD_MICROSECONDS}")),
                (&unified[0], "pids.max", tasks.to_string()),
            ],
        };
        limits.into_iter().try_for_each(|(folder, file, value)| set(folder, file, &value))?;
        Ok(cgroup)
    }
}

impl Cgroup {
    pub(crate) fn add(&self, process: u32) -> anyhow::Result<()> {
        self.0.iter().try_for_each(|folder| set(folder, "cgroup.procs", &process.to_string()))
    }

    /// Drops this value without removing the cgroup.
    pub(crate) fn disown(mut self) {
        self.0.clear();
    }

    /// Returns whether the cgroup is gone.
    pub(crate) fn remove(&self) -> bool {
        self.0.iter().all(|folder| fs::remove_dir(folder).is_ok() || !folder.exists())
    }

    pub(crate) fn folders(&self) -> &[PathBuf] {
        &self.0
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        self.remove();
    }
}

/// The parent cgroup stays while a VM is still in it.
impl Drop for Cgroups {
    fn drop(&mut self) {
        drop(Cgroup(std::mem::take(&mut self.0)));
    }
}

fn set(cgroup: &Path, file: &str, value: &str) -> anyhow::Result<()> {
    fs::write(cgroup.join(file), value)
        .with_context(|| format!("cannot set {file} of {} to {value}", cgroup.display()))
}
