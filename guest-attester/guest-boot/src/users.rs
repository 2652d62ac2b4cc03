//! The workload's user namespace.
//!
//! Its root is an unprivileged ID of the guest, and its other IDs stand for themselves. It owns no other
//! namespace, so its capabilities reach only the workload's own files and processes.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;

use rustix::process::{DumpableBehavior, Signal, WaitOptions};
use rustix::thread::{
    self, CapabilitySet, CapabilitySets, Gid, LinkNameSpaceType, Uid, UnshareFlags,
};
use sealroom_guest_contract::{MAX_WORKLOAD_ID, User};
use serde::{Deserialize, Serialize};

use crate::confinement::{fork_and_pause, unshare};
use crate::error::Step;

/// The user and group that the guest knows the workload's root as.
pub const WORKLOAD_ROOT: u32 = MAX_WORKLOAD_ID + 1;

/// What package managers, `sudo` and debuggers need. The two for the network grant nothing here, but a program
/// that has them as file capabilities cannot start without them.
const CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::SETFCAP)
    .union(CapabilitySet::SYS_PTRACE)
    .union(CapabilitySet::AUDIT_WRITE)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::NET_RAW);

/// The guest's ID for one of the workload's.
pub fn outer_id(id: u32) -> u32 {
    if id == 0 { WORKLOAD_ROOT } else { id }
}

/// Only a process with one thread can make a user namespace, so a child does, and ends.
pub(crate) fn create_namespace() -> io::Result<File> {
    let child = fork_and_pause(|| unshare(UnshareFlags::NEWUSER).step("unshare"))?;
    let map = format!("0 {WORKLOAD_ROOT} 1\n1 1 {MAX_WORKLOAD_ID}\n");
    for file in ["uid_map", "gid_map"] {
        fs::write(format!("/proc/{child}/{file}"), &map)?;
    }
    let namespace = File::open(format!("/proc/{child}/ns/user"))?;
    rustix::process::kill_process(child, Signal::KILL)?;
    rustix::process::waitpid(Some(child), WaitOptions::empty())?;
    Ok(namespace)
}

fn set_ids(uid: u32, gid: u32, groups: &[u32]) -> io::Result<()> {
    let (user, group) = (Uid::from_raw(uid), Gid::from_raw(gid));
    thread::set_thread_groups(&Vec::from_iter(groups.iter().copied().map(Gid::from_raw)))?;
    thread::set_thread_res_gid(group, group, group)?;
    Ok(thread::set_thread_res_uid(user, user, user)?)
}

/// Gives up root for good, for the user and group `id`. The process must have one thread.
pub fn become_user(id: u32) -> io::Result<()> {
    set_ids(id, id, &[])
}

/// Proof that this process has given up the guest's root for the workload's.
#[derive(Debug)]
pub struct WorkloadRoot(());

/// The namespaces that a child of the attester enters by itself.
///
/// The workload can rearrange its writable view, down to the mount points. So the child starts among the
/// attester's files, and resolves no path in a view while it is the guest's root.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Entrance {
    pub(crate) mounts: PathBuf,
    pub(crate) users: PathBuf,
    /// Whether set-ID programs such as `sudo` work.
    pub(crate) allows_privileges: bool,
}

impl WorkloadRoot {
    /// The process must have one thread.
    pub fn enter(entrance: &Entrance) -> io::Result<Self> {
        let (mounts, namespace) = (File::open(&entrance.mounts)?, File::open(&entrance.users)?);
        // Until its exec this process has more capabilities than the workload, which must not trace it.
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        if !entrance.allows_privileges {
            thread::set_no_new_privs(true)?;
        }
        thread::move_into_link_name_space(mounts.as_fd(), Some(LinkNameSpaceType::Mount))?;
        // The IDs change first, so that the guest's root is never inside the namespace.
        thread::set_keep_capabilities(true)?;
        become_user(WORKLOAD_ROOT)?;
        limit_capabilities(CapabilitySet::SYS_ADMIN)?;
        thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::User))?;
        for capability in (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit)) {
            if !CAPABILITIES.contains(capability) {
                match thread::remove_capability_from_bounding_set(capability) {
                    // Past the last that the kernel has.
                    Err(rustix::io::Errno::INVAL) => break,
                    removed => removed?,
                }
            }
        }
        limit_capabilities(CAPABILITIES).map(Self)
    }

    /// Any user but root is left with no capability.
    pub fn switch_to(self, user: &User) -> io::Result<()> {
        set_ids(user.uid, user.gid, &user.groups)
    }
}

fn limit_capabilities(kept: CapabilitySet) -> io::Result<()> {
    let inheritable = CapabilitySet::empty();
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable };
    Ok(thread::set_capabilities(None, sets)?)
}

/// Changes only the calling thread's effective IDs. That drops every capability, yet the workload may not
/// signal it.
pub(crate) fn act_as(user: &User) -> io::Result<()> {
    let group = |id: &u32| Gid::from_raw(outer_id(*id));
    thread::set_thread_groups(&Vec::from_iter(user.groups.iter().map(group)))?;
    thread::set_thread_res_gid(None, group(&user.gid), None)?;
    Ok(thread::set_thread_res_uid(None, Uid::from_raw(outer_id(user.uid)), None)?)
}

/// Like [`act_as`]. A thread cannot enter a user namespace, so these capabilities are the guest's, and the thread
/// must see none but the workload's files.
pub(crate) fn act_as_root() -> io::Result<()> {
    act_as(&User { uid: 0, gid: 0, ..User::default() })?;
    limit_capabilities(CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER)
}
