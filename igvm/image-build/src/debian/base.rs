//! A working system from unpacked packages: what their install scripts would have added.

use std::fs;
use std::io;
use std::path::Path;

use super::{Package, python, unpack};
use crate::cache::Store;
use crate::error::{BuildError, WithPath};
use crate::tree::{self, Tree};
use crate::{Progress, system};

/// The source code that determines the unpacked system's content, for its cache key.
pub(crate) const RECIPE: ([&str; 4], system::Recipe) = (
    [include_str!("base.rs"), include_str!("mod.rs"), include_str!("python.rs"), tree::RECIPE],
    system::RECIPE,
);

const MERGED_INTO_USR: [&str; 4] = ["bin", "lib", "lib64", "sbin"];

const LEFT_OUT: [&str; 5] = [
    "/usr/share/doc",
    "/usr/share/info",
    "/usr/share/lintian",
    "/usr/share/locale",
    "/usr/share/man",
];

/// Commands that `update-alternatives` would link, each to the first of its programs that is there.
const ALTERNATIVES: [(&str, &[&str]); 2] =
    [("awk", &["gawk", "mawk"]), ("which", &["which.debianutils"])];

/// The system that `packages` make.
pub(crate) fn base_tree(store: &Store<'_>, packages: &[Package]) -> Result<Tree, BuildError> {
    cached_tree(store, "bases", packages, |tree| {
        configure(tree).with_path(tree.folder())?;
        python::compile(store, tree)
    })
}

/// `packages`, unpacked so that their programs can run.
pub(crate) fn tool_tree(store: &Store<'_>, packages: &[Package]) -> Result<Tree, BuildError> {
    cached_tree(store, "tools", packages, |tree| bundle_certificates(tree).with_path(tree.folder()))
}

fn cached_tree(
    store: &Store<'_>,
    kind: &str,
    packages: &[Package],
    finish: impl FnOnce(&Tree) -> Result<(), BuildError>,
) -> Result<Tree, BuildError> {
    let entry = store.entry(kind, &(RECIPE, packages), |entry| {
        store.report(Progress::Unpacking { packages: packages.len() });
        let tree = Tree::create(entry.join("tree")).with_path(entry)?;
        merge_usr(&tree).with_path(entry)?;
        for package in packages {
            unpack(&package.fetch(store)?, &tree, is_wanted)?;
        }
        finish(&tree)?;
        tree.save().with_path(entry)
    })?;
    Tree::load(entry.join("tree")).with_path(&entry)
}

/// Manuals and translations stay out. Licences stay in, since an image gets passed on.
fn is_wanted(path: &Path) -> bool {
    path.ends_with("copyright") || !LEFT_OUT.iter().any(|folder| path.starts_with(folder))
}

fn merge_usr(tree: &Tree) -> io::Result<()> {
    MERGED_INTO_USR.iter().try_for_each(|name| {
        let target = format!("usr/{name}");
        tree.add_folder(&target)?;
        tree.add_link(format!("/{name}"), target)
    })
}

fn configure(tree: &Tree) -> io::Result<()> {
    system::prepare_for_guest(tree)?;
    for (command, programs) in ALTERNATIVES {
        for program in programs.iter().rev() {
            if tree.locate(format!("/usr/bin/{program}"))?.try_exists()? {
                tree.add_link(format!("/usr/bin/{command}"), program)?;
            }
        }
    }
    bundle_certificates(tree)
}

fn bundle_certificates(tree: &Tree) -> io::Result<()> {
    let mut bundle = Vec::new();
    for (path, kind) in tree.list("/usr/share/ca-certificates")? {
        if kind.is_file() && path.extension().is_some_and(|it| it == "crt") {
            bundle.extend_from_slice(fs::read(tree.locate(path)?)?.trim_ascii_end());
            bundle.push(b'\n');
        }
    }
    if bundle.is_empty() {
        return Ok(());
    }
    tree.add_file("/etc/ssl/certs/ca-certificates.crt", &bundle[..], false)
}

#[cfg(test)]
mod tests {
    use sealroom_guest_contract::MOUNT_POINTS;

    use super::*;

    #[test]
    fn unpacked_packages_become_a_system() {
        let folder = tempfile::tempdir().unwrap();
        let tree = Tree::open(folder.path().to_owned());
        merge_usr(&tree).unwrap();
        tree.add_folder("/var/tmp").unwrap();
        for (path, text) in [
            ("/bin/gawk", "GNU"),
            ("/usr/bin/mawk", "Mike"),
            ("/usr/share/ca-certificates/mozilla/b.crt", "B\n"),
            ("/usr/share/ca-certificates/mozilla/a.crt", "A"),
            ("/usr/share/ca-certificates/README", "no"),
        ] {
            tree.add_file(path, text.as_bytes(), false).unwrap();
        }
        configure(&tree).unwrap();

        let read = |path| fs::read_to_string(tree.locate(path).unwrap());
        assert_eq!(read("/bin/awk").unwrap(), "GNU");
        assert_eq!(tree.resolve("/bin/which").unwrap(), Path::new("/usr/bin/which"));
        assert_eq!(read("/etc/ssl/certs/ca-certificates.crt").unwrap(), "A\nB\n");
        assert!(
            read("/etc/passwd").unwrap().starts_with("sandbox:*:1000:1000:sandbox:/workspace:")
        );
        assert_eq!(tree.resolve("/var/tmp/a").unwrap(), Path::new("/tmp/a"));
        assert!(MOUNT_POINTS.iter().all(|path| tree.locate(path).unwrap().is_dir()));
    }

    #[test]
    fn manuals_stay_out_and_licences_in() {
        assert!(!is_wanted(Path::new("/usr/share/doc/curl/changelog.gz")));
        assert!(is_wanted(Path::new("/usr/share/doc/curl/copyright")));
        assert!(is_wanted(Path::new("/usr/share/docutils/a")));
    }
}
