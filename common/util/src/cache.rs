//! Where downloads and other things that can be made again are kept.

use std::ffi::OsString;
use std::path::PathBuf;

/// `$SEALROOM_CACHE`, or else `sealroom` in the user's cache folder.
pub fn cache_folder() -> Option<PathBuf> {
    from_variables(|name| std::env::var_os(name))
}

fn from_variables(lookup: impl Fn(&str) -> Option<OsString>) -> Option<PathBuf> {
    let folder = |name| lookup(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    // The XDG specification has a relative path ignored.
    let user_cache = folder("XDG_CACHE_HOME")
        .filter(|folder| folder.is_absolute())
        .or_else(|| Some(folder("HOME")?.join(".cache")));
    folder("SEALROOM_CACHE").or_else(|| Some(user_cache?.join("sealroom")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_environment_is_read_in_order() {
        let choose = |own: &str, xdg: &str, home: &str| {
            let set = [("SEALROOM_CACHE", own), ("XDG_CACHE_HOME", xdg), ("HOME", home)];
            from_variables(|name| Some(set.iter().find(|pair| pair.0 == name)?.1.into()))
        };
        assert_eq!(choose("own", "/x", "/h"), Some("own".into()));
        assert_eq!(choose("", "/x", "/h"), Some("/x/sealroom".into()));
        assert_eq!(choose("", "x", "/h"), Some("/h/.cache/sealroom".into()));
        assert_eq!(choose("", "", ""), None);
    }
}
