//! Which images a workspace keeps system changes (installed packages and the like) for, and what its user is
//! told about them.

use std::path::Path;
use std::{fs, io};

use sealroom_guest_boot::View;
use sealroom_guest_contract::MOUNT_POINTS;
use sealroom_util::Sha256Digest;

/// Besides the running image.
const MAX_OTHERS: usize = 3;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Layers {
    /// The other images whose layers each save keeps.
    pub(super) others: Vec<Sha256Digest>,
    pub(super) notices: Vec<String>,
}

impl Layers {
    /// `saved` names the restored version's layers, the most recently used first.
    pub(super) fn of(saved: &[Sha256Digest], image: Sha256Digest, view: View) -> Self {
        let short = |image: &Sha256Digest| format!("{:.12}", image.to_string());
        let mut others = Vec::from_iter(saved.iter().copied().filter(|it| *it != image));
        let mut notices = Vec::new();
        if let Some(latest) = saved.first().filter(|latest| **latest != image) {
            notices.push(format!(
                "the image has changed (root {} to {}), so the packages and system files that were added under the earlier one are absent. The workspace keeps them for that image, and /workspace is whole",
                short(latest),
                short(&image)
            ));
        }
        if view == View::ReadOnly && saved.contains(&image) {
            notices.push(
                "the workload's command rules make the system read-only, so the workspace's packages and system files are kept but not shown".to_owned(),
            );
        }
        for oldest in others.split_off(others.len().min(MAX_OTHERS)) {
            notices.push(format!(
                "a workspace keeps the packages and system files of {MAX_OTHERS} other images, so its next save drops those of the image with root {}",
                short(&oldest)
            ));
        }
        Self { others, notices }
    }
}

/// A workload can delete or replace a mount point, and no view could be built on that. The image's own folder
/// then shows again.
pub(super) fn uncover_mount_points(layer: &Path) -> io::Result<()> {
    let paths = MOUNT_POINTS.iter().map(|path| layer.join(path.trim_start_matches('/')));
    let mut covers = paths.filter(|path| path.symlink_metadata().is_ok_and(|it| !it.is_dir()));
    covers.try_for_each(fs::remove_file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_replaces_a_mount_point_is_removed() {
        let layer = tempfile::tempdir().unwrap();
        let path = |name| layer.path().join(name);
        std::os::unix::fs::symlink("/", path("sys")).unwrap();
        fs::create_dir(path("run")).unwrap();
        ["proc", "other"].into_iter().for_each(|name| fs::write(path(name), "").unwrap());
        uncover_mount_points(layer.path()).unwrap();
        let is_kept = ["sys", "proc", "run", "other"].map(|it| path(it).symlink_metadata().is_ok());
        assert_eq!(is_kept, [false, false, true, true]);
    }

    #[test]
    fn a_user_hears_of_each_layer_that_is_absent_hidden_or_about_to_go() {
        let [a, b, c, d, e] = [[1], [2], [3], [4], [5]].map(|name| Sha256Digest::of(&name));
        for (saved, view, others, expected) in [
            (&[][..], View::ReadOnly, &[][..], &[][..]),
            (&[a, b], View::Writable, &[b], &[]),
            (&[b, a], View::Writable, &[b], &["has changed"]),
            (&[a], View::ReadOnly, &[], &["not shown"]),
            (&[b, c, d, e], View::Writable, &[b, c, d], &["has changed", "next save drops"]),
        ] {
            let layers = Layers::of(saved, a, view);
            assert_eq!((&layers.others[..], layers.notices.len()), (others, expected.len()));
            assert!(layers.notices.iter().zip(expected).all(|(it, words)| it.contains(words)));
        }
    }
}
