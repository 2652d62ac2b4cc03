//! Which images a workspace keeps system changes (installed packages and the like) for, and what its user is
//! told about them.

use sealroom_guest_boot::View;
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

#[cfg(test)]
mod tests {
    use super::*;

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
