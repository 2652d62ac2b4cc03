//! `client.toml`. Relative paths start at its folder.

use std::path::PathBuf;

use sealroom_identity::PublicKey;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

pub(crate) const VERSION: u32 = 1;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Config {
    pub(crate) version: u32,
    pub(crate) trust: PathBuf,
    pub(crate) credentials: PathBuf,
    pub(crate) default_image: Option<PathBuf>,
    /// The firmware of a bring-up domain's host.
    pub(crate) ovmf: Option<PathBuf>,
    /// Where the keys of jobs' results are kept.
    pub(crate) jobs: Option<PathBuf>,
    pub(crate) verifier: Verifier,
    /// An auditor needs none.
    #[serde(default, deserialize_with = "one_or_more")]
    pub(crate) host: Vec<Host>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Verifier {
    pub(crate) address: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Host {
    pub(crate) address: String,
    pub(crate) key: PublicKey,
}

/// `[host]` or `[[host]]`. An untagged enum would hide which field is at fault.
fn one_or_more<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Host>, D::Error> {
    struct Hosts;

    impl<'de> Visitor<'de> for Hosts {
        type Value = Vec<Host>;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("[host] or [[host]]")
        }

        fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Vec<Host>, A::Error> {
            Host::deserialize(MapAccessDeserializer::new(map)).map(|host| vec![host])
        }

        fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Vec<Host>, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(list))
        }
    }

    deserializer.deserialize_any(Hosts)
}
