//! The VMM's jail: the process keeps its open files, and loses access to everything else.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use rustix::mount::{self, MountFlags, MountPropagationFlags};
use rustix::process::{self, DumpableBehavior, Gid, Resource, Rlimit, Signal, Uid};
use rustix::thread::{self, UnshareFlags};

/// One for each vCPU, and a few more.
const MAX_OPEN_FILES: u64 = 128;

#[derive(clap::Args)]
pub(crate) struct Jail {
    /// A cgroup to join, once for each hierarchy
    #[arg(long, value_name = "DIR")]
    cgroup: Vec<PathBuf>,
    /// Run as user and group N plus the process ID, which no other running VM has
    #[arg(long, value_name = "N")]
    first_uid: u32,
    /// Any folder. An empty file system is mounted there, for this process alone, as its root
    #[arg(long, value_name = "DIR")]
    root: PathBuf,
}

impl Jail {
    /// Call it before any memory is touched, so that all of it counts.
    pub(crate) fn join_cgroups(&self) -> anyhow::Result<()> {
        // Private memory is not mapped, so the kernel would take this for a small process and end hostd first.
        std::fs::write("/proc/self/oom_score_adj", "1000").context("oom_score_adj")?;
        self.cgroup.iter().map(|cgroup| cgroup.join("cgroup.procs")).try_for_each(|path| {
            std::fs::write(&path, "0").with_context(|| path.display().to_string())
        })
    }

    /// Call it while there is one thread. Later threads inherit it all.
    /// No file can be written past `max_file_bytes`.
    #[expect(unsafe_code, reason = "unshare could also split the table of descriptors")]
    pub(crate) fn enter(&self, max_file_bytes: u64) -> anyhow::Result<()> {
        let parent = process::getppid();
        let own = UnshareFlags::NEWNS
            | UnshareFlags::NEWNET
            | UnshareFlags::NEWIPC
            | UnshareFlags::NEWUTS
            | UnshareFlags::NEWCGROUP;
        // SAFETY: the flags name only namespaces, so every descriptor stays valid.
        unsafe { thread::unshare_unsafe(own) }.context("new namespaces, which need root")?;

        mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        let sealed =
            MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        mount::mount("tmpfs", &self.root, "tmpfs", sealed, c"mode=555").context("an empty root")?;
        process::chdir(&self.root)?;
        mount::mount_move(".", "/")?;
        process::chroot(".")?;

        for (resource, limit) in [
            (Resource::Core, 0),
            (Resource::Nofile, MAX_OPEN_FILES),
            (Resource::Fsize, max_file_bytes),
        ] {
            process::setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) })?;
        }
        let id = self.first_uid.checked_add(std::process::id()).filter(|id| *id < u32::MAX);
        let id = id.context("the first user ID is too large")?;
        let user = Uid::from_raw(id);
        let group = Gid::from_raw(id);
        thread::set_thread_groups(&[])?;
        thread::set_thread_res_gid(group, group, group)?;
        thread::set_thread_res_uid(user, user, user).context("its own user")?;
        thread::set_no_new_privs(true)?;
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;

        // A change of user clears the parent-death signal that the VM's supervisor (this process's parent) set.
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        ensure!(process::getppid() == parent, "the VM's supervisor has exited");
        Ok(())
    }
}
