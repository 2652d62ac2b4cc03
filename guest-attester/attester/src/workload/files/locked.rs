//! The two folders that a locked sandbox opens to its client.

use std::io;
use std::path::{Component, Path};

use landlock::{AccessFs, PathBeneath, RulesetCreatedAttr};
use sealroom_sealed::Owner;

use crate::workload::file_access;

pub(in crate::workload) const INPUTS: &str = "/workspace/in";
pub(in crate::workload) const OUTPUTS: &str = "/workspace/out";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Change,
}

pub(in crate::workload) fn create_client_folders(Owner { uid, gid }: Owner) -> io::Result<()> {
    [INPUTS, OUTPUTS].into_iter().try_for_each(|folder| {
        std::fs::create_dir_all(folder)
            .and_then(|()| std::os::unix::fs::lchown(folder, Some(uid), Some(gid)))
    })
}

/// Refuses a path outside those folders, and has Landlock refuse a link that leads outside.
/// A client never writes among the outputs, or it could put one into a receipt.
pub(super) fn confine_thread(access: Access, path: &Path) -> io::Result<()> {
    let (folders, rights): (&[_], _) = match access {
        Access::Read => (&[INPUTS, OUTPUTS], AccessFs::ReadFile | AccessFs::ReadDir),
        Access::Change => (&[INPUTS], file_access::all_rights()),
    };
    if path.components().any(|part| part == Component::ParentDir)
        || !folders.iter().any(|folder| path.starts_with(folder))
    {
        let cause = format!(
            "this sandbox is locked: a client may write only in {INPUTS}, and read only there and in {OUTPUTS}"
        );
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, cause));
    }
    let mut ruleset = file_access::ruleset()?;
    for folder in folders {
        let rule = PathBeneath::new(file_access::open_without_links(folder.as_ref())?, rights);
        ruleset = ruleset.add_rule(rule).map_err(io::Error::other)?;
    }
    ruleset.restrict_self().map(drop).map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_outside_the_client_folders_is_refused() {
        for (access, path) in [
            (Access::Change, "/workspace/out/result"),
            (Access::Change, "/workspace/in/../out/result"),
            (Access::Read, "/workspace/inside"),
            (Access::Read, "/workspace"),
            (Access::Read, "/run/secrets/key"),
        ] {
            let error = confine_thread(access, path.as_ref()).unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::PermissionDenied, "{path}");
        }
    }
}
