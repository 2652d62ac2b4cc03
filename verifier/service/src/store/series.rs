//! A *series* is the signed, numbered versions of one image. A workload can follow one in place of
//! a fixed list of launch digests.

use std::collections::BTreeSet;

use sealroom_identity::{ImageName, PublicKey};
use sealroom_image::Platform;
use sealroom_reference::Signed;
use sealroom_util::{Measurement, Sha256Digest};
use serde::{Deserialize, Serialize};

use crate::error::Error;

const MAX_SIGNERS: usize = 16;
const MAX_REVOKED: usize = 1024;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Series {
    pub(crate) name: ImageName,
    pub(crate) signers: Vec<PublicKey>,
    pub(crate) min_version: u32,
    pub(crate) revoked: BTreeSet<u32>,
    /// The newest version seen, whether or not it is accepted. An older one can never be added.
    pub(crate) latest: SignedVersion,
    /// Earlier versions that are still accepted.
    pub(crate) earlier: Vec<SignedVersion>,
}

/// One signed version of the image.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SignedVersion {
    pub(crate) version: u32,
    pub(crate) image_id: Sha256Digest,
    signer: PublicKey,
    measurements: Vec<Measurement>,
    /// The digest of the signed document, which is an attachment in the audit log.
    document: Sha256Digest,
}

/// An owner's change to a series. Empty parts change nothing.
#[derive(Debug, Default)]
pub(crate) struct SeriesChange {
    pub(crate) document: Vec<u8>,
    pub(crate) signers: Vec<PublicKey>,
    pub(crate) min_version: Option<u32>,
    pub(crate) revoke: Vec<u32>,
}

impl SeriesChange {
    pub(crate) fn is_empty(&self) -> bool {
        self.document.is_empty()
            && self.signers.is_empty()
            && self.min_version.is_none()
            && self.revoke.is_empty()
    }
}

impl SignedVersion {
    fn read(
        document: &[u8],
        signers: &[PublicKey],
        platform: Platform,
    ) -> Result<(ImageName, Self), Error> {
        let signed = Signed::verify(document, signers)
            .map_err(|error| Error::Invalid(format!("reference values: {error}")))?;
        let values = signed.values();
        let release = Self {
            version: values.version,
            image_id: values.image_id,
            signer: signed.signer().clone(),
            measurements: values.measurements(platform).collect(),
            document: Sha256Digest::of(document),
        };
        Ok((values.name.clone(), release))
    }
}

impl Series {
    pub(crate) fn start(change: &SeriesChange, platform: Platform) -> Result<Self, Error> {
        let (name, latest) = SignedVersion::read(&change.document, &change.signers, platform)?;
        let empty = Self {
            name,
            signers: Vec::new(),
            min_version: 0,
            revoked: BTreeSet::new(),
            latest,
            earlier: Vec::new(),
        };
        empty.changed(change, platform)
    }

    /// A new version raises the minimum to itself unless the change says otherwise, since a host
    /// may launch any accepted version.
    pub(crate) fn changed(
        mut self,
        change: &SeriesChange,
        platform: Platform,
    ) -> Result<Self, Error> {
        if !change.signers.is_empty() {
            self.signers.clone_from(&change.signers);
        }
        self.revoked.extend(&change.revoke);
        if self.signers.len() > MAX_SIGNERS || self.revoked.len() > MAX_REVOKED {
            return Err(Error::Invalid(format!(
                "a workload has at most {MAX_SIGNERS} signers and {MAX_REVOKED} revoked versions"
            )));
        }
        let mut min_version = self.min_version;
        if !change.document.is_empty() {
            self.take(&change.document, platform)?;
            min_version = min_version.max(self.latest.version);
        }
        let min_version = change.min_version.unwrap_or(min_version);
        if min_version < self.min_version {
            return Err(rollback("minimum version", self.min_version, min_version));
        }
        self.min_version = min_version;
        if !change.document.is_empty() && !self.accepts(&self.latest) {
            return Err(Error::Invalid(format!(
                "version {} is revoked or below the minimum",
                self.latest.version
            )));
        }
        self.earlier =
            self.earlier.iter().filter(|release| self.accepts(release)).cloned().collect();
        Ok(self)
    }

    /// Verifies a signed version, and makes it the latest.
    fn take(&mut self, document: &[u8], platform: Platform) -> Result<(), Error> {
        let (name, release) = SignedVersion::read(document, &self.signers, platform)?;
        if name != self.name {
            return Err(Error::Invalid(format!(
                "expected a version of {}, found one of {name}",
                self.name
            )));
        }
        if release.version < self.latest.version {
            return Err(rollback("version", self.latest.version, release.version));
        }
        let previous = std::mem::replace(&mut self.latest, release);
        if previous.version < self.latest.version {
            self.earlier.push(previous);
        } else if previous.image_id != self.latest.image_id {
            return Err(Error::Invalid(format!(
                "version {} is already another image; sign this one with a higher version",
                previous.version
            )));
        }
        Ok(())
    }

    fn accepts(&self, release: &SignedVersion) -> bool {
        release.version >= self.min_version && self.trusts(release.version, &release.signer)
    }

    pub(super) fn trusts(&self, version: u32, signer: &PublicKey) -> bool {
        !self.revoked.contains(&version) && self.signers.contains(signer)
    }

    pub(super) fn version_of(&self, measurement: Measurement) -> Option<(u32, PublicKey)> {
        let release = self.accepted().find(|it| it.measurements.contains(&measurement))?;
        Some((release.version, release.signer.clone()))
    }

    /// Oldest first.
    pub(crate) fn accepted(&self) -> impl Iterator<Item = &SignedVersion> {
        self.earlier.iter().chain([&self.latest]).filter(|release| self.accepts(release))
    }

    pub(crate) fn measurements(&self) -> Vec<Measurement> {
        self.accepted().flat_map(|release| release.measurements.iter().copied()).collect()
    }
}

fn rollback(what: &str, current: u32, asked: u32) -> Error {
    Error::Invalid(format!(
        "a rollback is refused: expected a {what} of at least {current}, found {asked}"
    ))
}

#[cfg(test)]
mod tests;
