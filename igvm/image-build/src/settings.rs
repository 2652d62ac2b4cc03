//! How the guest runs the workload: what the manifest says, or else what its base says.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use sealroom_guest_contract::{MOUNT_POINTS, Settings, User, WORKSPACE};

use crate::base::Base;
use crate::error::{BuildError, invalid};
use crate::manifest::{Manifest, require_visible};
use crate::oci::Process;
use crate::tree::Tree;

pub(crate) fn of(manifest: &Manifest, base: &Base) -> Result<Settings, BuildError> {
    let Process { environment, entry, user, directory } = manifest.over(base.process.clone());
    let user = match user {
        Some(spec) => look_up(&spec, &base.tree).map_err(|cause| refusal("user", spec, &cause))?,
        None => User::default(),
    };
    // Docker starts an image's command in the root, and its relative paths count on that.
    let starts_in_root = directory.is_none() && !entry.is_empty() && !manifest.has_entry();
    let directory = directory.unwrap_or_else(|| WORKSPACE.to_owned());
    let directory = visible(&directory, &base.tree)
        .map_err(|cause| refusal("working folder", directory, &cause))?;
    let entry_directory = if starts_in_root { "/".to_owned() } else { directory.clone() };
    Ok(Settings {
        version: Settings::VERSION,
        environment,
        entry,
        user,
        directory,
        entry_directory,
        preload: manifest.preload(),
    })
}

fn look_up(spec: &str, tree: &Tree) -> io::Result<User> {
    // Their size was checked when the base was prepared.
    let read = |path| {
        let mut bytes = Vec::new();
        File::open(tree.locate(path)?)?.read_to_end(&mut bytes)?;
        io::Result::Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    User::look_up(spec, &read("/etc/passwd")?, &read("/etc/group")?).map_err(io::Error::other)
}

/// `directory` from the root, if the running guest can have it.
fn visible(directory: &str, tree: &Tree) -> io::Result<String> {
    let reached = tree.resolve(directory)?;
    if !MOUNT_POINTS.iter().any(|mount| reached == Path::new(mount)) {
        require_visible(&reached).map_err(invalid)?;
    }
    Ok(if directory.starts_with('/') { directory.to_owned() } else { format!("/{directory}") })
}

fn refusal(setting: &'static str, value: String, cause: &io::Error) -> BuildError {
    BuildError::Setting { setting, value, complaint: cause.to_string() }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn settings(own: &str, process: Process) -> Result<Settings, String> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("image.toml");
        fs::write(&path, format!("{own}\n{}", include_str!("../../images/default.toml"))).unwrap();
        let tree = Tree::create(folder.path().join("tree")).unwrap();
        tree.add_file("/etc/passwd", &b"node:x:1000:1000::/home/node:/bin/sh"[..], false).unwrap();
        crate::system::prepare_for_guest(&tree).unwrap();
        let base = Base { tree, process, is_debian: false };
        of(&Manifest::read(&path).unwrap(), &base).map_err(|error| error.to_string())
    }

    #[test]
    fn the_manifest_comes_before_the_base_and_the_base_before_the_defaults() {
        let process = Process {
            entry: vec!["serve".into()],
            user: Some("1000".into()),
            directory: Some("app".into()),
            ..Process::default()
        };
        let described = |own, process| {
            let Settings { entry, user, directory, .. } = settings(own, process).unwrap();
            format!("{entry:?} {} {} {directory}", user.name, user.home)
        };
        assert_eq!(described("", Process::default()), "[] sandbox /workspace /workspace");
        assert_eq!(described("", process.clone()), r#"["serve"] node /home/node /app"#);
        let own = "entry = []\nuser = 'sandbox'\ndirectory = '/tmp'";
        assert_eq!(described(own, process), "[] sandbox /workspace /tmp");
    }

    #[test]
    fn only_a_bases_own_command_starts_in_the_root() {
        let process = Process { entry: vec!["./serve".into()], ..Process::default() };
        let start = |own| settings(own, process.clone()).unwrap().entry_directory;
        assert_eq!(["", "entry = ['a']", "directory = '/a'"].map(start), ["/", "/workspace", "/a"]);
    }

    #[test]
    fn an_unknown_user_or_a_hidden_folder_is_refused() {
        for (own, complaint) in [
            ("user = 'app'", "the user app: /etc/passwd has no user"),
            ("user = '4000000000'", "found 4000000000"),
            ("directory = '/tmp/app'", "the working folder /tmp/app: the guest mounts over /tmp"),
        ] {
            let error = settings(own, Process::default()).unwrap_err();
            assert!(error.contains(complaint), "{error}");
        }
    }
}
