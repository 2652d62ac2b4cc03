//! A workload's earlier images. No new sandbox starts from one, but running sandboxes may finish.
//!
//! A *series* is the signed versions of one image, which a workload accepts by trusting their signers.

use sealroom_identity::PublicKey;
use sealroom_util::Measurement;
use serde::{Deserialize, Serialize};

use super::{Definition, SeriesChange};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Retired {
    pub(crate) measurement: Measurement,
    /// If set, sandboxes of this image may do nothing but save their workspaces.
    pub(crate) is_cut_off: bool,
    /// The image's version and signer, if it was signed.
    release: Option<(u32, PublicKey)>,
}

impl Definition {
    /// The earlier image with this launch digest, if there is one.
    pub(crate) fn retirement(&self, measurement: Measurement) -> Option<&Retired> {
        self.retired.iter().find(|it| it.measurement == measurement)
    }

    /// Keeps trusting the launch digests in `in_use` that `before` trusted, unless `change` revokes
    /// their signed version or signer.
    pub(crate) fn retire(
        &mut self,
        before: &Self,
        in_use: &[Measurement],
        change: &SeriesChange,
        cut_off: bool,
    ) {
        let replaced = before.measurements.iter().map(|&measurement| Retired {
            measurement,
            is_cut_off: false,
            release: before.series.as_ref().and_then(|series| series.version_of(measurement)),
        });
        let is_trusted = |(version, signer): &(u32, PublicKey)| {
            self.series.as_ref().is_none_or(|series| series.trusts(*version, signer))
                && change.min_version.is_none_or(|lowest| *version >= lowest)
        };
        self.retired = (before.retired.iter().cloned().chain(replaced))
            .filter(|it| in_use.contains(&it.measurement))
            .filter(|it| !self.measurements.contains(&it.measurement))
            .filter(|it| it.release.as_ref().is_none_or(is_trusted))
            .map(|it| Retired { is_cut_off: it.is_cut_off || cut_off, ..it })
            .collect();
    }
}
