//! A working system from unpacked packages: what dpkg and their install scripts would have added.

use std::cell::RefCell;
use std::io;
use std::path::Path;
use std::process::Command;

use super::alternatives::Alternatives;
use super::configure::{certificates, configure, has};
use super::database::{self, Unpacked};
use super::{Package, python, unpack};
use crate::cache::Store;
use crate::error::{BuildError, WithPath};
use crate::tree::{self, Tree};
use crate::{Progress, system, tool};

/// The source code that determines the unpacked system's content, for its cache key.
pub(crate) const RECIPE: (&[&str], system::Recipe, u32) = (
    &[
        include_str!("alternatives.rs"),
        include_str!("base.rs"),
        include_str!("configure.rs"),
        include_str!("database.rs"),
        include_str!("mod.rs"),
        include_str!("python.rs"),
        include_str!("script.rs"),
        sealroom_guest_contract::CHROMIUM_POLICY,
        super::apt::KEYRING,
        super::archive::DEBIAN,
        tree::RECIPE,
    ],
    system::RECIPE,
    crate::root::FILE_TIME,
);

const MERGED_INTO_USR: [&str; 4] = ["bin", "lib", "lib64", "sbin"];

const LEFT_OUT: [&str; 5] = [
    "/usr/share/doc",
    "/usr/share/info",
    "/usr/share/lintian",
    "/usr/share/locale",
    "/usr/share/man",
];

/// The system that `packages` make.
pub(crate) fn base_tree(store: &Store<'_>, packages: &[Package]) -> Result<Tree, BuildError> {
    cached_tree(store, "bases", packages, |tree| {
        let unpack = |package: &Package| unpack_with_control(&package.fetch(store)?, tree);
        let unpacked = packages.iter().map(unpack).collect::<Result<Vec<_>, _>>()?;
        set_up(tree, &unpacked).with_path(tree.folder())?;
        index_libraries(tree)?;
        python::compile(store, tree)
    })
}

/// `packages`, unpacked so that their programs can run.
pub(crate) fn tool_tree(store: &Store<'_>, packages: &[Package]) -> Result<Tree, BuildError> {
    cached_tree(store, "tools", packages, |tree| {
        packages.iter().try_for_each(|package| unpack(&package.fetch(store)?, tree, is_wanted))?;
        certificates(tree).with_path(tree.folder())
    })
}

fn cached_tree(
    store: &Store<'_>,
    kind: &str,
    packages: &[Package],
    fill: impl FnOnce(&Tree) -> Result<(), BuildError>,
) -> Result<Tree, BuildError> {
    let entry = store.entry(kind, &(RECIPE, packages), |entry| {
        store.report(Progress::Unpacking { packages: packages.len() });
        let tree = Tree::create(entry.join("tree")).with_path(entry)?;
        merge_usr(&tree).with_path(entry)?;
        fill(&tree)?;
        tree.save().with_path(entry)
    })?;
    Tree::load(entry.join("tree")).with_path(&entry)
}

fn unpack_with_control(archive: &Path, tree: &Tree) -> Result<Unpacked, BuildError> {
    let paths = RefCell::new(Vec::new());
    unpack(archive, tree, |path| {
        paths.borrow_mut().push(path.to_owned());
        is_wanted(path)
    })?;
    tool::stream(
        Command::new("dpkg-deb").arg("--ctrl-tarfile").arg(archive),
        format_args!("read the control files of {}", archive.display()),
        |control| Unpacked::new(control, paths.into_inner()),
    )
}

/// Manuals and translations stay out, and so does the file that has pip refuse to install.
/// Licences stay in, since an image gets passed on, and so do the manuals' folders, which later
/// packages' scripts link into.
fn is_wanted(path: &Path) -> bool {
    let is_in = |folder: &&str| path.starts_with(folder) && path != Path::new(folder);
    path.ends_with("copyright")
        || path.parent() == Some(Path::new("/usr/share/man"))
        || !(LEFT_OUT.iter().any(is_in) || path.ends_with("EXTERNALLY-MANAGED"))
}

fn merge_usr(tree: &Tree) -> io::Result<()> {
    MERGED_INTO_USR.iter().try_for_each(|name| {
        let target = format!("usr/{name}");
        tree.add_folder(&target)?;
        tree.add_link(format!("/{name}"), target)
    })
}

fn set_up(tree: &Tree, packages: &[Unpacked]) -> io::Result<()> {
    database::write(tree, packages)?;
    let mut alternatives = Alternatives::default();
    packages.iter().try_for_each(|package| alternatives.read(tree, &package.text("postinst")))?;
    alternatives.install(tree)?;
    configure(tree)
}

/// Writes `/etc/ld.so.cache` with the tree's own `ldconfig`, which is statically linked.
fn index_libraries(tree: &Tree) -> Result<(), BuildError> {
    const LDCONFIG: &str = "/sbin/ldconfig";
    if !has(tree, LDCONFIG).with_path(tree.folder())? {
        return Ok(());
    }
    let mut ldconfig = Command::new(tree.locate(LDCONFIG).with_path(tree.folder())?);
    tool::run(ldconfig.env_clear().args(["-X", "-r"]).arg(tree.folder()), "index the libraries")?;
    // It holds the build machine's inode numbers.
    tree.remove("/var/cache/ldconfig").with_path(tree.folder())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn manuals_stay_out_and_licences_in() {
        for (path, expected) in [
            ("/usr/share/doc/curl/changelog.gz", false),
            ("/usr/share/doc/curl/copyright", true),
            ("/usr/share/docutils/a", true),
            ("/usr/share/man/man1", true),
            ("/usr/share/man/man1/curl.1.gz", false),
            ("/usr/lib/python3.11/EXTERNALLY-MANAGED", false),
        ] {
            assert_eq!(is_wanted(Path::new(path)), expected, "{path}");
        }
    }
}
