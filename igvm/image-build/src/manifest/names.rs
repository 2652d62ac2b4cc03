//! The names that a manifest holds.

use std::path::Path;

use sealroom_guest_contract::{MOUNT_POINTS, PROXY, PUBLIC_ROOTS, SETTINGS, WORKSPACE};
use serde::{Deserialize, Serialize};

const MAX_PACKAGE_NAME_BYTES: usize = 128;
const MAX_PATH_BYTES: usize = 1024;
const MAX_FILE_NAME_BYTES: usize = 255;

/// The name of a Debian package, which apt cannot take for an option, a pattern or a removal.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct PackageName(String);

impl PackageName {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for PackageName {
    type Error = String;

    /// Follows Debian Policy 5.6.1, in either letter case.
    fn try_from(text: String) -> Result<Self, String> {
        let name = text.trim().to_ascii_lowercase();
        let valid = (2..=MAX_PACKAGE_NAME_BYTES).contains(&name.len())
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
            && !name.ends_with('-');
        if valid {
            Ok(Self(name))
        } else {
            Err(format!("expected the name of a Debian package, found {text:.130?}"))
        }
    }
}

/// The absolute path of a file in the guest's root.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct GuestPath(String);

impl GuestPath {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for GuestPath {
    type Error = String;

    fn try_from(path: String) -> Result<Self, String> {
        if path.len() > MAX_PATH_BYTES {
            let actual = path.len();
            return Err(format!(
                "expected a path of at most {MAX_PATH_BYTES} bytes, found {actual}"
            ));
        }
        let plain = |name: &str| {
            !matches!(name, "" | "." | "..")
                && name.len() <= MAX_FILE_NAME_BYTES
                && !name.contains(char::is_control)
        };
        if !path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(plain)) {
            return Err(format!(
                "expected a plain absolute path like /opt/app/main.py, found {path:?}"
            ));
        }
        require_visible(Path::new(&path))?;
        Ok(Self(path))
    }
}

/// Refuses a path at which the running guest would not see the manifest's file.
pub(crate) fn require_visible(path: &Path) -> Result<(), String> {
    if path == Path::new(SETTINGS) {
        return Err(format!("the build writes {SETTINGS} itself, from `entry` and `environment`"));
    }
    if let Some(own) = [PROXY, PUBLIC_ROOTS].iter().find(|own| path.starts_with(own)) {
        return Err(format!("the build writes {own} itself"));
    }
    // The guest's workspace starts as a copy of the image's.
    match MOUNT_POINTS.iter().find(|&&mount| mount != WORKSPACE && path.starts_with(mount)) {
        Some(mount) => Err(format!("the guest mounts over {mount}, which would hide the file")),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::path::Component;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn package_names_cannot_instruct_apt() {
        let parse = |name: &str| PackageName::try_from(name.to_owned()).map(|name| name.0);
        assert_eq!(parse(" G++ ").unwrap(), "g++");
        assert_eq!(parse("python3.11-venv").unwrap(), "python3.11-venv");
        let long = "a".repeat(129);
        for name in
            ["", "a", "-oA=b", "curl-", "curl=1", "curl/sid", "./a.deb", "lib*", "a b", &long]
        {
            assert!(parse(name).is_err(), "{name}");
        }
    }

    #[test]
    fn paths_are_absolute_plain_short_and_visible() {
        let parse = |path: &str| GuestPath::try_from(path.to_owned());
        assert!(parse("/tmpl/é x").is_ok() && parse("/workspace/a").is_ok());
        let long_name = format!("/{}", "a".repeat(256));
        let long_path = "/a".repeat(513);
        for path in
            ["", "/", "a", "/a/", "/a/../b", "/a\0", "/tmp/a", PUBLIC_ROOTS, &long_name, &long_path]
        {
            assert!(parse(path).is_err(), "{path}");
        }
    }

    proptest! {
        #[test]
        fn an_accepted_path_has_one_spelling(text in "(/(a|b|\\.|\\.\\.|)){1,4}") {
            let path = Path::new(&text);
            let plain = path.components().skip(1).all(|part| matches!(part, Component::Normal(_)))
                && path.components().collect::<std::path::PathBuf>().as_os_str() == text.as_str()
                && text != "/";
            prop_assert_eq!(GuestPath::try_from(text.clone()).is_ok(), plain);
        }
    }
}
