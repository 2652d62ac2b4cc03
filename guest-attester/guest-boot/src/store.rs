//! The one file system that holds all that the workload writes: memory, or the scratch disk.

use std::fs;
use std::io;

use sealroom_guest_contract::{User, WORKSPACE};

use crate::mounts::make_folder;
use crate::users::{WORKLOAD_ROOT, outer_id};

/// Only the guest's root can enter this folder, which holds the next three.
pub(crate) const PRIVATE: &str = "/run/workload";
/// A `/proc` of the workload's processes.
pub(crate) const PROCESSES: &str = "/run/workload/proc";
/// The image, in which the workload's root owns what root does.
pub const IMAGE: &str = "/run/workload/image";
pub(crate) const STORE: &str = "/run/workload/store";
/// The workload's changes to the image, as an upper folder of overlayfs.
pub const LAYER: &str = "/run/workload/store/layer";

/// Makes the folders of the empty file system at [`STORE`], and mounts them over those of any earlier one.
pub(crate) fn lay_out(user: &User) -> io::Result<()> {
    let root = (WORKLOAD_ROOT, WORKLOAD_ROOT);
    let user = (outer_id(user.uid), outer_id(user.gid));
    for (target, owner, mode) in [(WORKSPACE, user, 0o755), ("/tmp", root, 0o1777)] {
        let folder = format!("{STORE}{target}");
        make_folder(&folder, owner, mode)?;
        rustix::mount::mount_bind(&folder, target)?;
    }
    make_folder(LAYER, root, 0o755)
}

/// A new work folder for overlayfs, which refuses one that a volatile mount has used.
pub(crate) fn work_folder(number: u64) -> io::Result<String> {
    let folder = format!("{STORE}/work{number}");
    fs::create_dir_all(&folder).map(|()| folder)
}
