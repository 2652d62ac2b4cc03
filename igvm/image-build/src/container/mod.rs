//! A base that is a container image: saved in a file, kept in a registry, or built from a Dockerfile.

mod builder;
mod context;
mod dockerfile;
mod reference;
mod registry;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use sealroom_util::Sha256Digest;
use serde::{Deserialize, Serialize};

use self::builder::Build;
use self::context::Context;
use self::dockerfile::Dockerfile;
pub(crate) use self::dockerfile::looks_like_dockerfile;
pub(crate) use self::reference::Reference;
use crate::base::Base;
use crate::cache::Store;
use crate::error::BuildError;
use crate::manifest::Manifest;
use crate::oci;

/// A manifest's `[base.oci]`. Its paths are relative to the manifest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Fields", into = "Fields")]
pub(crate) enum Container {
    /// An OCI layout or a `docker save` archive.
    Saved {
        path: PathBuf,
        tag: Option<String>,
    },
    Registry(Reference),
    Dockerfile(PathBuf, BuildOptions),
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct BuildOptions {
    /// The default is the Dockerfile's folder.
    context: Option<PathBuf>,
    target: Option<String>,
    build_args: BTreeMap<String, String>,
    /// Files of the context that look like secrets, and may go into the image.
    public_files: BTreeSet<PathBuf>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Fields {
    path: Option<PathBuf>,
    tag: Option<String>,
    image: Option<Reference>,
    dockerfile: Option<PathBuf>,
    context: Option<PathBuf>,
    target: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    build_args: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    public_files: BTreeSet<PathBuf>,
}

/// The lock file's `[oci]`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Pin {
    wanted: Container,
    /// The manifest that each reference to a registry led to.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    digests: BTreeMap<Reference, Sha256Digest>,
    pub(crate) image: oci::Pinned,
}

/// Brings the `wanted` image into the cache. `may_pin` is asked before the `old` pin is departed from.
pub(crate) fn resolve(
    store: &Store<'_>,
    manifest: &Manifest,
    wanted: &Container,
    old: Option<&Pin>,
    may_pin: impl Fn() -> Result<(), BuildError>,
) -> Result<(Pin, Base), BuildError> {
    let kept = old.filter(|pin| pin.wanted == *wanted);
    if kept.is_none() {
        may_pin()?;
    }
    let mut digests = BTreeMap::new();
    let mut pinned = |reference: &Reference| {
        let known = digests.get(reference).or_else(|| old?.digests.get(reference)).copied();
        let digest = match reference.digest().or(known) {
            Some(digest) => digest,
            None => may_pin().and_then(|()| registry::digest(store, reference))?,
        };
        digests.insert(reference.clone(), digest);
        Ok(reference.at(digest))
    };

    let mut context = None;
    let (path, tag) = match wanted {
        Container::Saved { path, tag } => (manifest.beside(path), tag.as_deref()),
        Container::Registry(reference) => (registry::pull(store, &pinned(reference)?)?, None),
        Container::Dockerfile(path, options) => {
            let folder = options.context.as_deref().or(path.parent()).unwrap_or(Path::new(""));
            let path = manifest.beside(path);
            let dockerfile = Dockerfile::read(&path, &options.build_args, pinned)?;
            let read = Context::read(&manifest.beside(folder), &path, &manifest.real_lock_path()?)?;
            let context = &context.insert((read, options)).0;
            (Build { dockerfile: &dockerfile, context, options }.run(store)?, None)
        }
    };
    let source = oci::Source { path, tag };
    // What the user names on the command line or edits is their own work, and a build follows it.
    let follows_source = context.is_some() || manifest.is_implied();
    let image = match kept {
        Some(pin) if !follows_source => pin.image.clone(),
        _ => oci::pin(&source)?,
    };
    let pin = Pin { wanted: wanted.clone(), digests, image };
    if kept != Some(&pin) {
        may_pin()?;
    }
    let base = Base::container(store, &source, &pin.image)?;
    if let Some((context, options)) = context {
        context.refuse_secrets_in(&base.tree, &options.public_files)?;
    }
    Ok((pin, base))
}

impl TryFrom<Fields> for Container {
    type Error = &'static str;

    fn try_from(fields: Fields) -> Result<Self, Self::Error> {
        let Fields { path, tag, image, dockerfile, context, target, build_args, public_files } =
            fields;
        let options = BuildOptions { context, target, build_args, public_files };
        if tag.is_some() && path.is_none() {
            return Err("`tag` goes only with `path`");
        }
        if options != BuildOptions::default() && dockerfile.is_none() {
            return Err(
                "`context`, `target`, `build_args` and `public_files` go only with `dockerfile`",
            );
        }
        match (path, image, dockerfile) {
            (Some(path), None, None) => Ok(Self::Saved { path, tag }),
            (None, Some(reference), None) => Ok(Self::Registry(reference)),
            (None, None, Some(path)) => Ok(Self::Dockerfile(path, options)),
            _ => Err("expected one of `path`, `image` and `dockerfile`"),
        }
    }
}

impl From<Container> for Fields {
    fn from(container: Container) -> Self {
        match container {
            Container::Saved { path, tag } => Self { path: Some(path), tag, ..Self::default() },
            Container::Registry(reference) => Self { image: Some(reference), ..Self::default() },
            Container::Dockerfile(path, options) => {
                let BuildOptions { context, target, build_args, public_files } = options;
                let dockerfile = Some(path);
                Self { dockerfile, context, target, build_args, public_files, ..Self::default() }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_has_one_source_with_its_own_options_and_reads_back_from_the_lock() {
        for text in [
            "path = 'a.tar'\ntag = 'v1'",
            "image = 'node:slim'",
            "dockerfile = 'D'\ncontext = '..'\ntarget = 't'\nbuild_args.A = 'b'\npublic_files = ['k']",
        ] {
            let read: Container = toml::from_str(text).unwrap();
            assert_eq!(toml::from_str(&toml::to_string(&read).unwrap()), Ok(read));
        }
        for (text, complaint) in [
            ("", "expected one of"),
            ("path = 'a'\nimage = 'b'", "expected one of"),
            ("image = 'b'\ntag = 'c'", "only with `path`"),
            ("path = 'a'\ntarget = 'c'", "only with `dockerfile`"),
        ] {
            let error = toml::from_str::<Container>(text).unwrap_err().to_string();
            assert!(error.contains(complaint), "{error}");
        }
    }
}
