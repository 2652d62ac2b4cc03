//! An image's base system, from an OCI image layout or a `docker save` archive.
//!
//! An image is hostile input: its sizes are bounded, its paths stay inside the tree, and none of
//! its programs runs here.

mod compression;
mod documents;
mod extensions;
mod files;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod layer;
mod limits;
mod members;
mod select;

use std::collections::BTreeMap;
use std::env;
use std::io;
use std::path::{Path, PathBuf};

use sealroom_util::Sha256Digest;
use serde::{Deserialize, Serialize};

use self::compression::Compression;
pub(crate) use self::documents::parse_digest;
use self::files::Files;
use self::layer::Stack;
use self::limits::Limits;
use self::select::Image;
use crate::cache::{self, Store};
use crate::error::{BuildError, WithPath};
use crate::tree::{self, Tree};
use crate::{Progress, system};

/// The source code that determines the tree and its process, for their cache key.
pub(crate) const RECIPE: ([&str; 6], system::Recipe) = (
    [
        include_str!("mod.rs"),
        include_str!("documents.rs"),
        include_str!("extensions.rs"),
        include_str!("layer.rs"),
        include_str!("members.rs"),
        tree::RECIPE,
    ],
    system::RECIPE,
);

const TREE: &str = "tree";
const PROCESS: &str = "process.json";

/// Where an image is.
pub(crate) struct Source<'a> {
    /// A folder or a tar archive (plain, gzip or zstd) in OCI's layout or `docker save`'s.
    pub(crate) path: PathBuf,
    /// Chooses among several images.
    pub(crate) tag: Option<&'a str>,
}

/// What names an image, however it is packed or compressed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Pinned {
    /// The image ID: the digest of its configuration.
    pub(crate) config: Sha256Digest,
    /// The diff IDs: the digests of its uncompressed layers, lowest first.
    pub(crate) layers: Vec<Sha256Digest>,
}

pub(crate) struct Unpacked {
    pub(crate) tree: Tree,
    pub(crate) process: Process,
}

/// How a base wants its programs to be run.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Process {
    pub(crate) environment: BTreeMap<String, String>,
    pub(crate) entry: Vec<String>,
    /// Docker's `USER[:GROUP]`.
    pub(crate) user: Option<String>,
    pub(crate) directory: Option<String>,
}

/// Whether a file that begins with `start` is a tar archive, or is compressed as one might be.
pub(crate) fn looks_like_archive(start: &[u8]) -> bool {
    const MAGIC_OFFSET: usize = 257;
    start.get(MAGIC_OFFSET..).is_some_and(|rest| rest.starts_with(b"ustar"))
        || !matches!(Compression::of(start), Ok(Compression::None))
}

/// Pins the image that `source` holds now. Its layers are checked when they are unpacked.
pub(crate) fn pin(source: &Source<'_>) -> Result<Pinned, BuildError> {
    let (_, image) = source.open(&env::temp_dir(), &Limits::PRODUCTION)?;
    Ok(image.pinned())
}

/// The system that the `pinned` image makes. With a full cache, `source` is not read.
pub(crate) fn unpack(
    store: &Store<'_>,
    source: &Source<'_>,
    pinned: &Pinned,
) -> Result<Unpacked, BuildError> {
    let entry = store.entry("oci", &(RECIPE, pinned), |entry| {
        store.report(Progress::UnpackingLayers { layers: pinned.layers.len() });
        fill(entry, source, pinned, &Limits::PRODUCTION)
    })?;
    let process = cache::read_record(&entry.join(PROCESS))?;
    Ok(Unpacked { tree: Tree::load(entry.join(TREE)).with_path(&entry)?, process })
}

/// Unpacks the image's tree and process into the cache folder `entry`.
fn fill(
    entry: &Path,
    source: &Source<'_>,
    pinned: &Pinned,
    limits: &Limits,
) -> Result<(), BuildError> {
    let (files, image) = source.open(entry, limits)?;
    source.require_same(pinned, &image.pinned())?;
    let tree = Tree::create(entry.join(TREE)).with_path(entry)?;
    let apply_layers = || {
        let mut stack = Stack::new(&tree, limits, files.stored_bytes(&image.layers, limits)?);
        for (number, layer) in (1..).zip(&image.layers) {
            stack.apply(&files, layer, entry).map_err(about(format!("layer {number}")))?;
        }
        system::prepare_for_guest(&tree)
    };
    apply_layers().map_err(|cause| source.refusal(&cause))?;
    tree.save().with_path(entry)?;
    cache::write_record(&entry.join(PROCESS), &image.process)
}

impl Source<'_> {
    fn open(&self, scratch: &Path, limits: &Limits) -> Result<(Files, Image), BuildError> {
        let open = || {
            let files = Files::open(&self.path, scratch, limits)?;
            let image = select::image(&files, self.tag)?;
            Ok((files, image))
        };
        open().map_err(|cause| self.refusal(&cause))
    }

    fn require_same(&self, expected: &Pinned, actual: &Pinned) -> Result<(), BuildError> {
        if expected == actual {
            return Ok(());
        }
        let [expected, actual] = if expected.config == actual.config {
            [expected, actual].map(|it| format!("the layers {:?}", names(&it.layers)))
        } else {
            [expected, actual].map(|it| format!("the image sha256:{}", it.config))
        };
        Err(BuildError::OciChanged { path: self.path.clone(), expected, actual })
    }

    fn refusal(&self, cause: &io::Error) -> BuildError {
        BuildError::Oci { path: self.path.clone(), complaint: cause.to_string() }
    }
}

fn names(digests: &[Sha256Digest]) -> Vec<String> {
    digests.iter().map(ToString::to_string).collect()
}

/// Says which part of the image a failure was about. The image chooses the name, so it is cut short.
fn about(part: impl ToString) -> impl FnOnce(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), format!("{:.200}: {cause}", part.to_string()))
}

#[cfg(test)]
mod tests;
