//! Sealroom's own kernel, compiled from a *recipe*: a folder like `igvm/kernel`.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use sealroom_util::file::{self, FileError};
use sealroom_util::{Sha256Digest, text};
use serde::{Deserialize, Serialize};

use crate::cache::{self, Store};
use crate::debian::{self, Package, Wanted};
use crate::error::{BuildError, WithPath};
use crate::manifest::Suite;
use crate::scratch::Scratch;
use crate::tree::Tree;
use crate::{Builder, MAX_PROGRAM_BYTES, Pinning, Progress, lock, tool};

const PACKAGES: &str = "packages.toml";
const LOCK: &str = "packages.lock";
const SCRIPT: &str = "build.sh";
const CONFIG: &str = "config";
const IMAGE: &str = "kernel";
/// The tools run with the machine's own loader, which works only with its own C library.
const C_LIBRARY: &str = "libc6";

/// What lies beside a compiled kernel, for the images' lists of inputs.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Provenance {
    pub(super) source: Package,
    pub(super) build: Build,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Build {
    pub(crate) sha256: Sha256Digest,
    /// That of the source and the tools.
    pub(crate) release: Suite,
    recipe: BTreeMap<String, Sha256Digest>,
    pub(crate) tools: Vec<Package>,
}

impl Provenance {
    pub(super) fn of(image: &Path) -> Result<Self, BuildError> {
        let actual = Sha256Digest::of(&file::read(image, MAX_PROGRAM_BYTES)?);
        let provenance: Self = cache::read_record(&record_beside(image))?;
        let expected = provenance.build.sha256;
        if actual != expected {
            return Err(BuildError::KernelDigest { path: image.to_owned(), expected, actual });
        }
        Ok(provenance)
    }
}

fn record_beside(image: &Path) -> PathBuf {
    image.with_added_extension("json")
}

/// Writes the kernel to `out`, and its provenance beside it.
pub(crate) fn compile(
    builder: &Builder<'_>,
    recipe: &Path,
    pinning: Pinning,
    out: &Path,
) -> Result<Sha256Digest, BuildError> {
    let store = &builder.store;
    let recipe = &path::absolute(recipe).with_path(recipe)?;
    let list = recipe.join(PACKAGES);
    let wanted: Wanted = text::parse_toml(&file::read(&list, MAX_PROGRAM_BYTES)?)
        .map_err(|cause| FileError::new(&list, cause))?;
    check_paths(recipe, out)?;
    let pins = lock::resolve_packages(builder, recipe.join(LOCK), &wanted, pinning)?;
    let source = pins.kernel.ok_or(io::Error::other("expected a `kernel`")).with_path(&list)?;
    let tools: Vec<_> = pins.root.into_iter().filter(|it| it.name.as_str() != C_LIBRARY).collect();
    let files = digests(recipe).with_path(recipe)?;

    let entry = store.entry("compiled-kernels", &(&source, &tools, &files), |entry| {
        run_script(store, recipe, [&source].into_iter().chain(&tools), &entry.join(IMAGE))
    })?;
    let image = file::read(&entry.join(IMAGE), MAX_PROGRAM_BYTES)?;
    let sha256 = Sha256Digest::of(&image);
    let build = Build { sha256, release: wanted.release, recipe: files, tools };
    let record = serde_json::to_vec_pretty(&Provenance { source, build }).map_err(io::Error::from);
    file::write_public(&record_beside(out), &record.with_path(out)?)?;
    file::write_public(out, &image)?;
    Ok(sha256)
}

/// Finds now what would otherwise fail after minutes.
fn check_paths(recipe: &Path, out: &Path) -> Result<(), BuildError> {
    for file in [SCRIPT, CONFIG].map(|name| recipe.join(name)) {
        file.metadata().with_path(&file)?;
    }
    if out.is_dir() {
        return Err(io::Error::from(io::ErrorKind::IsADirectory)).with_path(out);
    }
    Ok(file::Staged::replacing(out, 0o644).map(drop)?)
}

fn digests(recipe: &Path) -> io::Result<BTreeMap<String, Sha256Digest>> {
    let mut digests = BTreeMap::new();
    for entry in fs::read_dir(recipe)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.path().is_file() && ![PACKAGES, LOCK].contains(&name.as_str()) {
            digests.insert(name, Sha256Digest::of(&fs::read(entry.path())?));
        }
    }
    Ok(digests)
}

fn run_script<'a>(
    store: &Store<'_>,
    recipe: &Path,
    packages: impl Iterator<Item = &'a Package>,
    out: &Path,
) -> Result<(), BuildError> {
    // Not in the cache, whose path is likelier to hold a space.
    let scratch = Scratch::temporary()?;
    if scratch.path().to_string_lossy().contains([' ', ':']) {
        let cause = "Linux's makefiles take no space or colon in a path; set TMPDIR";
        return Err(io::Error::other(cause)).with_path(scratch.path());
    }
    store.report(Progress::CompilingKernel);
    let tools = Tree::create(scratch.path().join("tools")).with_path(scratch.path())?;
    for package in packages {
        debian::unpack(&package.fetch(store)?, &tools, |path| !path.starts_with("/usr/share/doc"))?;
    }
    let folder = scratch.path().join("linux");
    fs::create_dir(&folder).with_path(&folder)?;
    let mut script = Command::new("/bin/sh");
    script.arg(recipe.join(SCRIPT)).current_dir(&folder).env_clear();
    script.envs([("RECIPE", recipe), ("TOOLS", tools.folder())]);
    tool::run(&mut script, "compile the kernel")?;
    let image = folder.join("arch/x86/boot/bzImage");
    fs::copy(&image, out).map(drop).with_path(&image)
}
