//! Finds the one image for linux/amd64 that a tag names in an OCI layout or a `docker save` archive.

use std::collections::BTreeSet;
use std::io;

use sealroom_util::Sha256Digest;
use serde::de::DeserializeOwned;

use super::documents::{self, Blob, Config, Descriptor, Index, Layout, Manifest, Role, Saved};
use super::files::Files;
use super::limits::{Budget, MAX_DOCUMENTS, MAX_INDEX_DEPTH, MAX_LAYERS};
use super::{Pinned, Process, about};
use crate::error::invalid;
use crate::tree::unless_absent;

/// How many tags or platforms a message names.
const MAX_LISTED: usize = 20;

pub(super) struct Image {
    id: Sha256Digest,
    pub(super) layers: Vec<Layer>,
    pub(super) process: Process,
}

pub(super) struct Layer {
    /// Its file in the source.
    pub(super) name: String,
    /// `manifest.json` does not say how a layer is stored.
    pub(super) blob: Option<Blob>,
    pub(super) diff_id: Sha256Digest,
}

impl Image {
    pub(super) fn pinned(&self) -> Pinned {
        Pinned { config: self.id, layers: self.layers.iter().map(|it| it.diff_id).collect() }
    }
}

pub(super) fn image(files: &Files, tag: Option<&str>) -> io::Result<Image> {
    let documents = Budget::new(MAX_DOCUMENTS, "indexes and manifests to search");
    let mut search = Search { files, documents, other_platforms: BTreeSet::new() };
    let index = search.top::<Index>("index.json")?;
    // Docker writes both lists. Its index alone has every platform, but may leave out an image
    // that has no name.
    if let Some(index) = index.filter(|index| !index.manifests.is_empty()) {
        search.require_layout_version()?;
        search.choose(&index.manifests, Descriptor::names, tag, |search, it| search.follow(it, 0))
    } else if let Some(saved) = search.top::<Vec<Saved>>("manifest.json")? {
        search.choose(&saved, repository_tags, tag, Search::saved)
    } else {
        Err(invalid(
            "expected an OCI layout or the output of `docker save`, \
             found no index.json or manifest.json that lists an image",
        ))
    }
}

struct Search<'a> {
    files: &'a Files,
    documents: Budget,
    other_platforms: BTreeSet<String>,
}

impl Search<'_> {
    fn choose<T>(
        &mut self,
        entries: &[T],
        names: fn(&T) -> Vec<&str>,
        tag: Option<&str>,
        open: impl Fn(&mut Self, &T) -> io::Result<Option<Image>>,
    ) -> io::Result<Image> {
        let tags = || list(entries.iter().flat_map(names).collect());
        let named = |tag, fits: fn(&str, &str) -> bool| -> Vec<_> {
            entries.iter().filter(|it| names(it).iter().any(|name| fits(name, tag))).collect()
        };
        let candidates = match tag {
            None => entries.iter().collect(),
            Some(tag) => [named(tag, str::eq), named(tag, is_short_for)]
                .into_iter()
                .find(|found| !found.is_empty())
                .ok_or_else(|| invalid(format!("expected the tag {tag}, found {}", tags())))?,
        };
        let mut chosen: Option<Image> = None;
        for entry in candidates {
            let Some(image) = open(self, entry)? else { continue };
            let id = image.id;
            if chosen.get_or_insert(image).id != id {
                return Err(invalid(format!(
                    "several images fit; set `tag` to one of: {}",
                    tags()
                )));
            }
        }
        chosen.ok_or_else(|| {
            let others = list(self.other_platforms.iter().map(String::as_str).collect());
            invalid(format!("expected an image for linux/amd64, found {others}"))
        })
    }

    /// The first image for our platform beneath `entry`. Other media types are passed over.
    fn follow(&mut self, entry: &Descriptor, depth: u64) -> io::Result<Option<Image>> {
        if entry.is_attestation() {
            return Ok(None);
        }
        if let Some(platform) = entry.platform.as_ref().filter(|it| !it.is_ours()) {
            self.other_platforms.insert(platform.to_string());
            return Ok(None);
        }
        match entry.role() {
            Role::Index => {
                Budget::new(MAX_INDEX_DEPTH, "nested indexes").spend(depth + 1)?;
                self.documents.spend(1)?;
                let index: Index = self.blob(entry)?;
                let mut images = index.manifests.iter().map(|it| self.follow(it, depth + 1));
                images.find_map(Result::transpose).transpose()
            }
            Role::Manifest => {
                self.documents.spend(1)?;
                self.manifest(&self.blob(entry)?)
            }
            _ => Ok(None),
        }
    }

    fn manifest(&mut self, manifest: &Manifest) -> io::Result<Option<Image>> {
        // An artifact, such as a signature.
        if !matches!(manifest.config.role(), Role::Config) {
            return Ok(None);
        }
        let config = self.blob(&manifest.config)?;
        let layers = manifest.layers.iter().map(|layer| match layer.role() {
            Role::Layer => layer.blob().map(|blob| (blob.name(), Some(blob))),
            _ => Err(invalid(format!("expected a tar layer, found {:.100}", layer.media_type))),
        });
        self.assemble(manifest.config.blob()?.digest, &config, layers)
    }

    fn saved(&mut self, saved: &Saved) -> io::Result<Option<Image>> {
        self.documents.spend(1)?;
        let file = self.files.file(&saved.config)?;
        let read = || {
            let bytes = documents::read(file)?;
            let id = Sha256Digest::of(&bytes);
            // The file's name is all that says what its digest should be.
            let name = saved.config.rsplit(['/', ':']).next().unwrap_or_default();
            if let Ok(expected) = name.trim_end_matches(".json").parse() {
                documents::require_digest(expected, id)?;
            }
            Ok((id, documents::parse(&bytes)?))
        };
        let (id, config) = read().map_err(about(&saved.config))?;
        self.assemble(id, &config, saved.layers.iter().map(|name| Ok((name.clone(), None))))
    }

    fn assemble(
        &mut self,
        id: Sha256Digest,
        config: &Config,
        stored: impl ExactSizeIterator<Item = io::Result<(String, Option<Blob>)>>,
    ) -> io::Result<Option<Image>> {
        if !config.platform.is_ours() {
            self.other_platforms.insert(config.platform.to_string());
            return Ok(None);
        }
        let diff_ids = config.diff_ids()?;
        let expected = diff_ids.len();
        let actual = stored.len();
        Budget::new(MAX_LAYERS, "layers").spend(actual as u64)?;
        if actual != expected {
            return Err(invalid(format!(
                "expected the configuration's {expected} layers, found {actual} in the manifest"
            )));
        }
        let layers = stored
            .zip(diff_ids)
            .map(|(stored, diff_id)| stored.map(|(name, blob)| Layer { name, blob, diff_id }))
            .collect::<io::Result<_>>()?;
        Ok(Some(Image { id, layers, process: config.process()? }))
    }

    fn require_layout_version(&self) -> io::Result<()> {
        match self.top::<Layout>("oci-layout")?.map(|layout| layout.image_layout_version) {
            Some(version) if version.starts_with("1.") => Ok(()),
            other => Err(invalid(format!(
                "oci-layout: expected version 1, found {:.20}",
                other.as_deref().unwrap_or("no such file")
            ))),
        }
    }

    /// A file with a fixed name, if there is one.
    fn top<T: DeserializeOwned>(&self, name: &str) -> io::Result<Option<T>> {
        let file = unless_absent(self.files.file(name))?;
        file.map(|file| documents::parse(&documents::read(file)?)).transpose().map_err(about(name))
    }

    fn blob<T: DeserializeOwned>(&self, descriptor: &Descriptor) -> io::Result<T> {
        let blob = descriptor.blob()?;
        let file = self.files.file(&blob.name())?;
        let read = || {
            blob.require_size(file.limit())?;
            let bytes = documents::read(file)?;
            documents::require_digest(blob.digest, Sha256Digest::of(&bytes))?;
            documents::parse(&bytes)
        };
        read().map_err(about(blob.name()))
    }
}

fn repository_tags(saved: &Saved) -> Vec<&str> {
    saved.repo_tags.iter().map(String::as_str).collect()
}

/// Whether `tag` is `name` as people type it: no Docker Hub prefix, no `:latest`, or the tag alone.
fn is_short_for(name: &str, tag: &str) -> bool {
    let [name, tag] = [name, tag].map(|text| {
        let text = text.strip_prefix("docker.io/").unwrap_or(text);
        text.strip_prefix("library/").unwrap_or(text)
    });
    name == tag
        || name.strip_suffix(":latest") == Some(tag)
        || name.rsplit_once(':').is_some_and(|(_, last)| last == tag)
}

fn list(names: BTreeSet<&str>) -> String {
    let mut shown: Vec<_> = names.iter().take(MAX_LISTED).map(|it| format!("{it:.200}")).collect();
    match names.len() {
        0 => shown.push("none".to_owned()),
        1..=MAX_LISTED => {}
        count => shown.push(format!("and {} more", count - MAX_LISTED)),
    }
    shown.join(", ")
}
