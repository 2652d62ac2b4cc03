//! The JSON of the OCI image specification and of `docker save`, as far as a build needs it.
//!
//! Unknown fields are ignored, as the specification demands. Go writes an empty list as `null`.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Read};

use sealroom_util::{Sha256Digest, text};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

use super::Process;
use super::limits::{Budget, MAX_ENVIRONMENT_BYTES, MAX_JSON_BYTES};
use crate::error::invalid;

/// `oci-layout`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Layout {
    pub(super) image_layout_version: String,
}

#[derive(Deserialize)]
pub(super) struct Index {
    #[serde(deserialize_with = "or_empty")]
    pub(super) manifests: Vec<Descriptor>,
}

#[derive(Deserialize)]
pub(super) struct Manifest {
    pub(super) config: Descriptor,
    #[serde(default, deserialize_with = "or_empty")]
    pub(super) layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Descriptor {
    pub(super) media_type: String,
    /// Parsed only when it is used: an unused descriptor may have another algorithm.
    digest: String,
    size: u64,
    pub(super) platform: Option<Platform>,
    #[serde(default, deserialize_with = "or_empty")]
    annotations: BTreeMap<String, String>,
}

/// What a descriptor says of its content.
#[derive(Clone, Copy)]
pub(super) struct Blob {
    pub(super) digest: Sha256Digest,
    pub(super) bytes: u64,
}

pub(super) enum Role {
    Index,
    Manifest,
    Config,
    Layer,
    Other,
}

/// One image in the `manifest.json` of `docker save`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Saved {
    pub(super) config: String,
    #[serde(default, deserialize_with = "or_empty")]
    pub(super) repo_tags: Vec<String>,
    #[serde(default, deserialize_with = "or_empty")]
    pub(super) layers: Vec<String>,
}

#[derive(Deserialize)]
pub(super) struct Config {
    #[serde(flatten)]
    pub(super) platform: Platform,
    #[serde(default, deserialize_with = "or_empty")]
    config: Execution,
    rootfs: RootFs,
}

#[derive(Default, Deserialize)]
struct Execution {
    #[serde(rename = "Env", default, deserialize_with = "or_empty")]
    environment: Vec<String>,
    #[serde(rename = "Entrypoint", default, deserialize_with = "or_empty")]
    entrypoint: Vec<String>,
    #[serde(rename = "Cmd", default, deserialize_with = "or_empty")]
    command: Vec<String>,
    #[serde(rename = "User", default, deserialize_with = "or_empty")]
    user: String,
    #[serde(rename = "WorkingDir", default, deserialize_with = "or_empty")]
    directory: String,
}

#[derive(Deserialize)]
struct RootFs {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default, deserialize_with = "or_empty")]
    diff_ids: Vec<String>,
}

#[derive(Deserialize)]
pub(super) struct Platform {
    os: String,
    architecture: String,
    #[serde(default, deserialize_with = "or_empty")]
    variant: String,
}

impl Descriptor {
    pub(super) fn role(&self) -> Role {
        match self.media_type.strip_prefix("application/vnd.").unwrap_or_default() {
            "oci.image.index.v1+json" | "docker.distribution.manifest.list.v2+json" => Role::Index,
            "oci.image.manifest.v1+json" | "docker.distribution.manifest.v2+json" => Role::Manifest,
            "oci.image.config.v1+json" | "docker.container.image.v1+json" => Role::Config,
            "oci.image.layer.v1.tar"
            | "oci.image.layer.v1.tar+gzip"
            | "oci.image.layer.v1.tar+zstd"
            | "oci.image.layer.nondistributable.v1.tar"
            | "oci.image.layer.nondistributable.v1.tar+gzip"
            | "oci.image.layer.nondistributable.v1.tar+zstd"
            | "docker.image.rootfs.diff.tar"
            | "docker.image.rootfs.diff.tar.gzip"
            | "docker.image.rootfs.diff.tar.zstd" => Role::Layer,
            _ => Role::Other,
        }
    }

    pub(super) fn blob(&self) -> io::Result<Blob> {
        Ok(Blob { digest: parse_digest(&self.digest)?, bytes: self.size })
    }

    pub(super) fn names(&self) -> Vec<&str> {
        let keys = ["io.containerd.image.name", "org.opencontainers.image.ref.name"];
        keys.iter().filter_map(|&key| Some(self.annotations.get(key)?.as_str())).collect()
    }

    /// BuildKit's provenance and SBOM, which are stored as if they were images.
    pub(super) fn is_attestation(&self) -> bool {
        let kind = self.annotations.get("vnd.docker.reference.type");
        kind.is_some_and(|kind| kind == "attestation-manifest")
    }
}

impl Blob {
    pub(super) fn name(&self) -> String {
        format!("blobs/sha256/{}", self.digest)
    }

    pub(super) fn require_size(&self, actual: u64) -> io::Result<()> {
        if actual != self.bytes {
            return Err(invalid(format!("expected {} bytes, found {actual}", self.bytes)));
        }
        Ok(())
    }
}

impl Config {
    pub(super) fn diff_ids(&self) -> io::Result<Vec<Sha256Digest>> {
        let RootFs { kind, diff_ids } = &self.rootfs;
        if kind != "layers" {
            return Err(invalid(format!("expected a rootfs of type layers, found {kind:.40}")));
        }
        diff_ids.iter().map(|text| parse_digest(text)).collect()
    }

    pub(super) fn process(&self) -> io::Result<Process> {
        let Execution { entrypoint, command, user, directory, .. } = &self.config;
        // `ENTRYPOINT [""]` clears that of the image below.
        let entrypoint = if entrypoint == &[""] { &[][..] } else { entrypoint };
        let entry = [entrypoint, command].concat();
        let what = "bytes in Entrypoint, Cmd, User and WorkingDir";
        let mut budget = Budget::new(MAX_ENVIRONMENT_BYTES, what);
        for text in entry.iter().chain([user, directory]) {
            budget.spend(text.len() as u64 + 1)?;
            if text.contains('\0') {
                return Err(invalid(format!("expected text without NUL, found {text:.80}")));
            }
        }
        Ok(Process {
            environment: self.environment()?,
            entry,
            // An image that names no user was made to run as root.
            user: Some(if user.is_empty() { "0" } else { user }.to_owned()),
            directory: Some(directory.clone()).filter(|it| !it.is_empty()),
        })
    }

    /// Of two variables with one name, the later counts.
    fn environment(&self) -> io::Result<BTreeMap<String, String>> {
        // Each ends in a NUL.
        let bytes = self.config.environment.iter().map(|text| text.len() as u64 + 1).sum();
        Budget::new(MAX_ENVIRONMENT_BYTES, "bytes in Env").spend(bytes)?;
        let parse = |text: &String| match text.split_once('=') {
            Some((name, value)) if !name.is_empty() && !text.contains('\0') => {
                Ok((name.to_owned(), value.to_owned()))
            }
            _ => Err(invalid(format!("expected NAME=VALUE in Env, found {text:.80}"))),
        };
        self.config.environment.iter().map(parse).collect()
    }
}

impl Platform {
    /// An emulated guest's processor lacks some of what `v2` and later demand.
    pub(super) fn is_ours(&self) -> bool {
        self.os == "linux" && self.architecture == "amd64" && matches!(&*self.variant, "" | "v1")
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { os, architecture, variant } = self;
        let slash = if variant.is_empty() { "" } else { "/" };
        write!(f, "{os:.20}/{architecture:.20}{slash}{variant:.20}")
    }
}

pub(super) fn read(mut file: io::Take<impl Read>) -> io::Result<Vec<u8>> {
    Budget::new(MAX_JSON_BYTES, "bytes of JSON").spend(file.limit())?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub(super) fn parse<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    let text = text::decode(bytes).map_err(|error| invalid(error.to_string()))?;
    serde_json::from_str(&text).map_err(|error| invalid(format!("{:.300}", error.to_string())))
}

/// The specification allows only lower case, so a blob has one name.
pub(crate) fn parse_digest(text: &str) -> io::Result<Sha256Digest> {
    let digest = text.strip_prefix("sha256:").and_then(|hex| hex.parse::<Sha256Digest>().ok());
    digest.filter(|digest| text == format!("sha256:{digest}")).ok_or_else(|| {
        invalid(format!("expected sha256: and 64 lower-case hex digits, found {text:.140}"))
    })
}

pub(super) fn require_digest(expected: Sha256Digest, actual: Sha256Digest) -> io::Result<()> {
    if actual != expected {
        return Err(invalid(format!("expected SHA-256 {expected}, found {actual}")));
    }
    Ok(())
}

fn or_empty<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    input: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}
