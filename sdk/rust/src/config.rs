//! `client.toml`. Relative paths start at its folder.

use std::path::PathBuf;

use sealroom_identity::PublicKey;
use serde::Deserialize;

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
    pub(crate) verifier: Verifier,
    /// An auditor needs none.
    pub(crate) host: Option<Host>,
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
