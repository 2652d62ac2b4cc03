//! Restricting a command to the files that its command manifest lists, with Landlock. A separate
//! network namespace restricts it to the listed hosts.
//!
//! A command manifest is a named list, in the workload's rules, of the files, hosts and secrets that a command
//! may use.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, Scope,
};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use sealroom_guest_boot::{SECRETS, WORKSPACE};
use sealroom_rules::Manifest;

/// The ABI of Linux 6.12, the first that also restricts signals.
const VERSION: ABI = ABI::V6;
/// The top-level folders that do not come from the read-only image.
const MUTABLE: [&str; 5] = ["dev", "run", "sys", "tmp", "workspace"];
const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

pub(super) fn all_rights() -> BitFlags<AccessFs> {
    AccessFs::from_all(VERSION)
}

/// A ruleset that grants nothing yet. It fails on a kernel that cannot enforce all of it.
pub(super) fn ruleset() -> io::Result<RulesetCreated> {
    let ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(all_rights());
    ruleset.and_then(|it| it.scope(Scope::from_all(VERSION))?.create()).map_err(io::Error::other)
}

/// The workload could have left a symbolic link to the secrets at `path`.
pub(super) fn open_without_links(path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::openat2(
        CWD,
        path,
        OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )?)
}

/// Applies permanently to this process and all that it starts.
pub(super) fn apply(manifest: &Manifest) -> io::Result<()> {
    let read = AccessFs::from_read(VERSION);
    let all = all_rights();
    let mut ruleset = ruleset()?;
    let mut grant = |path: &Path, access: BitFlags<AccessFs>| {
        let file = open_without_links(path).map_err(|error| {
            io::Error::other(format!("its manifest's path {}: {error}", path.display()))
        })?;
        let is_folder =
            FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode) == FileType::Directory;
        let access = if is_folder { access } else { access & AccessFs::from_file(VERSION) };
        (&mut ruleset).add_rule(PathBeneath::new(file, access)).map(drop).map_err(io::Error::other)
    };
    for entry in std::fs::read_dir("/")? {
        let entry = entry?;
        if !entry.file_type()?.is_symlink()
            && !MUTABLE.iter().any(|name| entry.file_name() == *name)
        {
            grant(&entry.path(), read)?;
        }
    }
    grant(crate::network::TRUST_FOLDER.as_ref(), read)?;
    grant(crate::network::PYTHON_FOLDER.as_ref(), read)?;
    grant(crate::network::MIRRORS_FOLDER.as_ref(), read)?;
    DEVICES.iter().try_for_each(|device| grant(device.as_ref(), all))?;
    manifest
        .secrets
        .iter()
        .try_for_each(|name| grant(&Path::new(SECRETS).join(name.as_str()), read))?;
    for (paths, access) in [(&manifest.read, read), (&manifest.write, all)] {
        paths.iter().try_for_each(|path| grant(&Path::new(WORKSPACE).join(path), access))?;
    }
    ruleset.restrict_self().map(drop).map_err(io::Error::other)
}
