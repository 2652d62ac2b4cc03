//! The root disk: the base system, wheels, files, settings and the proxy as EROFS, then the hash tree.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use sealroom_guest_contract::{
    PROXY, PUBLIC_ROOTS, SETTINGS, Settings, USUAL_HOME, VerityRoot, WORKSPACE,
};
use sealroom_util::Sha256Digest;

use crate::base::Base;
use crate::cache::{self, Store};
use crate::debian;
use crate::error::{BuildError, WithPath, invalid};
use crate::files::{self, AddedFiles};
use crate::lock::Lock;
use crate::tree::{self, Tree};
use crate::{Progress, python, tool, trust, verity};

/// The source code that determines the disk, for its cache key.
const RECIPE: (&str, &str, [&str; 3], [&str; 2]) =
    (include_str!("root.rs"), files::RECIPE, trust::RECIPE, verity::RECIPE);

/// The time of every file: 2025-01-01, since zip files cannot hold a time before 1980.
pub(crate) const FILE_TIME: u32 = 1_735_689_600;

const EROFS_OPTIONS: [&str; 5] = [
    // The disk shrinks by almost half, and what a guest spends on LZ4 it saves on hashing.
    "-zlz4hc",
    "--tar=f",
    // Otherwise the layout of large files would depend on the number of processors.
    "--workers=2",
    // No random value comes from the build machine.
    "-U00000000-0000-0000-0000-000000000000",
    "--quiet",
];

const DISK: &str = "root.img";
const VERITY: &str = "verity.json";

pub(crate) struct Root {
    pub(crate) disk: PathBuf,
    pub(crate) verity: VerityRoot,
}

/// All that goes into a root.
pub(crate) struct Contents<'a> {
    pub(crate) lock: &'a Lock,
    pub(crate) base: &'a Base,
    pub(crate) files: &'a AddedFiles<'a>,
    pub(crate) settings: &'a Settings,
    pub(crate) proxy: &'a [u8],
}

impl Root {
    pub(crate) fn obtain(store: &Store<'_>, contents: &Contents<'_>) -> Result<Self, BuildError> {
        let Contents { lock, base, files, settings, proxy } = contents;
        let wheels = (python::RECIPE, &lock.python);
        let inputs = (
            RECIPE,
            base.id(),
            &lock.debian.tools,
            wheels,
            files,
            settings,
            Sha256Digest::of(proxy),
        );
        let entry = store.entry("roots", &inputs, |entry| make(store, contents, entry))?;
        let (data_blocks, hash): (NonZeroU32, _) = cache::read_record(&entry.join(VERITY))?;
        Ok(Self { disk: entry.join(DISK), verity: VerityRoot { data_blocks, hash } })
    }
}

fn make(store: &Store<'_>, contents: &Contents<'_>, entry: &Path) -> Result<(), BuildError> {
    let Contents { lock, base, files, settings, proxy } = contents;
    let tools = debian::tool_tree(store, &lock.debian.tools)?;
    let wheels = lock.python.as_ref().map(|pins| pins.install(store, base)).transpose()?;
    store.report(Progress::WritingRoot);
    let tree = Tree::create(entry.join("tree")).with_path(entry)?;
    for layer in [&base.tree].into_iter().chain(&wheels) {
        tree.add_tree(layer).with_path(tree.folder())?;
    }
    files.add_to(&tree)?;
    if base.is_debian {
        debian::share_usr_local(&tree).with_path(tree.folder())?;
    }
    let adding = |path: &str| {
        let path = path.to_owned();
        |cause| BuildError::AddFile { path, cause }
    };
    tree.add_folder(&settings.directory).map_err(adding(&settings.directory))?;
    hand_over_workspace(&tree, &base.tree, settings).map_err(adding(WORKSPACE))?;
    link_usual_home(&tree, &settings.user.home).map_err(adding(USUAL_HOME))?;
    add_settings(&tree, settings).map_err(adding(SETTINGS))?;
    // In the same folder, which was just checked.
    tree.add_file(PROXY, *proxy, true).map_err(adding(PROXY))?;
    trust::link_bundles(&tree, &tools).map_err(adding(PUBLIC_ROOTS))?;

    let archive = entry.join("root.tar");
    let written = File::create(&archive).and_then(|file| tree.write_archive(BufWriter::new(file)));
    written.with_path(&archive)?;
    fs::remove_dir_all(tree.folder()).with_path(tree.folder())?;
    let disk = entry.join(DISK);
    let mut mkfs = debian::command_from(&tools, "/usr/bin/mkfs.erofs")?;
    // It makes a temporary copy of every file, for which /tmp may be too small.
    mkfs.env("TMPDIR", entry)
        .args(EROFS_OPTIONS)
        .arg(format!("-T{FILE_TIME}"))
        .arg(&disk)
        .arg(&archive);
    // It never exits once the disk has filled up.
    tool::run_unless("<E>", &mut mkfs, "make the root's file system")?;
    fs::remove_file(&archive).with_path(&archive)?;

    let file = File::options().read(true).write(true).open(&disk);
    let root = file.and_then(|mut file| verity::append_hash_tree(&mut file)).with_path(&disk)?;
    cache::write_record(&entry.join(VERITY), &(root.data_blocks, root.hash))
}

/// The workload's user owns the workspace, and all in it that is not the base's.
fn hand_over_workspace(
    tree: &Tree,
    base: &Tree,
    Settings { user, .. }: &Settings,
) -> io::Result<()> {
    let mut owned = vec![PathBuf::from(WORKSPACE)];
    for (path, _) in tree.list(WORKSPACE)? {
        if tree::unless_absent(base.attributes(&path))?.is_none() {
            owned.push(path);
        }
    }
    owned.iter().try_for_each(|path| {
        tree.set_owner_and_mode(path, user.uid, user.gid, tree.attributes(path)?.mode)
    })
}

/// So that code finds a file under the path that a client wrote it to.
fn link_usual_home(tree: &Tree, home: &str) -> io::Result<()> {
    let is_free = tree.attributes(USUAL_HOME).is_err_and(|it| it.kind() == io::ErrorKind::NotFound);
    if is_free && tree.locate(home).is_ok_and(|folder| folder.is_dir()) {
        tree.add_link(USUAL_HOME, home)?;
    }
    Ok(())
}

fn add_settings(tree: &Tree, settings: &Settings) -> io::Result<()> {
    // Through a base's link, the guest could read them from a folder that is not measured.
    let (folder, _) = tree::split(Path::new(SETTINGS))?;
    if tree.resolve(folder)? != folder {
        return Err(invalid(format!("the base has a link on the way to {}", folder.display())));
    }
    tree.add_file(SETTINGS, serde_json::to_vec_pretty(settings)?.as_slice(), false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_home_leads_to_the_real_one_unless_it_is_taken() {
        let outer = tempfile::tempdir().unwrap();
        let tree = Tree::create(outer.path().join("tree")).unwrap();
        tree.add_folder("/root").unwrap();
        tree.add_folder("/other").unwrap();
        for (home, reached) in [("/absent", USUAL_HOME), ("/root", "/root"), ("/other", "/root")] {
            link_usual_home(&tree, home).unwrap();
            assert_eq!(tree.resolve(USUAL_HOME).unwrap(), Path::new(reached));
        }
    }

    #[test]
    fn settings_are_never_written_through_a_link() {
        let outer = tempfile::tempdir().unwrap();
        let tree = Tree::create(outer.path().join("tree")).unwrap();
        tree.add_link("/etc/sealroom", "/tmp").unwrap();
        let settings = Settings {
            version: 1,
            environment: [].into(),
            entry: Vec::new(),
            user: sealroom_guest_contract::User::default(),
            directory: "/".to_owned(),
            entry_directory: "/".to_owned(),
            preload: Vec::new(),
        };
        let error = add_settings(&tree, &settings).unwrap_err().to_string();
        assert_eq!(error, "the base has a link on the way to /etc/sealroom");
    }
}
