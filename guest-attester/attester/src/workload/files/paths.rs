//! What the path in a client's call names.

use std::path::{Path, PathBuf};

use sealroom_guest_contract::Settings;

/// `~` is the home folder, and any other relative path starts at the working folder.
pub(super) fn resolve(settings: &Settings, path: &str) -> PathBuf {
    rebase(path, "~", &settings.user.home)
        .unwrap_or_else(|| Path::new(&settings.directory).join(path))
}

/// `path` with its leading folder `from` replaced by `to`. A final slash stays.
pub(super) fn rebase(path: &str, from: &str, to: &str) -> Option<PathBuf> {
    match path.strip_prefix(from)? {
        "" => Some(to.into()),
        rest => rest.starts_with('/').then(|| Path::new(to).join(rest.trim_start_matches('/'))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_leading_name_is_replaced() {
        let rebased = |path| rebase(path, "~", "/root").map(PathBuf::into_os_string);
        for (path, expected) in
            [("~", "/root"), ("~/", "/root/"), ("~//a/", "/root/a/"), ("~/~", "/root/~")]
        {
            assert_eq!(rebased(path), Some(expected.into()));
        }
        assert!(["~a", "./~", "/~", "a/~", ""].into_iter().all(|path| rebased(path).is_none()));
    }
}
