//! The mount namespaces that the workload sees. Each is built from a list, so nothing of the attester's is in it.
#![allow(unsafe_code, reason = "mount_setattr has no safe interface")]

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{CWD, StatVfsMountFlags};
use rustix::mount::{
    MountFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount, mount_bind,
    mount_bind_recursive, mount_remount,
};
use rustix::thread::UnshareFlags;
use sealroom_guest_contract::{MOUNT_POINTS, WORKSPACE};

use crate::confinement::unshare;
use crate::mounts::{DATA, PROGRAMS, make_folder};
use crate::network::on_own_thread;
use crate::store::{self, IMAGE, LAYER, PROCESSES};
use crate::users::WORKLOAD_ROOT;

/// Holds the sockets at which the workload uses its identity.
pub const IDENTITY_FOLDER: &str = "/run/sealroom";
/// Where a view is put together.
const STAGE: &str = "/run/workload/stage";
/// Without an index, metadata-only copies or a UUID, the upper folder is plain files that can be sealed. It ends
/// with the guest, so syncing it gains nothing.
const OVERLAY: &str = "redirect_dir=on,index=off,metacopy=off,uuid=off,xino=on,volatile";

/// How the workload sees the image. `/workspace` and `/tmp` are the same in each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum View {
    /// As it was measured, and no program gains a privilege.
    ReadOnly,
    /// The same, without [`IDENTITY_FOLDER`].
    Isolated,
    /// With the workload's changes, and `sudo` works.
    Writable,
    /// The same files, but nothing of the kernel's or the attester's: `/dev`, `/proc`, `/run` and `/sys` are empty.
    /// It is for file calls as root, which override the rights to any file that they reach.
    FilesOnly,
}

/// Mounts the root again at [`IMAGE`], with its owners read as IDs of the user namespace.
pub(crate) fn mount_image(users: &File) -> io::Result<()> {
    let image = detached_copy("/")?;
    map_ids(&image, users)?;
    fs::create_dir(IMAGE).and_then(|()| attach(&image, IMAGE))
}

fn detached_copy(path: &str) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    Ok(rustix::mount::open_tree(CWD, path, flags)?)
}

fn attach(detached: &OwnedFd, path: &str) -> io::Result<()> {
    Ok(rustix::mount::move_mount(detached, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

fn map_ids(detached: &OwnedFd, users: &File) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_IDMAP,
        attr_clr: 0,
        propagation: 0,
        userns_fd: users.as_raw_fd().cast_unsigned().into(),
    };
    // SAFETY: the kernel only reads the path and the attributes, which outlive the call and have the size given.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            detached.as_raw_fd(),
            c"".as_ptr(),
            libc::AT_EMPTY_PATH,
            &raw const attributes,
            size_of_val(&attributes),
        )
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

impl View {
    /// Returns its mount namespace. No earlier writable view had this `number`. That view leaves a second mount of
    /// its overlay in `spare`, for [`Self::FilesOnly`].
    pub(crate) fn build(self, number: u64, spare: &mut Option<OwnedFd>) -> io::Result<File> {
        on_own_thread(|| {
            unshare(UnshareFlags::FS | UnshareFlags::NEWNS)?;
            let namespace = File::open("/proc/thread-self/ns/mnt")?;
            fs::create_dir_all(STAGE)?;
            self.mount_root(number, spare)?;
            std::env::set_current_dir(STAGE)?;
            if self == Self::FilesOnly { mount_files_only() } else { self.mount_all() }?;
            Ok(namespace)
        })
    }

    /// No workload can have changed this root yet: it is the image, or an overlay that none has entered.
    fn mount_all(self) -> io::Result<()> {
        // A mount would follow a link.
        for path in MOUNT_POINTS {
            if !fs::symlink_metadata(staged(path))?.is_dir() {
                return Err(io::Error::other(format!("{path} is not a folder")));
            }
        }
        mount_bind_recursive("/dev", staged("/dev"))?;
        mount_bind(PROCESSES, staged("/proc"))?;
        // One by one, since the report device is below `/sys` too.
        for path in ["/sys", "/sys/fs/cgroup", "/tmp", WORKSPACE] {
            mount_bind(path, staged(path))?;
        }
        self.mount_run().and_then(|()| leave_the_attesters_root())
    }

    fn mount_root(self, number: u64, spare: &mut Option<OwnedFd>) -> io::Result<()> {
        match self {
            Self::ReadOnly | Self::Isolated => return Ok(mount_bind(IMAGE, STAGE)?),
            Self::FilesOnly => return attach(&spare.take().ok_or(io::ErrorKind::NotFound)?, STAGE),
            Self::Writable => {}
        }
        let work = store::work_folder(number)?;
        let options = format!("lowerdir={IMAGE},upperdir={LAYER},workdir={work},{OVERLAY}");
        mount("overlay", STAGE, "overlay", MountFlags::NODEV, &*CString::new(options)?)?;
        // That is how overlayfs goes on if it has no room for its own files.
        if rustix::fs::statvfs(STAGE)?.f_flag.contains(StatVfsMountFlags::RDONLY) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        *spare = Some(detached_copy(STAGE)?);
        Ok(())
    }

    /// A `/run` of the view's own, which shows the attester's public folders read-only.
    fn mount_run(self) -> io::Result<()> {
        let root = WORKLOAD_ROOT;
        let options = CString::new(format!("mode=755,size=8m,nr_inodes=4k,uid={root},gid={root}"))?;
        mount("tmpfs", staged("/run"), "tmpfs", PROGRAMS, &*options)?;
        make_folder(staged("/run/lock"), (root, root), 0o1777)?;
        let read_only = MountFlags::BIND | MountFlags::RDONLY | DATA;
        for entry in fs::read_dir("/run")? {
            let source = entry?.path();
            let metadata = source.metadata()?;
            let is_hidden = metadata.permissions().mode() & 0o077 == 0
                || self == Self::Isolated && source == Path::new(IDENTITY_FOLDER);
            if metadata.is_dir() && !is_hidden {
                let target = Path::new(".").join(source.strip_prefix("/").unwrap_or(&source));
                fs::create_dir(&target)?;
                mount_bind(&source, &target)?;
                mount_remount(&target, read_only, "")?;
            }
        }
        if self != Self::Writable {
            mount_remount(staged("/run"), read_only, "")?;
        }
        Ok(())
    }
}

/// The workload may be changing this root, so no path is resolved in it while the attester's is still mounted.
fn mount_files_only() -> io::Result<()> {
    let (temporary, workspace) = (detached_copy("/tmp")?, detached_copy(WORKSPACE)?);
    leave_the_attesters_root()?;
    attach(&temporary, "/tmp").and_then(|()| attach(&workspace, WORKSPACE))?;
    // These only keep a call from writing where no command would see it.
    for path in ["/dev", "/proc", "/run", "/sys"] {
        if fs::symlink_metadata(path).is_ok_and(|it| it.is_dir()) {
            mount("tmpfs", path, "tmpfs", MountFlags::RDONLY, c"mode=555")?;
        }
    }
    Ok(())
}

/// For the working folder.
fn leave_the_attesters_root() -> io::Result<()> {
    rustix::process::pivot_root(".", ".")?;
    Ok(rustix::mount::unmount(".", UnmountFlags::DETACH)?)
}

fn staged(path: &str) -> &str {
    path.trim_start_matches('/')
}
