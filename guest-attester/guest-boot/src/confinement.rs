//! The namespaces and the cgroup that the whole workload lives in.
//!
//! It shares only the network with the attester: that is the loopback, where the attester listens for
//! the proxy.
#![allow(unsafe_code, reason = "fork and unshare have no safe interface")]

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;

use rustix::fs::CWD;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};
use rustix::thread::{self, Gid, Uid, UnshareFlags};
use sealroom_guest_contract::{SETTINGS, Settings};

use crate::error::{BootError, Step};
use crate::network::on_own_thread;
use crate::{Network, Platform, WORKLOAD_UID, mounts, seccomp, settings};

/// Each command gets a cgroup of its own below this one.
pub const CGROUP: &str = "/sys/fs/cgroup/workload";
/// For the attester and the proxy, and for what the kernel needs on their behalf.
const RESERVE_BYTES: u64 = 32 << 20;

/// Handles to the workload's namespaces.
#[derive(Debug)]
pub struct Confinement {
    mounts: File,
    others: [File; 3],
    processes_per_command: u64,
    /// What the workload may use, in bytes.
    pub(crate) memory: u64,
    settings: Settings,
}

pub(crate) fn memory_for_workload() -> u64 {
    let system = rustix::system::sysinfo();
    (system.freeram * u64::from(system.mem_unit)).saturating_sub(RESERVE_BYTES)
}

/// Gives up root for good, for the user and group `id`. The process must have one thread.
pub fn become_user(id: u32) -> io::Result<()> {
    let group = Gid::from_raw(id);
    let user = Uid::from_raw(id);
    thread::set_thread_groups(&[])?;
    thread::set_thread_res_gid(group, group, group)?;
    Ok(thread::set_thread_res_uid(user, user, user)?)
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
    pub(crate) fn create(platform: Platform, memory: u64) -> Result<Self, BootError> {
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
        let create = || -> io::Result<Self> {
            let pid = start_pause_process(platform)?;
            let open = |kind| File::open(format!("/proc/{pid}/ns/{kind}"));
            fs::write(format!("/proc/{pid}/oom_score_adj"), "-1000")?;
            Ok(Self {
                mounts: open("mnt")?,
                others: [open("pid")?, open("ipc")?, open("uts")?],
                processes_per_command,
                memory,
                settings: serde_json::from_slice(&fs::read(SETTINGS)?)?,
            })
        };
        create().step("make the workload's namespaces")
    }

    /// What the image says about running its workload.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// How many processes and threads one command may have.
    pub fn processes_per_command(&self) -> u64 {
        self.processes_per_command
    }

    /// From now on, all that the calling thread starts is in the namespaces and under the
    /// workload's system-call filter. The thread stays root, and can start no other thread.
    ///
    /// With `isolation`, the children get that network in place of the workload's, see that folder as
    /// empty, and share no IPC and no Unix socket with the rest of the workload.
    pub fn apply_to_children(&self, isolation: Option<(&Network, &str)>) -> io::Result<()> {
        self.enter_mount_namespace()?;
        self.others.iter().try_for_each(join)?;
        if let Some((network, hidden)) = isolation {
            join(&network.0).and_then(|()| unshare(UnshareFlags::NEWNS | UnshareFlags::NEWIPC))?;
            rustix::mount::mount(
                "tmpfs",
                hidden,
                "tmpfs",
                rustix::mount::MountFlags::RDONLY,
                c"mode=555",
            )?;
        }
        seccomp::confine_thread(isolation.is_some()).map_err(io::Error::other)
    }

    /// From now on, the kernel gives the calling thread the workload's files and rights to them.
    /// Its `/proc` has no entry for the attester, so no link leads there.
    ///
    /// Only the effective IDs change. That drops every capability, yet the workload may not signal it.
    pub fn act_as_workload(&self) -> io::Result<()> {
        self.enter_mount_namespace()?;
        thread::set_thread_res_gid(None, Gid::from_raw(WORKLOAD_UID), None)?;
        Ok(thread::set_thread_res_uid(None, Uid::from_raw(WORKLOAD_UID), None)?)
    }

    /// Copies the attester's mount at `path` into the workload's mount namespace.
    pub(crate) fn share_mount(&self, path: &str) -> io::Result<()> {
        let copy = open_tree(
            CWD,
            path,
            OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC,
        )?;
        on_own_thread(|| {
            self.enter_mount_namespace()?;
            Ok(move_mount(&copy, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
        })
    }

    fn enter_mount_namespace(&self) -> io::Result<()> {
        unshare(UnshareFlags::FS).and_then(|()| join(&self.mounts))
    }
}

/// Starts the first process of the namespaces, which only keeps them alive, like the pause container
/// of a Kubernetes pod. Returns its ID.
fn start_pause_process(platform: Platform) -> io::Result<i32> {
    let own = File::open("/proc/self/ns/pid")?;
    let (mut report, reporter) = io::pipe()?;
    unshare(UnshareFlags::NEWPID)?;
    // SAFETY: this process has one thread, so the child finds no lock held.
    let child = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()),
        0 => run_pause_process(platform, reporter),
        child => child,
    };
    drop(reporter);
    join(&own)?;
    let mut outcome = String::new();
    report.read_to_string(&mut outcome)?;
    if outcome == "ready" { Ok(child) } else { Err(io::Error::other(outcome)) }
}

fn run_pause_process(platform: Platform, mut reporter: io::PipeWriter) -> ! {
    // SAFETY: ignoring a signal installs no handler. The kernel then reaps the orphans that come here.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
    let made =
        unshare(UnshareFlags::NEWNS | UnshareFlags::NEWIPC | UnshareFlags::NEWUTS).step("unshare");
    let outcome = made.and_then(|()| mounts::hide_attester(platform));
    drop(reporter.write_all(
        outcome.map_or_else(|error| error.to_string(), |()| "ready".to_owned()).as_bytes(),
    ));
    drop(reporter);
    loop {
        rustix::event::pause();
    }
}
