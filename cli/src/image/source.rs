//! What `--image` and `image build` take: a shipped image's name, or anything that makes a manifest.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, anyhow};
use sealroom_image::{INDEX_FILE, Image};
use sealroom_image_build::{
    Archives, BuildError, Builder, Cache, GuestPrograms, Manifest, Pinning, Progress, ServerUrl,
};
use sealroom_util::{Sha256Digest, file};

use crate::programs::{installed_file, programs};

pub(super) const MIRROR: &str = "SEALROOM_MIRROR";
pub(super) const SNAPSHOT: &str = "SEALROOM_SNAPSHOT";

/// The shipped manifests, from the programs' folder: in an installed copy, and in a checkout.
const SHIPPED: [&str; 2] = ["../../share/sealroom/igvm/images", "../../igvm/images"];
const MAX_LOCK_BYTES: u64 = 4 << 20;

/// The image that `source` names. If that is not yet one, it is built into the cache.
pub(crate) async fn obtain(source: &Path) -> anyhow::Result<Image> {
    if source.join(INDEX_FILE).exists() {
        return Ok(Image::open(source)?);
    }
    if source.as_os_str() == "default" && !source.is_file() {
        return Ok(Image::open(&installed_file("images/default")?)?);
    }
    let source = source.to_owned();
    // The connection to the verifier stays served meanwhile.
    let build = tokio::task::spawn_blocking(move || {
        let manifest = manifest(&source)?;
        let programs = GuestPrograms::installed_in(&programs()?);
        with_builder(server(MIRROR)?, server(SNAPSHOT)?, |builder| {
            builder.build_in_cache(&manifest, Pinning::RepinVanished, &programs)
        })
    });
    build.await?
}

pub(super) fn manifest(source: &Path) -> anyhow::Result<Manifest> {
    let Some(shipped) = shipped(source)? else { return Ok(Manifest::of(source)?) };
    let manifest = Manifest::read(&shipped)?;
    // The installed lock is not ours to change when Debian drops a package, so builds use a copy.
    let pins = file::read(&manifest.lock_path(), MAX_LOCK_BYTES)?;
    let folder = Cache::from_environment()?.folder().join("locks");
    let copy = folder.join(format!("{}-{}.lock", source.display(), Sha256Digest::of(&pins)));
    if !copy.exists() {
        fs::create_dir_all(&folder).with_context(|| folder.display().to_string())?;
        file::write_public(&copy, &pins)?;
    }
    Ok(manifest.locked_by(copy))
}

pub(super) fn with_builder<T>(
    mirror: Option<ServerUrl>,
    snapshot: Option<ServerUrl>,
    work: impl FnOnce(&Builder<'_>) -> Result<T, BuildError>,
) -> anyhow::Result<T> {
    let mut archives = Archives::default();
    archives.mirror = mirror;
    archives.snapshot = snapshot;
    // A closed standard error is no reason to stop building.
    let progress = |step: Progress<'_>| drop(writeln!(io::stderr(), "{step}"));
    Ok(work(&Builder::new(&Cache::from_environment()?, archives, &progress))?)
}

/// The manifest that is shipped under the name `source`. A folder of that name is `./NAME`.
fn shipped(source: &Path) -> anyhow::Result<Option<PathBuf>> {
    let is_name = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    let Some(name) = source.to_str().filter(is_name).filter(|_| !source.is_file()) else {
        return Ok(None);
    };
    let programs = programs()?;
    let mut paths = SHIPPED.iter().map(|folder| programs.join(folder).join(format!("{name}.toml")));
    Ok(paths.find(|path| path.is_file()))
}

fn server(variable: &str) -> anyhow::Result<Option<ServerUrl>> {
    let parse = |url: std::ffi::OsString| url.to_string_lossy().parse();
    env::var_os(variable).map(parse).transpose().map_err(|cause| anyhow!("{variable}: {cause}"))
}
