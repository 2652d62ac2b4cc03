//! The guest's file systems.

use std::ffi::CString;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chown, chroot, symlink};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode};
use rustix::mount::{MountFlags, UnmountFlags};

use crate::Platform;
use crate::devices::ALL_DEVICES;
use crate::error::{BootError, Step};
use crate::store::{self, PRIVATE, PROCESSES, STORE};
use crate::users::{WORKLOAD_ROOT, outer_id};
use sealroom_guest_contract::{SECRETS, User};

pub(crate) const PROGRAMS: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);
pub(crate) const DATA: MountFlags = PROGRAMS.union(MountFlags::NOEXEC);
const DEVICES: MountFlags = MountFlags::NOSUID.union(MountFlags::NOEXEC);

const NEW_ROOT: &str = "/verified";
const CONFIGFS: &str = "/sys/kernel/config";

/// All the devices that a workload can open, with the numbers of the kernel's `devices.txt`.
const WORKLOAD_DEVICES: [(&str, u32, u32); 6] = [
    ("/dev/null", 1, 3),
    ("/dev/zero", 1, 5),
    ("/dev/full", 1, 7),
    ("/dev/random", 1, 8),
    ("/dev/urandom", 1, 9),
    ("/dev/tty", 5, 0),
];

const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

/// Mounts what it takes to find the root.
pub(crate) fn mount_early() -> Result<(), BootError> {
    mount("proc", "/proc", DATA, "")?;
    mount("devtmpfs", ALL_DEVICES, DEVICES, "")
}

/// Makes the file system on `device` the root, with nothing else mounted.
pub(crate) fn switch_root(device: &Path) -> Result<(), BootError> {
    let flags = PROGRAMS | MountFlags::RDONLY;
    fs::create_dir(NEW_ROOT)
        .and_then(|()| Ok(rustix::mount::mount(device, NEW_ROOT, "erofs", flags, None)?))
        .step("mount the root")?;
    let switch = || -> io::Result<()> {
        rustix::mount::unmount("/proc", UnmountFlags::DETACH)?;
        rustix::mount::unmount(ALL_DEVICES, UnmountFlags::DETACH)?;
        // An initrd cannot be unmounted or pivoted away from, only covered.
        std::env::set_current_dir(NEW_ROOT)?;
        rustix::mount::mount_move(".", "/")?;
        chroot(".")?;
        std::env::set_current_dir("/")
    };
    switch().step("switch to the root")
}

/// `memory` is what the workload may use, in bytes.
pub(crate) fn mount_all(platform: Platform, memory: u64, user: &User) -> Result<(), BootError> {
    mount("proc", "/proc", DATA, "hidepid=invisible")?;
    mount("sysfs", "/sys", DATA, "")?;
    // Without `favordynmods`, each command would wait out an RCU grace period to join its cgroup.
    mount("cgroup2", "/sys/fs/cgroup", DATA, "favordynmods")?;
    if platform != Platform::Simulated {
        // Whoever can write here can ask for a report with any REPORT_DATA.
        mount("configfs", CONFIGFS, DATA, "")?;
        set_mode(CONFIGFS, 0o700)?;
    }

    mount("tmpfs", "/run", DATA, "mode=755,size=10%")?;
    mount("devtmpfs", ALL_DEVICES, DEVICES, "")?;
    set_mode(ALL_DEVICES, 0o700)?;
    // Its files inherit its group. The workload sees it only through a read-only mount.
    make_folder(SECRETS, (WORKLOAD_ROOT, outer_id(user.gid)), 0o2750)
        .step(format_args!("create {SECRETS}"))?;
    make_folder(PRIVATE, (0, 0), 0o700).step(format_args!("create {PRIVATE}"))?;
    mount_workload_devices()?;

    // Files are memory that the kernel cannot take back. These shares leave some for programs.
    let share = |percent| {
        format!("size={},nr_inodes={}", memory / 100 * percent, memory / 100 * percent / 4096)
    };
    mount("tmpfs", STORE, PROGRAMS, &format!("mode=700,{}", share(65)))?;
    store::lay_out(user).step("make the workload's folders")?;
    mount("tmpfs", "/dev/shm", PROGRAMS, &format!("mode=1777,uid={WORKLOAD_ROOT},{}", share(10)))
}

/// For the workload's views. Only a process of its PID namespace can mount this.
pub(crate) fn mount_own_processes() -> Result<(), BootError> {
    mount("proc", PROCESSES, DATA, "")
}

/// Builds `/dev` from a list, so that no device which the host adds can appear in it.
fn mount_workload_devices() -> Result<(), BootError> {
    mount("tmpfs", "/dev", DEVICES, "mode=755,size=64k")?;
    for (path, major, minor) in WORKLOAD_DEVICES {
        let number = rustix::fs::makedev(major, minor);
        rustix::fs::mknodat(CWD, path, FileType::CharacterDevice, Mode::empty(), number)
            .step(format_args!("create {path}"))?;
        set_mode(path, 0o666)?;
    }
    for (path, target) in DEVICE_LINKS {
        symlink(target, path).step(format_args!("create {path}"))?;
    }
    mount("devpts", "/dev/pts", DEVICES, "mode=600,ptmxmode=666")
}

fn mount(kind: &str, target: &str, flags: MountFlags, options: &str) -> Result<(), BootError> {
    let attempt = || -> io::Result<()> {
        fs::create_dir_all(target)?;
        let options = CString::new(options)?;
        Ok(rustix::mount::mount(kind, target, kind, flags, options.as_c_str())?)
    };
    attempt().step(format_args!("mount {target}"))
}

pub(crate) fn make_folder(path: &str, (uid, gid): (u32, u32), mode: u32) -> io::Result<()> {
    fs::create_dir(path)?;
    chown(path, Some(uid), Some(gid))?;
    fs::set_permissions(path, Permissions::from_mode(mode))
}

fn set_mode(path: &str, mode: u32) -> Result<(), BootError> {
    fs::set_permissions(path, Permissions::from_mode(mode))
        .step(format_args!("set the mode of {path}"))
}
