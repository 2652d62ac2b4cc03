//! What a guest needs of every root file system, whether it comes from Debian packages or a container image.

use std::fs::{self, File};
use std::io::{self, Read};

use sealroom_guest_contract::{HOST_NAME, MOUNT_POINTS, NAME_SERVER, WORKLOAD_UID, WORKSPACE};

use crate::error::invalid;
use crate::tree::{Tree, unless_absent};

pub(crate) type Recipe = ([&'static str; 4], [&'static str; MOUNT_POINTS.len()], u32);

/// This file's text and the guest's constants that it uses, for cache keys.
pub(crate) const RECIPE: Recipe =
    ([include_str!("system.rs"), HOST_NAME, NAME_SERVER, WORKSPACE], MOUNT_POINTS, WORKLOAD_UID);

pub(crate) const USER: &str = "sandbox";
const MAX_ACCOUNT_FILE_BYTES: usize = 1 << 20;

/// The root is read-only, so these lead to where a program can write or the kernel answers.
const LINKS: [(&str, &str); 3] =
    [("/var/run", "/run"), ("/var/tmp", "/tmp"), ("/etc/mtab", "/proc/mounts")];

/// Gives `tree` its mount points, its host name and the workload's user.
pub(crate) fn prepare_for_guest(tree: &Tree) -> io::Result<()> {
    for folder in MOUNT_POINTS {
        // The guest's workspace starts as a copy of the image's.
        if folder != WORKSPACE || !tree.is_plain_folder(folder)? {
            tree.remove(folder)?;
        }
        tree.add_folder(folder)?;
    }
    for (path, target) in LINKS {
        tree.remove(path).and_then(|()| tree.add_link(path, target)).map_err(naming(path))?;
    }
    // No variable can point cargo at a mirror, but it reads this in every parent of its working folder.
    if fs::symlink_metadata(tree.locate_unfollowed("/.cargo")?).is_err() {
        tree.add_link("/.cargo", "/run/mirrors/cargo")?;
    }
    for (path, content) in name_files(tree)? {
        let write = |()| tree.add_file(path, &content[..], false);
        tree.remove(path).and_then(write).map_err(naming(path))?;
    }
    for folder in MOUNT_POINTS {
        let hides = |mut entries: fs::ReadDir| folder != WORKSPACE && entries.next().is_some();
        if !tree.is_plain_folder(folder)? || hides(fs::read_dir(tree.locate(folder)?)?) {
            return Err(invalid(format!(
                "the guest mounts over {folder}, where /etc or /var leads"
            )));
        }
    }
    Ok(())
}

fn name_files(tree: &Tree) -> io::Result<[(&'static str, Vec<u8>); 6]> {
    let id = WORKLOAD_UID;
    let accounts = |path, ours: String, default| {
        with_account(tree, path, &ours, default).map(|all| (path, all)).map_err(naming(path))
    };
    let lookups = ["passwd", "group", "networks", "protocols", "services"]
        .map(|database| format!("{database}: files\n"));
    Ok([
        accounts(
            "/etc/passwd",
            format!("{USER}:*:{id}:{id}:{USER}:{WORKSPACE}:/bin/sh\n"),
            "root:*:0:0:root:/root:/usr/sbin/nologin\n\
             nobody:*:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n",
        )?,
        accounts("/etc/group", format!("{USER}:*:{id}:\n"), "root:*:0:\nnogroup:*:65534:\n")?,
        ("/etc/hostname", format!("{HOST_NAME}\n").into()),
        ("/etc/hosts", format!("127.0.0.1 localhost {HOST_NAME}\n::1 localhost\n").into()),
        ("/etc/nsswitch.conf", (lookups.concat() + "hosts: files dns\n").into()),
        ("/etc/resolv.conf", format!("nameserver {NAME_SERVER}\n").into()),
    ])
}

/// The base's accounts, then `ours` unless it has that name. Many have a user with our ID, which a lookup finds first.
fn with_account(tree: &Tree, path: &str, ours: &str, default: &str) -> io::Result<Vec<u8>> {
    let mut theirs = Vec::new();
    match unless_absent(File::open(tree.locate(path)?))? {
        Some(file) => drop(file.take(MAX_ACCOUNT_FILE_BYTES as u64 + 1).read_to_end(&mut theirs)?),
        None => theirs.extend(default.bytes()),
    }
    if theirs.len() > MAX_ACCOUNT_FILE_BYTES {
        return Err(invalid(format!("larger than the limit of {MAX_ACCOUNT_FILE_BYTES} bytes")));
    }
    let namesake = format!("{USER}:");
    if !theirs.split(|&byte| byte == b'\n').any(|line| line.starts_with(namesake.as_bytes())) {
        theirs.extend(theirs.last().is_some_and(|&last| last != b'\n').then_some(b'\n'));
        theirs.extend(ours.bytes());
    }
    Ok(theirs)
}

fn naming(path: &str) -> impl FnOnce(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), format!("{path}: {cause}"))
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    fn new_tree() -> (TempDir, Tree) {
        let outer = tempfile::tempdir().unwrap();
        let tree = Tree::create(outer.path().join("tree")).unwrap();
        (outer, tree)
    }

    #[test]
    fn mount_points_become_empty_folders_and_the_bases_accounts_come_first() {
        let (_outer, tree) = new_tree();
        tree.add_link("/run", "/var/run").unwrap();
        tree.add_link("/tmp", "/kept").unwrap();
        for (path, text) in [
            ("/run/lock", ""),
            ("/kept/file", "kept"),
            ("/proc", ""),
            ("/dev/pts/0", ""),
            ("/etc/hosts/odd", ""),
            ("/etc/passwd", "node:x:1000:1000::/:/bin/sh\nsandboxer:x:6:6::/:"),
            ("/etc/group", "sandbox:x:5:"),
            ("/workspace/kept", "kept"),
        ] {
            tree.add_file(path, text.as_bytes(), false).unwrap();
        }
        prepare_for_guest(&tree).unwrap();

        for folder in MOUNT_POINTS {
            assert!(tree.is_plain_folder(folder).unwrap());
            assert_eq!(tree.list(folder).unwrap().len(), usize::from(folder == WORKSPACE));
        }
        let read = |path| fs::read_to_string(tree.locate(path).unwrap()).unwrap();
        assert_eq!(
            read("/etc/passwd"),
            "node:x:1000:1000::/:/bin/sh\nsandboxer:x:6:6::/:\n\
             sandbox:*:1000:1000:sandbox:/workspace:/bin/sh\n"
        );
        assert_eq!(read("/etc/group"), "sandbox:x:5:");
        assert!(read("/etc/hosts").starts_with("127.0.0.1 localhost sandbox\n"));
        assert_eq!(read("/kept/file"), "kept");
    }

    #[test]
    fn accounts_are_never_read_from_the_build_machine() {
        let (outer, tree) = new_tree();
        fs::write(outer.path().join("passwd"), "private").unwrap();
        tree.add_link("/etc/passwd", outer.path().join("passwd")).unwrap();
        prepare_for_guest(&tree).unwrap();
        let passwd = fs::read_to_string(tree.locate("/etc/passwd").unwrap()).unwrap();
        assert!(passwd.starts_with("root:") && !passwd.contains("private"));
    }

    #[test]
    fn a_base_that_would_hide_its_settings_or_has_endless_accounts_is_refused() {
        for (link, target, hidden) in
            [("/etc", "/run/etc", "over /run"), ("/var", "/", "over /run")]
        {
            let (_outer, tree) = new_tree();
            tree.add_link(link, target).unwrap();
            let error = prepare_for_guest(&tree).unwrap_err().to_string();
            assert!(error.contains(hidden), "{error}");
        }
        let (_outer, tree) = new_tree();
        tree.add_file("/etc/group", io::repeat(b'\n').take((1 << 20) + 1), false).unwrap();
        assert!(
            prepare_for_guest(&tree).unwrap_err().to_string().starts_with("/etc/group: larger")
        );
    }
}
