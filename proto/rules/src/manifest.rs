//! Command manifests: named lists of the files, hosts and secrets that a command may use.

use std::collections::BTreeSet;

use sealroom_identity::SecretName;
use serde::{Deserialize, Serialize};

use crate::{Error, Host, HostPattern, expected};

/// All that one command may use, besides the image. It only ever narrows the workload's rights.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Manifest {
    /// Files and folders that it may read and run. A relative path starts at `/workspace`.
    pub read: Vec<String>,
    /// Those that it may change too.
    pub write: Vec<String>,
    /// The hosts whose egress rules it may use.
    pub hosts: Vec<HostPattern>,
    /// The secrets that it may read, or have brokered.
    pub secrets: BTreeSet<SecretName>,
}

impl Manifest {
    /// Whether it lists `host`.
    pub fn reaches(&self, host: &Host) -> bool {
        self.hosts.iter().any(|pattern| pattern.matches(host))
    }

    /// No path may contain `/run`, where the secrets are, or lie inside it.
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.read.iter().chain(&self.write).try_for_each(|path| {
            let mut segments = path.split('/').filter(|segment| !matches!(*segment, "" | "."));
            let is_plain = !path.is_empty()
                && !path.contains('\0')
                && segments.clone().all(|segment| segment != "..");
            let is_apart =
                !path.starts_with('/') || segments.next().is_some_and(|top| top != "run");
            (is_plain && is_apart)
                .then_some(())
                .ok_or_else(|| expected("a path without '..' that is neither / nor in /run", path))
        })
    }
}
