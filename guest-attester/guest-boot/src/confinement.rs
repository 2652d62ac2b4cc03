//! The namespaces and the cgroup that the whole workload lives in.
//!
//! It shares only the network with the attester: that is the loopback, where the attester listens for
//! the proxy.
#![allow(unsafe_code, reason = "fork and unshare have no safe interface")]

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::process::Pid;
use rustix::thread::{self, UnshareFlags};
use sealroom_guest_contract::Settings;

use crate::error::{BootError, Step};
use crate::{Entrance, Network, View, mounts, seccomp, settings, users, views};

/// Each command gets a cgroup of its own below this one.
pub const CGROUP: &str = "/sys/fs/cgroup/workload";
/// For the attester and the proxy, and for what the kernel needs on their behalf.
const RESERVE_BYTES: u64 = 32 << 20;

#[derive(Debug, Default)]
struct Views {
    generation: u64,
    /// None is ever closed, since an [`Entrance`] names its descriptor by number.
    built: BTreeMap<(u64, View), Arc<File>>,
    spare_overlay: Option<OwnedFd>,
}

/// Handles to the workload's namespaces.
#[derive(Debug)]
pub struct Confinement {
    users: File,
    others: [File; 3],
    views: Mutex<Views>,
    processes_per_command: u64,
    /// What the workload may use, in bytes.
    pub(crate) memory: u64,
    settings: Settings,
}

pub(crate) fn memory_for_workload() -> u64 {
    let system = rustix::system::sysinfo();
    (system.freeram * u64::from(system.mem_unit)).saturating_sub(RESERVE_BYTES)
}

pub(crate) fn unshare(flags: UnshareFlags) -> io::Result<()> {
    // SAFETY: no caller names `FILES`, so every descriptor stays valid.
    Ok(unsafe { thread::unshare_unsafe(flags) }?)
}

pub(crate) fn join(namespace: &File) -> io::Result<()> {
    Ok(thread::move_into_link_name_space(namespace.as_fd(), None)?)
}

impl Confinement {
    /// Call it while there is one thread, and before any key exists: it forks.
    pub(crate) fn create(settings: Settings, memory: u64) -> Result<Self, BootError> {
        let processes_per_command = (memory >> 19).clamp(256, 8192);
        fs::create_dir(CGROUP).step("make the workload's cgroup")?;
        for (file, value) in [
            ("../cgroup.subtree_control", "+cpu +memory +pids"),
            ("cgroup.subtree_control", "+memory +pids"),
            ("memory.max", &memory.to_string()),
            ("pids.max", &(2 * processes_per_command).to_string()),
        ] {
            settings::write(&format!("{CGROUP}/{file}"), value)?;
        }
        let users = users::create_namespace().step("make the workload's user namespace")?;
        // A new user namespace would give every capability, which opens much of the kernel to attack.
        settings::write("/proc/sys/user/max_user_namespaces", "0")?;
        views::mount_image(&users).step("map the image's owners")?;
        let others = || -> io::Result<_> {
            let pid = start_pause_process()?;
            let open = |kind| File::open(format!("/proc/{pid}/ns/{kind}"));
            fs::write(format!("/proc/{pid}/oom_score_adj"), "-1000")?;
            Ok([open("pid")?, open("ipc")?, open("uts")?])
        };
        Ok(Self {
            users,
            others: others().step("make the workload's namespaces")?,
            views: Mutex::default(),
            processes_per_command,
            memory,
            settings,
        })
    }

    /// What the image says about running its workload.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// How many processes and threads one command may have.
    pub fn processes_per_command(&self) -> u64 {
        self.processes_per_command
    }

    /// What a child enters to be in `view`. It may have to read the image, and so may block.
    pub fn entrance(&self, view: View) -> io::Result<Entrance> {
        // The attester is PID 1 of the child's `/proc`, and only the guest's root can open its descriptors.
        let path = |file: &File| format!("/proc/1/fd/{}", file.as_raw_fd()).into();
        Ok(Entrance {
            mounts: path(&*self.mounts(view)?),
            users: path(&self.users),
            allows_privileges: view == View::Writable,
        })
    }

    /// Has the views built again. A view notices neither a new store nor files that are put into its layer.
    pub fn renew_views(&self) {
        self.views().generation += 1;
    }

    /// From now on, all that the calling thread starts has the workload's processes, IPC and host name, and is
    /// under its system-call filter. The thread stays root, and can start no other thread.
    ///
    /// With `isolation`, the children get that network in place of the workload's, and share no IPC and no Unix
    /// socket with the rest of the workload.
    pub fn apply_to_children(&self, isolation: Option<&Network>) -> io::Result<()> {
        self.others.iter().try_for_each(join)?;
        if let Some(network) = isolation {
            join(&network.0).and_then(|()| unshare(UnshareFlags::NEWIPC))?;
        }
        seccomp::confine_thread(isolation.is_some())
    }

    /// From now on, the kernel gives the calling thread the files of `view`, and the image's user's rights to
    /// them, or in [`View::FilesOnly`] root's. Its `/proc` has no entry for the attester, so no link leads there.
    pub fn act_as_workload(&self, view: View) -> io::Result<()> {
        let mounts = self.mounts(view)?;
        unshare(UnshareFlags::FS).and_then(|()| join(&mounts))?;
        if view == View::FilesOnly {
            users::act_as_root()
        } else {
            users::act_as(&self.settings.user)
        }
    }

    fn views(&self) -> MutexGuard<'_, Views> {
        self.views.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn mounts(&self, view: View) -> io::Result<Arc<File>> {
        let Views { generation, built, spare_overlay } = &mut *self.views();
        Ok(Arc::clone(match built.entry((*generation, view)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(missing) => {
                missing.insert(view.build(*generation, spare_overlay)?.into())
            }
        }))
    }
}

/// Starts the first process of the namespaces, which only keeps them alive, like the pause container
/// of a Kubernetes pod.
fn start_pause_process() -> io::Result<Pid> {
    let own = File::open("/proc/self/ns/pid")?;
    unshare(UnshareFlags::NEWPID)?;
    let child = fork_and_pause(|| {
        // SAFETY: ignoring a signal installs no handler. The kernel then reaps the orphans that come here.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
        unshare(UnshareFlags::NEWIPC | UnshareFlags::NEWUTS).step("unshare")?;
        mounts::mount_own_processes()
    })?;
    join(&own).map(|()| child)
}

/// Returns once a new child has done `work`, after which it only sleeps. This process must have one thread.
pub(crate) fn fork_and_pause(work: impl FnOnce() -> Result<(), BootError>) -> io::Result<Pid> {
    let (mut report, mut reporter) = io::pipe()?;
    // SAFETY: this process has one thread, so the child finds no lock held.
    let child = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()),
        child => Pid::from_raw(child),
    };
    let Some(child) = child else {
        let outcome = work().map_or_else(|error| error.to_string(), |()| "ready".to_owned());
        drop(reporter.write_all(outcome.as_bytes()));
        drop(reporter);
        loop {
            rustix::event::pause();
        }
    };
    drop(reporter);
    let mut outcome = String::new();
    report.read_to_string(&mut outcome)?;
    if outcome == "ready" { Ok(child) } else { Err(io::Error::other(outcome)) }
}
