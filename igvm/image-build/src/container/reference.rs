//! The name of an image in a registry.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use sealroom_util::Sha256Digest;
use serde::{Deserialize, Serialize};

use crate::oci;

const DOCKER_HUB: &str = "docker.io";
/// The distribution specification allows 255 for a name and 128 for a tag. A digest takes 72.
const MAX_BYTES: usize = 512;

/// `[REGISTRY/]REPOSITORY[:TAG][@DIGEST]`, completed as Docker completes it. No tool can take it for an option.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Reference {
    registry: String,
    repository: String,
    version: Version,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Version {
    Tag(String),
    Digest(Sha256Digest),
}

impl Reference {
    pub(super) fn digest(&self) -> Option<Sha256Digest> {
        match self.version {
            Version::Digest(digest) => Some(digest),
            Version::Tag(_) => None,
        }
    }

    pub(super) fn at(&self, digest: Sha256Digest) -> Self {
        Self { version: Version::Digest(digest), ..self.clone() }
    }

    pub(super) fn registry(&self) -> &str {
        &self.registry
    }

    /// Docker reaches such a registry without TLS, and so do we.
    pub(super) fn is_on_loopback(&self) -> bool {
        let host = self.registry.split(':').next().unwrap_or_default();
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }

    /// Buildah and Podman name the images that they make `localhost/NAME`.
    pub(super) fn is_builders_own(&self) -> bool {
        self.registry == "localhost"
    }

    fn parse(text: &str) -> Option<Self> {
        let text = text.strip_prefix("docker://").unwrap_or(text);
        let (name, digest) = match text.split_once('@') {
            Some((name, digest)) => (name, Some(oci::parse_digest(digest).ok()?)),
            None => (text, None),
        };
        let (registry, rest) = name
            .split_once('/')
            .filter(|(first, _)| first.contains(['.', ':']) || *first == "localhost")
            .unwrap_or((DOCKER_HUB, name));
        let (repository, tag) = rest.split_once(':').unwrap_or((rest, "latest"));
        let is_word = |word: &str, others: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && word.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
        };
        let valid = text.len() <= MAX_BYTES
            && is_word(registry, ".-:")
            && repository.split('/').all(|part| is_word(part, "._-"))
            && !repository.contains(|c: char| c.is_ascii_uppercase())
            && is_word(tag, "._-");
        let registry = registry.to_ascii_lowercase();
        let library =
            if registry == DOCKER_HUB && !repository.contains('/') { "library/" } else { "" };
        valid.then(|| Self {
            registry,
            repository: format!("{library}{repository}"),
            version: digest.map_or_else(|| Version::Tag(tag.to_owned()), Version::Digest),
        })
    }
}

impl FromStr for Reference {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text.trim()).ok_or_else(|| {
            format!("expected an image reference like node:22-slim, found {text:.200?}")
        })
    }
}

impl TryFrom<String> for Reference {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Reference> for String {
    fn from(reference: Reference) -> Self {
        reference.to_string()
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { registry, repository, version } = self;
        match version {
            Version::Tag(tag) => write!(f, "{registry}/{repository}:{tag}"),
            Version::Digest(digest) => write!(f, "{registry}/{repository}@sha256:{digest}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_reference_is_completed_as_docker_completes_it() {
        let digest = format!("@sha256:{}", Sha256Digest::of(b""));
        for (text, full, is_on_loopback) in [
            ("node", "docker.io/library/node:latest", false),
            ("docker://team/app:V1.2", "docker.io/team/app:V1.2", false),
            (&format!("GHCR.io/a/b:1{digest}"), &*format!("ghcr.io/a/b{digest}"), false),
            ("localhost:5000/app", "localhost:5000/app:latest", true),
            ("127.0.0.1:5000/a/b:1", "127.0.0.1:5000/a/b:1", true),
            ("127.0.0.1.example/a", "127.0.0.1.example/a:latest", false),
        ] {
            let reference: Reference = text.parse().unwrap();
            assert_eq!(
                (&*reference.to_string(), reference.is_on_loopback()),
                (full, is_on_loopback)
            );
        }
        let long = "a".repeat(513);
        for text in ["", "-a", "App", "a:", "a b", "./a:1", "a/../b", "a@sha256:0", "a:1:2", &long]
        {
            assert!(text.parse::<Reference>().is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn what_is_accepted_reads_back_the_same(text in "[aB1./:_-]{0,10}") {
            if let Ok(reference) = text.parse::<Reference>() {
                prop_assert_eq!(reference.to_string().parse(), Ok(reference));
            }
        }
    }
}
