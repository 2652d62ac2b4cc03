//! Debian's packages: choosing, fetching and unpacking them. None of their scripts is run.

mod alternatives;
mod apt;
mod archive;
mod base;
mod configure;
mod database;
mod package;
mod python;
mod script;

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use sealroom_util::Timestamp;
use serde::{Deserialize, Serialize};

use self::apt::Apt;
pub use self::archive::{Archives, ServerUrl};
pub(crate) use self::base::{base_tree, tool_tree};
pub(crate) use self::configure::share_usr_local;
pub(crate) use self::package::Package;
pub(crate) use self::python::{compile_beneath, forget_bytecode};
use crate::cache::{self, Store};
use crate::error::{BuildError, WithPath};
use crate::manifest::{PackageName, Suite};
use crate::tree::Tree;
use crate::{Progress, tool};

/// Part of every root file system: the standard folders, and `/etc/os-release`.
const BASE_FILES: &str = "base-files";
/// Comes with apt, since the packages that it installs count on these without naming them. A
/// system whose `/usr` is merged says so, or apt would add the Perl program that merges it.
const WITH_APT: [&str; 2] = ["?essential", "usr-is-merged"];
/// Makes the root's file system.
const TOOLS: [&str; 1] = ["erofs-utils"];
/// Whatever the image's own release is: bookworm's `mkfs.erofs` cannot read a tar archive.
pub(crate) const TOOLS_RELEASE: Suite = Suite::Trixie;
/// Pinned with the tools, for an image that has no CA bundle.
const ROOTS: &str = "ca-certificates";

const PINS_FILE: &str = "pins.json";
const SECONDS_A_DAY: i64 = 86_400;

/// What a manifest wants of Debian.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Wanted {
    pub(crate) release: Suite,
    /// `None` for Sealroom's own kernel.
    pub(crate) kernel: Option<PackageName>,
    /// `None` if the base is not Debian's.
    pub(crate) packages: Option<BTreeSet<PackageName>>,
}

/// Every package that affects an image's bytes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Pins {
    /// When the archive had them all, which is where a snapshot server finds them.
    pub(crate) pinned_at: Timestamp,
    pub(crate) wanted: Wanted,
    pub(crate) kernel: Option<Package>,
    pub(crate) root: Vec<Package>,
    /// Run during the build, so that the result does not depend on the machine's own versions.
    pub(crate) tools: Vec<Package>,
}

impl Pins {
    /// Chooses the newest packages.
    pub(crate) fn newest(
        store: &Store<'_>,
        archives: &Archives,
        wanted: &Wanted,
    ) -> Result<Self, BuildError> {
        store.report(Progress::Resolving);
        let lists = Apt::new()?.update(archives.mirror(), wanted.release)?;
        let root = match &wanted.packages {
            Some(names) => {
                let mut names: Vec<_> =
                    names.iter().map(PackageName::as_str).chain([BASE_FILES]).collect();
                if names.contains(&"apt") {
                    names.extend(WITH_APT);
                }
                lists.with_dependencies(&names)?
            }
            None => Vec::new(),
        };
        let kernel = wanted.kernel.as_ref().map(|name| lists.kernel(name)).transpose()?;
        let lists = match wanted.release {
            TOOLS_RELEASE => lists,
            _ => Apt::new()?.update(archives.mirror(), TOOLS_RELEASE)?,
        };
        let tools = [lists.alone(ROOTS)?, lists.with_dependencies(&TOOLS)?].concat();
        let pins =
            Self { pinned_at: Timestamp::now(), wanted: wanted.clone(), kernel, root, tools };
        // Debian drops superseded files, so a choice is kept only once its files are here.
        pins.download(store, archives)?;
        Ok(pins)
    }

    /// As [`Self::newest`], but the result is cached for a day.
    pub(crate) fn recent(
        store: &Store<'_>,
        archives: &Archives,
        wanted: &Wanted,
    ) -> Result<Self, BuildError> {
        let inputs = (
            wanted,
            (TOOLS, ROOTS, TOOLS_RELEASE, WITH_APT),
            archives.mirror(),
            Timestamp::now().unix() / SECONDS_A_DAY,
        );
        let entry = store.entry("pins", &inputs, |entry| {
            cache::write_record(&entry.join(PINS_FILE), &Self::newest(store, archives, wanted)?)
        })?;
        cache::read_record(&entry.join(PINS_FILE))
    }

    /// Whether its tools are those that a build needs. An earlier Sealroom pinned others.
    pub(crate) fn has_tools(&self) -> bool {
        self.tools.iter().any(|package| package.name.as_str() == ROOTS)
    }

    /// Brings into the cache each package that it lacks.
    pub(crate) fn download(
        &self,
        store: &Store<'_>,
        archives: &Archives,
    ) -> Result<(), BuildError> {
        let mut all = self.kernel.iter().chain(&self.root).chain(&self.tools);
        all.try_for_each(|package| package.download(store, &archives.urls(package, self.pinned_at)))
    }
}

/// Adds the `wanted` files of the package at `archive` to `tree`.
pub(crate) fn unpack(
    archive: &Path,
    tree: &Tree,
    wanted: impl Fn(&Path) -> bool,
) -> Result<(), BuildError> {
    tool::stream(
        Command::new("dpkg-deb").arg("--fsys-tarfile").arg(archive),
        format_args!("unpack {}", archive.display()),
        |contents| tree.add_archive(std::io::BufReader::new(contents), wanted),
    )
}

/// Reads `file`, and undoes the compression that its name shows.
pub(crate) fn decompress(file: &Path) -> Result<Vec<u8>, BuildError> {
    let task = format_args!("decompress {}", file.display());
    tool::run(Command::new(apt::HELPER).arg("cat-file").arg(file), task)
}

/// A command for a `program` in `tree`, with the tree's own loader and libraries.
pub(crate) fn command_from(tree: &Tree, program: &str) -> Result<Command, BuildError> {
    let locate = |path| tree.locate(path).with_path(tree.folder());
    let mut command = Command::new(locate("/lib64/ld-linux-x86-64.so.2")?);
    command
        .current_dir(tree.folder())
        .env_clear()
        // Relative, since a colon in the folder's path would split the list.
        .args(["--inhibit-cache", "--library-path", "usr/lib/x86_64-linux-gnu"])
        .arg(locate(program)?);
    Ok(command)
}
